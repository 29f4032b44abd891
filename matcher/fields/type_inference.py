"""Infer the field type of a column from its name and its values."""

import re
from collections.abc import Hashable

import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import fold_values, load_column_rules, normalize_punctuation, prepare_values
from matcher.fields.types import DEFAULT_TYPE, DETECTION_ORDER, FIELD_TYPES, TEXT_SUBTYPES
from matcher.fields.types.base import FieldType
from matcher.runtime.arrays import factorize_keys, to_string_array
from matcher.runtime.hashing import hash_strings

SAMPLE_SIZE = 1000  # distinct values; enough to estimate a fraction to about 3%


def sample_values(strings: pa.Array) -> pa.Array:
    """Return the distinct values with the lowest hashes, a sample that does not depend on the row order."""
    return strings.take(factorize_keys(hash_strings(strings)).representative_indices[:SAMPLE_SIZE])


def infer_field_type(
    column_name: Hashable, sample: pa.Array, requested_type_name: str | None, placeholders: pa.Array
) -> str:
    """Return the full name of a column's field type.

    The column name decides unless the values contradict it, as in "VAT rate" or "Email sent".
    Text, even if requested, is refined to a subtype such as date.
    """
    values = prepare_values(sample, placeholders)
    values = values.filter(pc.not_equal(values, ""))
    header = _split_column_name(column_name)
    field_type = FIELD_TYPES[requested_type_name] if requested_type_name else _match_header(header)
    if field_type is None or not (
        requested_type_name or len(values) == 0 or field_type.is_plausible_sample(values, placeholders)
    ):
        field_type = _detect_type(DETECTION_ORDER, values, placeholders)
    if field_type is DEFAULT_TYPE:
        field_type = _detect_type(TEXT_SUBTYPES, values, placeholders)
    return type(field_type)(field_type.select_variant(header, values)).full_name


def _split_column_name(column_name: Hashable) -> str:
    split_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", str(column_name))
    return str(normalize_punctuation(fold_values(to_string_array([split_name])))[0].as_py())


def _match_header(header: str) -> FieldType | None:
    for type_name, phrases in load_column_rules()["headings"].items():
        if any(f" {phrase} " in f" {header} " for phrase in phrases):
            return FIELD_TYPES[type_name]
    return None


def _detect_type(candidates: tuple[FieldType, ...], values: pa.Array, placeholders: pa.Array) -> FieldType:
    return next((candidate for candidate in candidates if candidate.matches_sample(values, placeholders)), DEFAULT_TYPE)
