"""The word lists and vectorized string operations that the field types share. "" represents a missing value."""

import functools
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from matcher.names.normalization.text_columns import replace_matches
from matcher.names.normalization.unicode import fold_strings
from matcher.runtime.arrays import to_string_array
from matcher.runtime.resources import RULES_DIRECTORY


@functools.cache
def load_column_rules() -> dict[str, Any]:
    return tomllib.loads((RULES_DIRECTORY / "columns.toml").read_text("utf-8"))


def get_value_list(list_name: str) -> list[str]:
    """Return one list of the `[values]` table."""
    values: list[str] = load_column_rules()["values"][list_name]
    return values


def build_alternation(list_name: str) -> str:
    """Return a regular expression that matches any entry of a value list."""
    return f"(?:{'|'.join(get_value_list(list_name))})"


MAX_VALUE_LENGTH = 400  # characters; the rest is ignored
NON_ALPHANUMERIC_PATTERN = r"[^\pL\pN\pM]+"
# A spreadsheet displays a long number as 7.73E+16, and stores only 15 significant digits.
ROUNDED_PATTERN = r"^\d(?:[.,]\d+)?e\+?\d\d$|^\d{11,}0000$"
ROUNDED_OR_MASKED_PATTERN = rf"{ROUNDED_PATTERN}|^\d[.,]\d+e\+?\d+$|\*\*|xxx|###"


def remove_matches(strings: pa.Array, pattern: str) -> pa.Array:
    return replace_matches(strings, pattern, "")


def clear_matches(strings: pa.Array, pattern: str) -> pa.Array:
    """Replace each string that matches `pattern` with ""."""
    return pc.if_else(pc.match_substring_regex(strings, pattern), "", strings)


def extract_group(strings: pa.Array, pattern: str) -> pa.Array:
    """Return the one named group of `pattern`, or "" where it does not match."""
    return pc.struct_field(pc.extract_regex(strings, pattern), 0).fill_null("")


def transform_selected(strings: pa.Array, is_selected: pa.Array, transform: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a slow `transform` only to the strings that it can change."""
    if not is_selected.true_count:
        return strings
    return pc.replace_with_mask(strings, is_selected, transform(strings.filter(is_selected)))


def _fold_unicode(strings: pa.Array) -> pa.Array:
    strings = replace_matches(strings, r"(^|[ \d])[€£¥₹]", r"\1$")  # folding drops symbols; amounts need theirs
    # Folding makes each CJK character a token, but two towns that share a character are not similar.
    return replace_matches(fold_strings(strings), r" ([\p{Han}\p{Hangul}]) ", r"\1")


def fold_values(strings: pa.Array) -> pa.Array:
    """Apply the Unicode folding of names, convert to lowercase, and remove outer whitespace."""
    needs_folding = pc.or_(pc.invert(pc.string_is_ascii(strings)), pc.match_substring(strings, "&"))
    return pc.ascii_trim_whitespace(pc.ascii_lower(transform_selected(strings, needs_folding, _fold_unicode)))


def prepare_values(strings: pa.Array, placeholders: pa.Array) -> pa.Array:
    """Truncate and fold `strings`, and replace placeholders such as "n/a" with ""."""
    is_long = pc.greater(pc.binary_length(strings), MAX_VALUE_LENGTH)
    strings = transform_selected(strings, is_long, lambda long: pc.utf8_slice_codeunits(long, 0, MAX_VALUE_LENGTH))
    strings = fold_values(strings)
    missing_values = pa.concat_arrays([placeholders, to_string_array(get_value_list("blanks"))])
    return pc.if_else(pc.is_in(strings, missing_values), "", strings)


def normalize_punctuation(strings: pa.Array) -> pa.Array:
    """Remove apostrophes, and replace each other run of punctuation or whitespace with one space."""
    # The pattern skips single spaces, which are most of the matches.
    strings = replace_matches(pc.replace_substring(strings, "'", ""), r"[^\pL\pN\pM]{2,}|[^\pL\pN\pM ]", " ")
    return pc.ascii_trim_whitespace(strings)


def strip_float_suffix(strings: pa.Array) -> pa.Array:
    """Remove the ".0" that an integer acquires in a float column."""
    return replace_matches(strings, r"^(\d+)\.0$", r"\1")


def map_values(strings: pa.Array, replacements: dict[str, str]) -> pa.Array:
    """Replace each string that is a key of `replacements`."""
    indices = pc.index_in(strings, to_string_array(list(replacements)))
    return pc.coalesce(to_string_array(list(replacements.values())).take(indices), strings)


def map_tokens(strings: pa.Array, replacements: dict[str, str]) -> pa.Array:
    """Replace each token that is a key of `replacements`."""
    token_lists = pc.ascii_split_whitespace(strings)
    token_lists = pa.ListArray.from_arrays(token_lists.offsets, map_values(token_lists.flatten(), replacements))
    return pc.binary_join(token_lists, pa.scalar(" ", pa.large_string()))


def map_selected(strings: pa.Array, is_selected: pa.Array, function: Callable[[str], str]) -> pa.Array:
    """Apply a Python function to each distinct selected string."""

    def map_distinct(selected: pa.Array) -> pa.Array:
        encoded = pc.dictionary_encode(selected)
        return to_string_array(list(map(function, encoded.dictionary.to_pylist()))).take(encoded.indices)

    return transform_selected(strings, is_selected, map_distinct)


def join_values(columns: Sequence[pa.Array]) -> pa.Array:
    """Join the nonempty strings of each row with spaces."""
    joined = pc.binary_join_element_wise(*columns, pa.scalar(" ", pa.large_string()))
    return pc.ascii_trim_whitespace(joined)


def compute_true_fraction(mask: pa.Array) -> float:
    """Return the fraction of true values in `mask`, or 0 if it is empty."""
    return float(pc.mean(mask).as_py() or 0)


def compute_match_fraction(strings: pa.Array, pattern: str) -> float:
    return compute_true_fraction(pc.match_substring_regex(strings, pattern))
