"""Fields with several values per record: all phone columns, all email columns, or one column of aliases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import join_values
from matcher.fields.types.base import FieldType
from matcher.fields.values import AdditionalValues, EncodedField, FieldValues, ValuePairs, split_values
from matcher.runtime.arrays import (
    Float64Array,
    Int64Array,
    IntArray,
    compute_offsets,
    mark_run_starts,
    rank_within_runs,
    take_or_null,
    to_bool_mask,
)

MAX_VALUES_PER_RECORD = 6  # phones or emails; a longer list is a directory, not one company
_MAX_COMPARED_VALUES = 30  # of each record, since the work grows with the product
_MASK_BITS = 63


class FieldComparison(NamedTuple):
    similarities: Float64Array  # NaN if either record has no value
    entity_counts: IntArray  # the entities that have the compared value


def merge_values(columns: Sequence[pa.Array]) -> tuple[pa.Array, AdditionalValues | None]:
    """Return each record's first value and then all additional values, from columns of space-separated lists."""
    if len(columns) == 1 and not pc.any(pc.match_substring(columns[0], " ")).as_py():
        return columns[0], None
    record_count = len(columns[0])
    values, record_indices = split_values(join_values(columns))
    is_kept = rank_within_runs(record_indices) < MAX_VALUES_PER_RECORD
    value_indices, offsets = arrange_values(record_indices[is_kept], record_count)
    column_masks = np.zeros(record_count, np.int64)
    for index, column in enumerate(columns):
        column_masks[to_bool_mask(pc.not_equal(column, ""))] |= 1 << index % _MASK_BITS
    return take_or_null(values.filter(is_kept), value_indices).fill_null(""), AdditionalValues(offsets, column_masks)


def arrange_values(record_indices: IntArray, record_count: int) -> tuple[IntArray, Int64Array]:
    """Order values as `FieldValues` does, given the record of each in ascending order.

    Returns:
        The index of each record's first value, or -1, and then those of the others; and `AdditionalValues.offsets`.
    """
    is_first = mark_run_starts(record_indices)
    first_indices = np.full(record_count, -1)
    first_indices[record_indices[is_first]] = np.flatnonzero(is_first)
    offsets = record_count + compute_offsets(np.bincount(record_indices[~is_first], minlength=record_count))
    return np.append(first_indices, np.flatnonzero(~is_first)), offsets


def list_values(values: FieldValues, record_indices: IntArray) -> tuple[IntArray, IntArray]:
    """Return each value of `record_indices`, as a position in `record_indices` and an index into `values`."""
    positions = np.repeat(np.arange(len(record_indices)), _count_values(values.additional, record_indices))
    return positions, _find_values(values.additional, record_indices[positions], rank_within_runs(positions))


def compare_fields(
    field_type: FieldType, left: EncodedField, right: EncodedField, pairs: ValuePairs
) -> FieldComparison:
    """Compare each pair of records by its most similar values and, among those, the rarest."""
    left_additional, right_additional = left.values.additional, right.values.additional
    if left_additional is None and right_additional is None:
        return _compare_values(field_type, left, right, pairs)
    left_counts = np.minimum(_count_values(left_additional, pairs.left_indices), _MAX_COMPARED_VALUES)
    right_counts = np.minimum(_count_values(right_additional, pairs.right_indices), _MAX_COMPARED_VALUES)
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
