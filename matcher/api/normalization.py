"""Show the normalized form of names."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.io.tables.column_lookup import find_name_column
from matcher.io.tables.conversion import TableLike, from_frame, get_table_library, to_frame, to_strings
from matcher.names.normalization.flags import VARIANT_PERSON
from matcher.names.normalization.normalizer import normalize_rows
from matcher.names.normalization.rule_compiler import load_rules
from matcher.options import NormalizeOptions
from matcher.runtime.arrays import take_or_default, take_or_null, to_string_array
from matcher.runtime.parallel import create_workers
from matcher.settings import expand_options


@expand_options(NormalizeOptions)
def normalize(names: TableLike, options: NormalizeOptions) -> pd.DataFrame:
    """Normalize names. Only the rules apply, so a name gives the same result in any list.

    Args:
        names: A DataFrame, a Series, a list of names or one name.
        {options}

    Returns:
        Each `name`, its `tokens` as a list and as one `normalized` string, and its `legal_form`. A blank or a
        placeholder has no tokens. With `name_type`, that column says which it is: "organization", "person" or
        "placeholder", which includes blanks and stand-ins such as "Various suppliers".

    Raises:
        MatcherError: If a keyword, the column or the rule file is invalid.
    """
    result = build_normalized_table(to_frame([names] if isinstance(names, str) else names), options)
    tokens = pc.ascii_split_whitespace(to_strings(result["normalized"])).to_pylist()
    result.insert(2, "tokens", pd.Series([[] if row == [""] else row for row in tokens], result.index, object))
    return from_frame(result, get_table_library(names))


def build_normalized_table(frame: pd.DataFrame, options: NormalizeOptions) -> pd.DataFrame:
    """Return the result of `normalize` without `tokens`, whose Python lists take most of its memory."""
    raw_names = to_strings(frame[find_name_column(frame, options.name)])
    rules = load_rules(options.settings)
    normalized = normalize_rows(raw_names, rules, create_workers(options.settings))
    main_variants = take_or_default(normalized.names.offsets, normalized.name_indices, -1)
    strings = take_or_null(normalized.names.strings, main_variants)
    legal_forms = take_or_default(normalized.names.variants["legal_form"], main_variants).astype(np.int64)
    columns = {
        "name": raw_names.to_pandas(),
        "normalized": strings.fill_null("").to_pandas(),
        "legal_form": to_string_array(rules.legal_form_labels).take(legal_forms).to_pandas(),
    }
    if options.name_type:
        is_person = take_or_default(normalized.names.variants["flags"], main_variants) & VARIANT_PERSON != 0
        type_indices = np.where(main_variants < 0, 0, 1 + is_person)
        columns["name_type"] = to_string_array(["placeholder", "organization", "person"]).take(type_indices).to_pandas()
    return pd.DataFrame(columns).set_axis(frame.index)
