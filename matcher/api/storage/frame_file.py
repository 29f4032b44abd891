"""A DataFrame as an Arrow IPC file that gives back the same values and dtypes. Columns are named by position."""

from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from matcher.errors import MatcherError


def write_frame(frame: pd.DataFrame, stream: BinaryIO) -> None:
    """Write the columns of `frame`, without their names or its index. Raises MatcherError for an unsupported value."""
    positional = frame.set_axis([str(index) for index in range(frame.shape[1])], axis=1)
    object_names = [str(name) for name, dtype in positional.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
    try:
        table = pa.Table.from_pandas(positional.assign(**dict.fromkeys(object_names, False)), preserve_index=False)
        for name in object_names:
            table = table.set_column(int(name), name, _to_union(positional[name].tolist()))
    except (pa.ArrowException, OverflowError) as error:
        raise MatcherError(f"The reference has a value that an index cannot store: {error}.") from error
    with pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def read_frame(buffer: pa.Buffer) -> pd.DataFrame:
    """Read what `write_frame` wrote. String columns are views of `buffer`."""
    table = pa.ipc.open_file(buffer).read_all()
    object_names = [field.name for field in table.schema if pa.types.is_union(field.type)]
    frame: pd.DataFrame = table.drop_columns(object_names).to_pandas(split_blocks=True)
    for name in object_names:
        frame[name] = pd.Series(table[name].to_pylist(), dtype=object)
    return frame[table.column_names]


def _to_union(values: list[object]) -> pa.Array:
    """Keep each value's own type, since a worksheet's column can mix text, numbers and dates."""
    values = [None if value is pd.NA or value is pd.NaT else value for value in values]
    type_codes = pd.factorize(pd.Series(list(map(type, values)), dtype=object))[0]
    offsets = np.empty(len(values), np.int32)
    children = []
    for code in range(type_codes.max(initial=0) + 1):
        rows = np.flatnonzero(type_codes == code)
        offsets[rows] = np.arange(len(rows))
        children.append(pa.array([values[row] for row in rows]))
    return pa.UnionArray.from_dense(pa.array(type_codes, pa.int8()), pa.array(offsets), children)
