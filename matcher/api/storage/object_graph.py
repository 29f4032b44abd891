"""Fitted state as JSON and one file of raw arrays, which is memory-mapped when it is read.

Only this package's own classes are stored, as their attributes. Reading runs no constructor and no stored code.
"""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from matcher.errors import Message

_ALIGNMENT = 64
_PACKAGE_PREFIX = "matcher."
_COLLECTION_TYPES = {collection_type.__name__: collection_type for collection_type in (list, tuple, set, frozenset)}


class GraphWriter:
    """Encodes objects as JSON values, and appends their arrays to `stream`. A shared object is stored once.

    Args:
        external: Objects that are stored elsewhere, by name. Every instance of an external type is that object.
    """

    def __init__(self, stream: BinaryIO, external: Mapping[str, Any]) -> None:
        self._stream = stream
        self._external_names = {type(value): name for name, value in external.items()}
        self._nodes: dict[int, tuple[int, Any]] = {}  # also keeps each object alive, so that its id stays unique

    def encode_value(self, value: Any) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if type(value) in self._external_names:
            return {"external": self._external_names[type(value)]}
        if id(value) in self._nodes:
            return {"same": self._nodes[id(value)][0]}
        node_id = len(self._nodes)
        self._nodes[id(value)] = node_id, value
        return {"id": node_id, **self._encode_object(value)}

    def _encode_object(self, value: Any) -> dict[str, Any]:
        value_type = type(value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            start = self._align_stream()
            self._stream.write(np.ravel(value).view(np.uint8).data)
            return {"numpy": [start, self._stream.tell()], "dtype": _describe_dtype(value.dtype), "shape": value.shape}
        if isinstance(value, pa.Array):
            start = self._align_stream()
            batch = pa.record_batch([value], ["values"])
            with pa.ipc.new_stream(self._stream, batch.schema) as writer:
                writer.write_batch(batch)
            return {"arrow": [start, self._stream.tell()]}
        if isinstance(value, Message):
            return {"message": self.encode_value(value.parts)}
        if value_type is dict:
            return {"dict": self.encode_value(list(value.items()))}
        if value_type in _COLLECTION_TYPES.values():
            return {"collection": value_type.__name__, "items": list(map(self.encode_value, value))}
        if not value_type.__module__.startswith(_PACKAGE_PREFIX):
            raise TypeError(f"Fitted state must be plain data; got a {value_type.__qualname__}.")
        class_name = f"{value_type.__module__}:{value_type.__qualname__}"
        if isinstance(value, tuple):
            return {"class": class_name, "items": list(map(self.encode_value, value))}
        attributes = {
            name: self.encode_value(attribute)
            for name, attribute in vars(value).items()
            if not (name.startswith("_") and isinstance(getattr(value_type, name, None), functools.cached_property))
        }
        return {"class": class_name, "attributes": attributes}

    def _align_stream(self) -> int:
        self._stream.write(bytes(-self._stream.tell() % _ALIGNMENT))
        return self._stream.tell()


class GraphReader:
    """Decodes what `GraphWriter` wrote. Arrays are read-only views of `buffer`."""

    def __init__(self, buffer: pa.Buffer, external: Mapping[str, Any]) -> None:
        self._buffer = buffer
        self._external = external
        self._nodes: dict[int, Any] = {}

    def decode_value(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "external" in node:
            return self._external[node["external"]]
        if "same" in node:
            return self._nodes[node["same"]]
        value = self._nodes[node["id"]] = self._decode_object(node)
        return value

    def _decode_object(self, node: dict[str, Any]) -> Any:
        if "numpy" in node:
            array = np.frombuffer(self._buffer[slice(*node["numpy"])], _parse_dtype(node["dtype"]))
            return array.reshape(node["shape"]) if node["shape"] else array[0]
        if "arrow" in node:
            return pa.ipc.open_stream(self._buffer[slice(*node["arrow"])]).read_next_batch().column(0)
        if "message" in node:
            return Message(*self.decode_value(node["message"]))
        if "dict" in node:
            return dict(self.decode_value(node["dict"]))
        if "collection" in node:
            return _COLLECTION_TYPES[node["collection"]](map(self.decode_value, node["items"]))
        value_type = _import_class(node["class"])
        if "items" in node:
            return tuple.__new__(value_type, map(self.decode_value, node["items"]))
        value: Any = object.__new__(value_type)
        vars(value).update({name: self.decode_value(attribute) for name, attribute in node["attributes"].items()})
        return value


def _describe_dtype(dtype: np.dtype[Any]) -> Any:
    """Unlike `dtype.descr`, this keeps the alignment flag, which is part of a kernel's signature."""
    if dtype.names is None:
        return dtype.str
    fields = [[name, _describe_dtype(dtype[name].base), dtype[name].shape] for name in dtype.names]
    return {"fields": fields, "align": dtype.isalignedstruct}


def _parse_dtype(description: Any) -> np.dtype[Any]:
    if isinstance(description, str):
        return np.dtype(description)
    fields = [(name, _parse_dtype(base), tuple(shape)) for name, base, shape in description["fields"]]
    return np.dtype(fields, align=description["align"])


def _import_class(qualified_name: str) -> type:
    module_name, _, class_name = qualified_name.partition(":")
    if not module_name.startswith(_PACKAGE_PREFIX) or "__main__" in module_name:
        raise ValueError(f"{qualified_name} is not a class of this package")
    value_type = getattr(importlib.import_module(module_name), class_name)
    if not (isinstance(value_type, type) and value_type.__module__ == module_name):
        raise ValueError(f"{qualified_name} is not a class of this package")
    return value_type
