"""Arrow tables as they are shuffled: conversions to and from NumPy, and blocks of rows that have the same
destination.

Spark sees a block as one binary value. It would otherwise convert, sort and shuffle every row, which costs several
times as much as matching them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import AnyArray, IntArray, StructArray, combine_chunks, compute_offsets, to_numpy


def build_list_array(values: AnyArray | pa.Array, lengths: IntArray) -> pa.Array:
    return pa.ListArray.from_arrays(compute_offsets(lengths).astype(np.int32), values)


def group_into_lists(values: pa.Table, list_indices: IntArray, list_count: int) -> pa.Array:
    """Return `list_count` lists of structs. Each row of `values` goes to the list at its entry of `list_indices`."""
    ordered = values.take(np.argsort(list_indices, kind="stable"))
    structs = pa.StructArray.from_arrays(list(map(combine_chunks, ordered.columns)), ordered.column_names)
    return build_list_array(structs, np.bincount(list_indices, minlength=list_count))


def explode_lists(column: pa.ChunkedArray) -> tuple[IntArray, pa.Array]:
    """Return the row index of each element of a list column, and the elements."""
    lists = combine_chunks(column)
    return to_numpy(pc.list_parent_indices(lists)), lists.flatten()


def convert_matrix_to_lists(matrix: AnyArray) -> pa.Array:
    """Return one list for each row of `matrix`."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def convert_lists_to_matrix(column: pa.ChunkedArray) -> AnyArray:
    return to_numpy(combine_chunks(column).flatten()).reshape(len(column), column.type.list_size)


def convert_structs_to_binary(structs: StructArray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(structs.itemsize), len(structs), [None, pa.py_buffer(structs.tobytes())])


def convert_binary_to_structs(column: pa.Array | pa.ChunkedArray, dtype: np.dtype) -> StructArray:
    packed = combine_chunks(column)
    data = np.frombuffer(packed.buffers()[1] or b"", np.uint8)[packed.offset * dtype.itemsize :]
    return data[: len(packed) * dtype.itemsize].copy().view(dtype)


_BLOCK_BYTES = 1 << 17  # Spark sends a task up to 10,000 blocks in one Arrow batch, which must stay under 2 GB


@dataclass(frozen=True)
class Partitioned:
    """A task's output whose rows go to the partitions `keys % partition_count`. One integer is the key of every row."""

    table: pa.Table
    keys: IntArray | int


def partition_by(table: pa.Table, key_column: str) -> Partitioned:
    return Partitioned(table, to_numpy(table[key_column]))


def write_blocks(output: Partitioned, partition_count: int) -> Iterator[tuple[int, bytes]]:
    """Yield each block of `output` with its partition."""
    if isinstance(output.keys, int):
        yield from ((output.keys % partition_count, block) for block in serialize_table(output.table))
        return
    # NumPy sorts integers of up to 16 bits by radix.
    partitions = (output.keys.astype(np.int64) % partition_count).astype(np.min_scalar_type(partition_count))
    table = output.table.take(np.argsort(partitions, kind="stable"))
    offsets = compute_offsets(np.bincount(partitions))
    for partition in np.flatnonzero(np.diff(offsets)).tolist():
        yield from ((partition, block) for block in serialize_table(table[offsets[partition] : offsets[partition + 1]]))


def serialize_table(table: pa.Table) -> Iterator[bytes]:
    """Split `table` into blocks of about _BLOCK_BYTES. An empty table has none."""
    if not len(table):
        return
    for batch in table.to_batches(_BLOCK_BYTES * len(table) // max(table.nbytes, 1) + 1):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        yield sink.getvalue().to_pybytes()


def read_blocks(blocks: Iterable[bytes | pa.Buffer], schema: pa.Schema) -> pa.Table:
    """Concatenate `blocks`. Without any, return an empty table with `schema`."""
    tables = [pa.ipc.open_stream(block).read_all() for block in blocks] or [schema.empty_table()]
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()
