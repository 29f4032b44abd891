"""Convert inputs to DataFrames, and column values to strings."""

import importlib
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.errors import MatcherError
from matcher.runtime.arrays import combine_chunks, take_or_null

TableLike: TypeAlias = pd.DataFrame | Iterable[Any]

NON_TEXT_DTYPE_KINDS = "biufcmM"  # booleans, numbers, timedeltas and datetimes
MAX_EXACT_INTEGER = 2**53  # in a float64
VALUE_SEPARATOR = " | "  # between the values of a list in one cell; names contain semicolons and commas more often
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


def is_table(data: object) -> bool:
    """Return whether `data` is a pandas DataFrame, or a table that implements the Arrow stream interface."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "__arrow_c_stream__") and (hasattr(data, "columns") or hasattr(data, "schema"))
    )


def to_frame(data: TableLike) -> pd.DataFrame:
    """Return a table as a pandas DataFrame, and a Series, list or other iterable of names as one column."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | pd.Index):
        return data.to_frame(name="name" if data.name is None else data.name)
    if isinstance(data, str | bytes):
        raise MatcherError("Expected a table or a list of names, not one string: put a single name in a list.")
    if is_table(data):
        return convert_arrow_table(pa.table(_replace_wide_integers(data)))
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "to_frame"):  # a polars Series
        series: Any = data
        return to_frame(series.to_frame(series.name or "name"))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return convert_arrow_table(pa.table({"name": data}))
    if isinstance(data, Mapping) or getattr(data, "ndim", 1) != 1 or not isinstance(data, Iterable):
        raise MatcherError(
            f"Expected a pandas, polars or Arrow table, a Series or a list of names, not {type(data).__name__}."
        )
    names = list(data)
    for value_type in set(map(type, names)):
        is_container = issubclass(value_type, Iterable) or hasattr(value_type, "__arrow_c_stream__")
        if is_container and not issubclass(value_type, str | bytes):
            raise MatcherError(f"Expected a list of names, not a list of {value_type.__name__}: pass one table.")
    return pd.DataFrame({"name": pd.Series(names, dtype=object)}, copy=False)


class TableLibrary(NamedTuple):
    """The library in which to return results, and the input's polars types that Arrow does not preserve."""

    name: str
    dtypes: Mapping[str, Any]


def _replace_wide_integers(data: Any) -> Any:
    """Cast the 128-bit integers of a polars DataFrame, which Arrow lacks, to strings."""
    dtypes = _find_polars_dtypes(data, "Int128", "UInt128")
    return data.cast(dict.fromkeys(dtypes, str)) if dtypes else data


def _find_polars_dtypes(data: Any, *type_names: str) -> dict[str, Any]:
    if not type(data).__module__.startswith("polars"):
        return {}
    schema = data.schema if is_table(data) else {data.name or "name": data.dtype}
    return {name: dtype for name, dtype in schema.items() if type(dtype).__name__ in type_names}


def get_table_library(data: object) -> TableLibrary | None:
    """Return the library in which to return the results for `data`, or None for pandas."""
    if isinstance(data, Mapping | list | tuple):  # The first of several tables decides.
        first = next(iter(data.values() if isinstance(data, Mapping) else data), None)
        return get_table_library(first) if is_table(first) else None
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, pa.Array | pa.ChunkedArray) or library not in ("polars", "pyarrow"):
        return None
    return TableLibrary(library, _find_polars_dtypes(data, "Int128", "UInt128", "Enum"))


def from_frame(frame: pd.DataFrame, library: TableLibrary | None) -> Any:
    """Convert a result to a table of `library`, from `get_table_library`."""
    if library is None:
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if library.name == "pyarrow":
        return table
    result = importlib.import_module(library.name).from_arrow(table)
    for name, dtype in library.dtypes.items():
        if name in result.columns:
            restored = result[name].cast(str).cast(dtype, strict=False)
            if restored.null_count() == result[name].null_count():  # Another input may have added other values.
                result = result.with_columns(restored)
    return result


def convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    """Convert `table`, keeping Arrow types, because NumPy dtypes turn nullable integers into floats."""
    columns = [column.cast(_replace_view_type(column.type)) for column in table.columns]
    return pa.table(columns, names=table.column_names).to_pandas(types_mapper=to_pandas_dtype)


def to_pandas_dtype(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    """A `types_mapper` that selects the pandas default for strings and dictionaries, and ArrowDtype otherwise."""
    is_string = arrow_type in (pa.string(), pa.large_string(), pa.string_view())
    return None if is_string or pa.types.is_dictionary(arrow_type) else pd.ArrowDtype(arrow_type)


def _replace_view_type(arrow_type: pa.DataType) -> pa.DataType:
    """Most Arrow functions, such as `take`, do not support view types, and pandas needs signed dictionary indices."""
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(pa.int32(), _replace_view_type(arrow_type.value_type), arrow_type.ordered)
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(arrow_type.value_field.with_type(_replace_view_type(arrow_type.value_type)))
    if pa.types.is_fixed_size_list(arrow_type):
        value_field = arrow_type.value_field.with_type(_replace_view_type(arrow_type.value_type))
        return pa.list_(value_field, arrow_type.list_size)
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_replace_view_type(field.type)) for field in arrow_type])
    if pa.types.is_binary_view(arrow_type):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(arrow_type) else arrow_type


def to_strings(series: "pd.Series[Any]") -> pa.LargeStringArray:
    """Return `format_value` of every value, as one contiguous Arrow array without nulls."""
    values = series.array
    if isinstance(values, pd.Categorical):
        return take_or_null(to_strings(pd.Series(values.categories)), values.codes).fill_null("")
    strings = _cast_with_arrow(series)
    if strings is None:
        return pa.array([format_value(value) for value in series.tolist()], pa.large_string())
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.chunk(0) if strings.num_chunks == 1 else strings.combine_chunks()
    return strings.fill_null("") if strings.null_count else strings


def format_with_arrow(column: "pd.Series[Any]") -> pa.Array:
    """Like `to_strings`, but floats, decimals and dates are in Arrow's notation, such as 1e+15, which is faster."""
    if column.dtype.kind not in "fM" and not (isinstance(column.dtype, pd.ArrowDtype) and column.dtype.type is Decimal):
        return to_strings(column)
    values = combine_chunks(pa.array(column, from_pandas=True))
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)  # polars and Arrow keep NaN apart from null.
    return values.cast(pa.large_string()).fill_null("")


def _cast_with_arrow(series: "pd.Series[Any]") -> pa.Array | pa.ChunkedArray | None:
    """Fast path for strings and integers, which Arrow formats as `format_value` does. None for other types."""
    try:
        values: Any = series.array
        array = values.__arrow_array__() if hasattr(values, "__arrow_array__") else pa.array(series)
    except (pa.ArrowException, UnicodeError, OverflowError, TypeError):
        return None
    if pa.types.is_large_string(array.type):
        return array
    if pa.types.is_string(array.type) or pa.types.is_string_view(array.type) or pa.types.is_integer(array.type):
        return array.cast(pa.large_string())
    return None


def format_value(value: object) -> str:
    """Return `value` as valid Unicode. A missing value is "", 12.0 is "12", and ["a", "b"] is "a | b"."""
    if isinstance(value, list | np.ndarray):
        return VALUE_SEPARATOR.join(filter(None, map(format_value, value)))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        if value != value:  # NaN
            return ""
        return str(int(value)) if value.is_integer() else str(value)
    return _SURROGATE_PATTERN.sub("\ufffd", str(value))
