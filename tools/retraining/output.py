"""Write the built-in data files."""

import gzip

from matcher.runtime.resources import RULES_DIRECTORY


def write_builtin_file(file_name: str, text: str) -> None:
    """Replace a file in `rules/`. A `.gz` file gets no timestamp, so that the same text gives the same bytes."""
    data = text.encode()
    (RULES_DIRECTORY / file_name).write_bytes(gzip.compress(data, mtime=0) if file_name.endswith(".gz") else data)
