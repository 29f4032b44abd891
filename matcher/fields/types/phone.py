"""Phone numbers, with or without their country and area codes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    ROUNDED_OR_MASKED_PATTERN,
    clear_matches,
    map_selected,
    remove_matches,
    strip_float_suffix,
    transform_selected,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType, compare_keys
from matcher.fields.values import (
    FieldValues,
    ValuePairs,
    build_field_values,
)
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import Float64Array
from matcher.runtime.hashing import combine_hashes

_KEY_DIGIT_COUNT = 9  # trailing digits, which a country code or a trunk zero does not change
_LOCAL_DIGIT_COUNT = 7  # a number without its area code
_KEY_SALT = 1
# Seven or more digits, followed by an extension or a remark.
_FIRST_NUMBER_PATTERN = r"^((?:\D*\d){7}[^a-z#,;|\n]*)[a-z#,;|\n](?s:.*)"
_INVALID_PATTERN = r"^\d{0,5}$|^\d{16,}$|0{7}$|9{7}$|^1?(?:1{7,}|5{7,}|1234567(?:890?)?)$"
_MULTIPLE_NUMBERS_PATTERN = r"^(?:\D*\d){14}"
_MAX_DIGIT_COUNT = 15  # E.164
_TYPICAL_DIGIT_COUNT = 11
# Where a cell is split, strongest first, and how many digits it must have for that.
_SEPARATORS = (
    (re.compile(r"[a-z#,;|&\n]+|\s/|/\s"), 2 * _LOCAL_DIGIT_COUNT),
    (re.compile(r"/|\s-\s|(?=\+)"), 2 * _LOCAL_DIGIT_COUNT),
    (re.compile(r"[\s-]+"), _MAX_DIGIT_COUNT + 1),
)
_EXTENSION = re.compile(r"(?<![a-z])(?:x|ext[a-z]*|#|poste|ramal)[.: ]*\d{1,5}\b")
_DIGIT = re.compile("[0-9]")


def _count_digits(text: str) -> int:
    return len(_DIGIT.findall(text))


def _split_numbers(text: str) -> list[str]:
    """Split `text` at separators that leave a whole number on each side."""
    digit_count = _count_digits(text)
    first_digit_count = digit_count / max(2, round(digit_count / _TYPICAL_DIGIT_COUNT))
    for separator, min_digit_count in _SEPARATORS:
        splits = [
            (abs(left_count - first_digit_count), match.start(), match.end())
            for match in separator.finditer(text)
            if _LOCAL_DIGIT_COUNT
            <= (left_count := _count_digits(text[: match.start()]))
            <= digit_count - _LOCAL_DIGIT_COUNT
        ]
        if splits and digit_count >= min_digit_count:
            _, start, stop = min(splits)
            return _split_numbers(text[:start]) + _split_numbers(text[stop:])
    return [text]


def _separate_numbers(text: str) -> str:
    return ";".join(number.replace(";", ",") for number in _split_numbers(_EXTENSION.sub(",", text.replace("(0)", ""))))


def _extract_digits(strings: pa.Array) -> pa.Array:
    strings = replace_matches(strings, r"^((?:\D*\d){9,}) ?/ ?\d{1,4}$", r"\1")  # 212-555-0187/0188
    return remove_matches(replace_matches(strings, _FIRST_NUMBER_PATTERN, r"\1"), r"\(0\)|\D+?")


def _normalize_numbers(strings: pa.Array) -> pa.Array:
    """Return the digits of each number, without its extension or leading zeros."""
    digits = transform_selected(strings, pc.invert(pc.ascii_is_decimal(strings)), _extract_digits)
    return clear_matches(pc.ascii_ltrim(digits, "0"), _INVALID_PATTERN)


class PhoneType(FieldType):
    name = "phone"
    max_agreement_weight = 4.5
    frequency_scale = 6
    prior_disagreement_rate = 0.3
    site_conflict_weight = -5.0
    is_identifying = True
    is_multivalued = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES
    value_pattern = r"^(?:\+|\(?\d)(?:[ ()./-]{0,3}\d){6,13}(?: ?(?:x|ext)\.? ?\d+)?(?: ?[;,/|] ?[+(]?\d.{6,})?$"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        strings = clear_matches(strip_float_suffix(strings), ROUNDED_OR_MASKED_PATTERN)
        has_several = pc.match_substring_regex(strings, _MULTIPLE_NUMBERS_PATTERN)
        number_lists = pc.split_pattern(map_selected(strings, has_several, _separate_numbers).filter(has_several), ";")
        number_lists = pa.ListArray.from_arrays(number_lists.offsets, _normalize_numbers(number_lists.flatten()))
        joined = pc.ascii_trim_whitespace(pc.binary_join(number_lists, pa.scalar(" ", pa.large_string())))
        return pc.replace_with_mask(_normalize_numbers(strings), has_several, joined)

    def parse_values(self, strings: pa.Array) -> FieldValues:
        """The keys are hashes of the last digits; `details` is the digit count."""
        numbers = pc.if_else(pc.equal(strings, ""), "0", strings).cast(pa.int64()).to_numpy()
        keys, coarse_keys = (
            combine_hashes(numbers % 10**digit_count, _KEY_SALT) * (numbers > 0)
            for digit_count in (_KEY_DIGIT_COUNT, _LOCAL_DIGIT_COUNT)
        )
        digit_counts = pc.binary_length(strings).to_numpy()
        return build_field_values(keys)._replace(coarse_keys=coarse_keys, numbers=numbers, details=digit_counts)

    def compute_similarity(self, pairs: ValuePairs) -> Float64Array:
        """Two numbers agree if one is a suffix of the other. Keys omit the first digits, so they cannot decide."""
        similarities = compare_keys(pairs)
        present_indices = np.flatnonzero(similarities >= 0)
        pairs = pairs.select_pairs(present_indices)
        left_numbers, right_numbers = pairs.get_parts("numbers")
        modulus = 10 ** np.minimum(*pairs.get_parts("details"))
        similarities[present_indices] = left_numbers % modulus == right_numbers % modulus
        return similarities
