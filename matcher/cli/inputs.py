"""Read a command's main inputs: the files of `dedupe` as one table, and a REFERENCE as a table or a saved index."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

import matcher
from matcher.cli.command_io import CommandIO
from matcher.cli.messages import REFERENCE_PREFIX
from matcher.cli.options import Options
from matcher.errors import MatcherError
from matcher.fields.columns import find_reference_columns
from matcher.io.input_table import InputTable
from matcher.io.sources import CombinedInput, combine_inputs
from matcher.io.tables.column_lookup import find_name_column

_STANDARD_INPUT_NAME = "stdin"
_MAX_EXTENSION_LENGTH = len(".parquet")


def read_inputs(command_io: CommandIO) -> CombinedInput:
    """Read and combine the command's files. Raises if an output would overwrite decisions."""
    options = command_io.options
    paths = options["file"]
    source_names = build_source_names(paths)
    columns_hint = [options["name"], options["id"], options.get("amount"), *options["rename"]]
    tables = {}
    for source_name, path in zip(source_names, paths, strict=True):
        source = command_io.read_source(path, columns_hint)
        tables[source_name] = InputTable(source.frame, "standard input" if path == "-" else path, source)
    has_sources = len(paths) > 1 or (options.get("distinct") and not options.get("append"))
    combined = combine_inputs(tables if has_sources else tables[source_names[0]], options["name"], options["rename"])
    command_io.validate_no_decisions(combined.frame)
    if not has_sources:
        command_io.report_name_column(combined.frame, combined.name_column)
    return replace(combined, default_source=source_names[0])


def build_source_names(paths: Sequence[str]) -> list[str]:
    """Return each file's name without extensions. Equal names keep their extensions, or else their directories."""
    files = [Path(_STANDARD_INPUT_NAME if path == "-" else path) for path in paths]
    resolved_files = [file.expanduser().resolve() for file in files]
    for path, file in zip(paths, resolved_files, strict=True):
        if resolved_files.count(file) > 1:
            raise MatcherError(f"The input {path} is given twice.")
    names = [_strip_extensions(file).name for file in files]
    for longer_names in ([file.name for file in files], [file.as_posix() for file in files]):
        names = [longer if names.count(name) > 1 else name for name, longer in zip(names, longer_names, strict=True)]
    return names


def _strip_extensions(file: Path) -> Path:
    """`ca.csv.gz` is `ca`, but `vendors.2025.csv` is `vendors.2025`."""
    while file.suffix[1:].isalpha() and len(file.suffix) <= _MAX_EXTENSION_LENGTH:
        is_compressed = file.suffix.lower() == ".gz"
        file = file.with_suffix("")
        if not is_compressed:
            break
    return file


def open_reference(
    command_io: CommandIO, keywords: Options, *, queries: tuple[pd.DataFrame, Hashable] | None = None
) -> "matcher.Reference":
    """Load or fit the reference.

    Args:
        keywords: Of `Reference`, as the user gave them. They replace those that an index has saved.
        queries: In link, the query table and its name column. The reference's options then start with "ref_".
    """
    from matcher.api.storage.index_directory import is_index_directory

    options = command_io.options
    prefix = "" if queries is None else REFERENCE_PREFIX
    name, id_column = options[f"{prefix}name"], options[f"{prefix}id"]
    if is_index_directory(options["reference"]):
        reference = matcher.Reference.load(options["reference"], name, id=id_column, **keywords)
        if queries is not None:
            command_io.validate_result_size(queries[0], reference.frame)
        return reference

    frame = command_io.read_source(options["reference"], [name or options["name"], id_column], prefix=prefix).frame
    if queries is None:
        name = find_name_column(frame, name)
        command_io.report_name_column(frame, name)
        command_io.warn_about_transcoding()  # An index and a service hold Unicode text.
    else:
        name, id_column = find_reference_columns(frame, options["name"], name, id_column)
        if name != queries[1] and options["ref_name"] is None and frame.shape[1] > 1:
            command_io.notes.append(
                f"Took the reference's names from the column {name!r} (--ref-name chooses another)."
            )
        command_io.validate_result_size(queries[0], frame)
    return matcher.Reference(frame, name, id=id_column, **keywords)
