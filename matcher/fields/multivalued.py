"""Fields with several values per record. All phone columns are one field, and so are all email columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import join_values
from matcher.fields.types.base import FieldType
from matcher.fields.values import AdditionalValues, EncodedField, ValuePairs, split_values
from matcher.runtime.arrays import (
    Float64Array,
    IntArray,
    compute_offsets,
    mark_run_starts,
    rank_within_runs,
    to_bool_mask,
    to_string_array,
)

MAX_VALUES_PER_RECORD = 6
_MASK_BITS = 63


class FieldComparison(NamedTuple):
    similarities: Float64Array  # NaN if either record has no value
    entity_counts: IntArray  # the entities that have the compared value


def pool_values(columns: Sequence[pa.Array]) -> tuple[pa.Array, AdditionalValues | None]:
    """Return each record's first value and then all additional values, from columns of space-separated lists."""
    if len(columns) == 1 and not pc.any(pc.match_substring(columns[0], " ")).as_py():
        return columns[0], None
    record_count = len(columns[0])
    values, record_indices = split_values(join_values(columns))
    ranks = rank_within_runs(record_indices)
    first_indices = np.full(record_count, len(values))
    first_indices[record_indices[ranks == 0]] = np.flatnonzero(ranks == 0)
    additional_indices = np.flatnonzero((ranks > 0) & (ranks < MAX_VALUES_PER_RECORD))
    offsets = record_count + compute_offsets(np.bincount(record_indices[additional_indices], minlength=record_count))
    column_masks = np.zeros(record_count, np.int64)
    for index, column in enumerate(columns):
        column_masks[to_bool_mask(pc.not_equal(column, ""))] |= 1 << index % _MASK_BITS
    values = pa.concat_arrays([values, to_string_array([""])]).take(np.append(first_indices, additional_indices))
    return values, AdditionalValues(offsets, column_masks)


def compare_fields(
    field_type: FieldType, left: EncodedField, right: EncodedField, pairs: ValuePairs
) -> FieldComparison:
    """Compare each pair of records by its most similar values and, among those, the rarest."""
    left_additional, right_additional = left.values.additional, right.values.additional
    if left_additional is None and right_additional is None:
        return _compare_values(field_type, left, right, pairs)
    left_counts = _count_values(left_additional, pairs.left_indices)
    right_counts = _count_values(right_additional, pairs.right_indices)
    pair_indices = np.repeat(np.arange(len(left_counts)), left_counts * right_counts)
    left_ranks, right_ranks = np.divmod(rank_within_runs(pair_indices), right_counts[pair_indices])
    value_pairs = pairs._replace(
        left_indices=_find_values(left_additional, pairs.left_indices[pair_indices], left_ranks),
        right_indices=_find_values(right_additional, pairs.right_indices[pair_indices], right_ranks),
    )
    similarities, entity_counts = _compare_values(field_type, left, right, value_pairs)
    best_indices = np.lexsort((entity_counts, -similarities, pair_indices))[mark_run_starts(pair_indices)]
    similarities = similarities[best_indices]
    if left_additional is not None and right_additional is not None:
        # One record's phone differs from another's fax even within one company.
        left_masks = left_additional.column_masks[pairs.left_indices]
        shares_column = (left_masks & right_additional.column_masks[pairs.right_indices]) != 0
        similarities[(similarities == 0) & ~shares_column] = np.nan
    return FieldComparison(similarities, entity_counts[best_indices])


def _count_values(additional: AdditionalValues | None, record_indices: IntArray) -> IntArray:
    if additional is None:
        return np.ones(len(record_indices), np.int64)
    return 1 + additional.offsets[record_indices + 1] - additional.offsets[record_indices]


def _find_values(additional: AdditionalValues | None, record_indices: IntArray, ranks: IntArray) -> IntArray:
    if additional is None:
        return record_indices
    return np.where(ranks == 0, record_indices, additional.offsets[record_indices] + ranks - 1)


def _compare_values(
    field_type: FieldType, left: EncodedField, right: EncodedField, pairs: ValuePairs
) -> FieldComparison:
    left_indices, right_indices = pairs.left_indices, pairs.right_indices
    entity_counts = np.where(
        np.equal(*pairs.get_parts("keys")),
        np.maximum(left.entity_counts[left_indices], right.entity_counts[right_indices]),
        np.maximum(left.coarse_entity_counts[left_indices], right.coarse_entity_counts[right_indices]),
    )
    return FieldComparison(field_type.compute_similarity(pairs), entity_counts)
