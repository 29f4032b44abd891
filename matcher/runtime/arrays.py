"""Flat arrays: dtype aliases, strings as bytes and offsets, ragged arrays, grouping and connected components.

In a min-node labeling, the label of each node is the lowest node index in its group.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

AnyArray = NDArray[Any]  # only for code that is generic in the dtype
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer[Any]]
Int8Array = NDArray[np.int8]
Int16Array = NDArray[np.int16]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
UInt8Array = NDArray[np.uint8]
UInt16Array = NDArray[np.uint16]
FloatArray = NDArray[np.floating[Any]]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
ObjectArray = NDArray[np.object_]
StructArray = NDArray[Any]  # NumPy's annotations cannot express the fields of a structured dtype
Struct = Any  # one element of a StructArray; kernels read its fields as attributes

Scalar = TypeVar("Scalar", bound=np.generic)


class Utf8Buffers(NamedTuple):
    """Strings as a kernel input: string i is `data[offsets[i]:offsets[i + 1]]`."""

    data: UInt8Array
    offsets: Int64Array


class Factorization(NamedTuple):
    """`keys[representative_indices][codes]` equals `keys`."""

    representative_indices: Int64Array  # for each unique key, one occurrence (not necessarily the first)
    codes: Int32Array  # for each element, the rank of its key among the unique keys


def as_kernel_input(array: AnyArray, dtype: DTypeLike) -> AnyArray:
    """Return `array` as C-contiguous `dtype`, copying only if needed. Each other layout would be compiled anew."""
    return np.require(array, dtype, ["C", "E"])


def get_utf8_buffers(strings: pa.Array) -> Utf8Buffers:
    _, offset_buffer, data_buffer = strings.cast(pa.large_string()).buffers()
    offsets = np.frombuffer(offset_buffer or bytes(8), np.int64)[strings.offset : strings.offset + len(strings) + 1]
    return Utf8Buffers(np.frombuffer(data_buffer or b"", np.uint8), offsets)


def build_string_array(data: UInt8Array, offsets: IntArray) -> pa.Array:
    """Wrap UTF-8 `data` and int64 `offsets` without copying."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def to_string_array(strings: list[str]) -> pa.Array:
    return pa.array(strings, pa.large_string())


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def to_numpy(column: pa.Array | pa.ChunkedArray) -> AnyArray:
    """Return a writable copy, or conversion, of an Arrow column."""
    return np.require(column.to_numpy(zero_copy_only=False), requirements=["C", "W"])


def to_bool_mask(mask: pa.Array | pa.ChunkedArray) -> BoolArray:
    return np.asarray(mask.to_numpy(zero_copy_only=False), bool)


def compute_offsets(sizes: IntArray | BoolArray) -> Int64Array:
    """Return 0 followed by the cumulative sums of `sizes`."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def expand_offsets(offsets: IntArray) -> Int32Array:
    """Return the group index of each element of a ragged array."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def concatenate_ranges(starts: IntArray, sizes: IntArray) -> Int64Array:
    """Concatenate `range(start, start + size)` over `zip(starts, sizes)`."""
    offsets = compute_offsets(sizes)
    indices = np.arange(offsets[-1])
    indices += np.repeat(starts - offsets[:-1], sizes)
    return indices


def mark_run_starts(values: AnyArray) -> BoolArray:
    """Return True at the first element of each run of equal values."""
    is_run_start = np.ones(len(values), bool)
    is_run_start[1:] = values[1:] != values[:-1]
    return is_run_start


def rank_within_runs(values: AnyArray) -> Int64Array:
    """Return each element's zero-based index within its run of equal values."""
    indices = np.arange(len(values))
    return indices - np.maximum.accumulate(np.where(mark_run_starts(values), indices, 0))


def compute_ranks(values: AnyArray) -> Int32Array:
    """Return each element's zero-based index in a stable ascending sort."""
    ranks = np.empty(len(values), np.int32)
    ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
    return ranks


def sort_unique(values: NDArray[Scalar]) -> NDArray[Scalar]:
    """Like `np.unique`, but several times as fast for integers."""
    sorted_values = np.sort(values)
    return sorted_values[mark_run_starts(sorted_values)]


def factorize_keys(keys: AnyArray) -> Factorization:
    """Encode `keys` as dense integer codes, in ascending key order."""
    sort_order = np.argsort(keys)
    is_run_start = mark_run_starts(keys[sort_order])
    codes = np.empty(len(keys), np.int32)
    codes[sort_order] = np.cumsum(is_run_start, dtype=np.int32) - 1
    return Factorization(sort_order[is_run_start], codes)


def take_or_default(values: NDArray[Scalar], indices: IntArray, default: float = 0) -> NDArray[Scalar]:
    """Return `values[indices]`, with `default` where an index is negative."""
    result = np.full(len(indices), default, values.dtype)
    is_present = indices >= 0
    result[is_present] = values[indices[is_present]]
    return result


def take_or_null(values: pa.Array, indices: IntArray) -> pa.Array:
    """Return `values.take(indices)`, with null where an index is negative."""
    return values.take(pa.array(indices, mask=indices < 0))


def pack_pairs(left: IntArray, right: IntArray) -> Int64Array:
    """Pack pairs of 32-bit indices into integers that sort by `left` and then by `right`."""
    return left.astype(np.int64) << 32 | right


def unpack_pairs(packed: IntArray) -> tuple[Int32Array, Int32Array]:
    return (packed >> 32).astype(np.int32), (packed & 0xFFFFFFFF).astype(np.int32)


def to_min_node_labels(labels: IntArray) -> Int32Array:
    """Convert any labeling to a min-node labeling. A node with label -1 becomes a singleton."""
    nodes = np.arange(len(labels), dtype=np.int32)
    min_nodes = np.full(labels.max(initial=0) + 2, len(labels), np.int32)  # the extra element is for label -1
    np.minimum.at(min_nodes, labels, nodes)
    return np.where(labels < 0, nodes, min_nodes[labels])


def find_connected_components(node_count: int, left: IntArray, right: IntArray) -> Int32Array:
    """Return the min-node labeling of the components of the undirected graph with edges `(left, right)`.

    SciPy has this too, but importing it takes a fifth of a small run.
    """
    labels = np.arange(node_count, dtype=np.int32)
    while (is_open := labels[left] != labels[right]).any():
        # Attach each root to its lowest neighbor, and then point every node at its root.
        left, right = labels[left[is_open]], labels[right[is_open]]
        np.minimum.at(labels, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(parents := labels[labels], labels):
            labels = parents
    return labels


def merge_labelings(*labelings: IntArray) -> Int32Array:
    """Return the finest partition that splits no group of any of the min-node `labelings`."""
    node_count = len(labelings[0])
    nodes = np.tile(np.arange(node_count), len(labelings))
    return find_connected_components(node_count, nodes, np.concatenate(labelings))


def find_group_argmin(groups: IntArray, *sort_keys: IntArray | FloatArray | BoolArray) -> IntArray:
    """Return the index of the minimum element of each group, in ascending group order.

    Elements are compared by each of `sort_keys` in turn, and then by index. NaN is the largest value.
    """
    # Each key only filters the elements that still tie, which is much faster than sorting by every key.
    indices = np.argsort(groups)
    is_start = mark_run_starts(groups[indices])
    for keys in sort_keys:
        if is_start.all():
            return indices
        values = keys[indices]
        minima = np.fmin.reduceat(values, np.flatnonzero(is_start))[np.cumsum(is_start) - 1]
        indices = indices[(values == minima) | np.isnan(minima)]
        is_start = mark_run_starts(groups[indices])
    return np.minimum.reduceat(indices, np.flatnonzero(is_start))


def join_sorted_keys(sorted_keys: IntArray, values: IntArray, query_keys: IntArray) -> tuple[IntArray, IntArray]:
    """Inner-join `query_keys` with the table `(sorted_keys, values)`.

    Returns:
        For each match, its index in `query_keys` and its value.
    """
    starts = np.searchsorted(sorted_keys, query_keys)
    match_counts = np.searchsorted(sorted_keys, query_keys, "right") - starts
    return np.repeat(np.arange(len(query_keys)), match_counts), values[concatenate_ranges(starts, match_counts)]
