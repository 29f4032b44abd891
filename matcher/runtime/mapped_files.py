"""Read-only memory-mapped files, whose pages leave the resident set when the step that read them ends.

The kernel maps up to 2 MB around each byte that is read, so a few scattered lookups would make a whole file resident.
Released pages stay in the page cache.
"""

import mmap
import weakref
from pathlib import Path

import pyarrow as pa

_releasable_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def map_file(path: Path) -> pa.Buffer:
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_DONTNEED"):
        _releasable_mappings.add(mapping)
    return pa.py_buffer(mapping)


def release_mapped_pages() -> None:
    for mapping in list(_releasable_mappings):
        mapping.madvise(mmap.MADV_DONTNEED)


def disable_page_release() -> None:
    """Keep the pages of the files that are mapped now, for a process that will read them again and again."""
    _releasable_mappings.clear()
