"""File readers."""

from matcher.io.readers.source import Dialect, Source
from matcher.io.readers.table import read_table

__all__ = ["Dialect", "Source", "read_table"]
