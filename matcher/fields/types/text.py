"""Free text, the default field type, and its subtypes: prose, codes, dates, amounts and other names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    NON_ALPHANUMERIC_PATTERN,
    ROUNDED_PATTERN,
    build_alternation,
    clear_matches,
    normalize_punctuation,
    remove_matches,
    strip_float_suffix,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType, compare_keys
from matcher.fields.values import ValuePairs
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import Float64Array


class TextType(FieldType):
    name = "text"
    max_agreement_weight = 4.0
    prior_disagreement_rate = 0.25
    is_text = True
    is_circumstantial = True
    max_block_entities: int | None = 8


_MIN_MEDIAN_SPACE_COUNT = 12  # a sentence, not a label


class ProseType(TextType):
    name = "prose"
    max_agreement_weight = 3.0
    prior_disagreement_rate = 0.6

    def matches_sample(self, sample: pa.Array, placeholders: pa.Array) -> bool:
        space_counts = pc.count_substring(sample, " ").to_numpy()
        return len(sample) > 0 and bool(np.median(space_counts) >= _MIN_MEDIAN_SPACE_COUNT)


def normalize_codes(strings: pa.Array) -> pa.Array:
    """Remove punctuation and leading zeros, and clear rounded numbers and fillers."""
    strings = remove_matches(clear_matches(strip_float_suffix(strings), ROUNDED_PATTERN), NON_ALPHANUMERIC_PATTERN)
    return clear_matches(pc.ascii_ltrim(strings, "0"), "^9{5,}$")


class CodeType(TextType):
    name = "code"
    max_agreement_weight = 5.0
    frequency_scale = 4
    prior_disagreement_rate = 0.1
    is_circumstantial = False
    value_pattern = r"^\S*\d\S*$"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return normalize_codes(strings)


_YEAR_FIRST_PATTERN = r"(?:1[89]|20)\d\d(?:\.0|[-/.]?[01]\d[-/.]?[0-3]\d(?:[ t]\d\d:.*)?)?"
_YEAR_LAST_PATTERN = r"\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})"


class DateType(TextType):
    name = "date"
    max_agreement_weight = 3.5
    prior_disagreement_rate = 0.05
    value_pattern = f"^(?:{_YEAR_FIRST_PATTERN}|{_YEAR_LAST_PATTERN})$"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return normalize_codes(remove_matches(strings, r"[ t]00:00:00$"))


class AmountType(TextType):
    name = "amount"
    max_agreement_weight = 2.0
    prior_disagreement_rate = 0.7
    max_block_entities = None
    value_pattern = r"^[$€£]? ?-?[\d,]+\.(?:\d\d+|[1-9])(?: ?[a-z]{3})?$|^[$€£] ?[\d,]+$|^\d{1,3}(?:\.0)?$"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        """Keep the digits, without trailing zeros after the decimal point."""
        return normalize_codes(replace_matches(remove_matches(strings, r"[^\d.]"), r"\.0*$|(\.\d*[1-9])0+$", r"\1"))

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        return compare_keys(pairs)


class AliasType(FieldType):
    name = "name"
    max_agreement_weight = 2.0  # contractors share a client's name, and franchisees a brand
    frequency_scale = 2
    prior_disagreement_rate = 0.6
    is_identifying = True
    is_alias = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        return clear_matches(normalize_punctuation(strings), rf"^{build_alternation('addressees')}\b")
