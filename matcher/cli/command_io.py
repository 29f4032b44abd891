"""The I/O of one command: validate its output paths, read its inputs, write its outputs and print its summary."""

import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import click
import pandas as pd

from matcher.cli.messages import (
    DECISIONS_PREFIX,
    PARENTS_PREFIX,
    PREVIOUS_PREFIX,
    add_parameter_prefix,
    disable_status_warnings,
    render_message,
)
from matcher.cli.options import OUTPUT_FILES, READER_PARAMETERS, Options
from matcher.cli.overwrite_check import validate_no_decisions
from matcher.errors import Diagnostic, MatcherError
from matcher.io.input_table import DECISION_COLUMNS, PARENT_COLUMNS, PREVIOUS_COLUMNS
from matcher.io.readers.source import merge_dialects
from matcher.io.tables.column_lookup import find_name_column, normalize_column_name
from matcher.io.writers.table import pad_ambiguous_amounts, resolve_dialect
from matcher.read import Dialect, Source, read_table
from matcher.write import OutputTransaction, validate_output_path, validate_table_output, write_table, write_text

_INPUT_OPTIONS = (
    *("file", "reference", "among", "rules", "model"),
    *("previous", "parents", "aliases", "judgments", "decisions"),
)
_OUTPUT_OPTIONS = ("output", *OUTPUT_FILES)
_TEXT_OUTPUT_OPTIONS = ("report", "summary")
_STANDARD_STREAM = "-"


class CommandIO:
    """Validates every output path on construction, so that a command fails before it does any work."""

    def __init__(self, options: Options, start_time: float, *, is_output_text: bool = False) -> None:
        self.options = options
        self.notes: list[str] = []
        self._start_time = start_time
        self._stage_seconds = {"read": 0.0, "write": 0.0}
        self._warnings: list[str] = []
        self._sources: list[Source] = []
        self._transaction = click.get_current_context().with_resource(OutputTransaction())
        self._review: pd.DataFrame | None = None
        self._output_paths = {option: options[option] for option in _OUTPUT_OPTIONS if options.get(option) is not None}
        self._validate_paths(is_output_text)
        if any(path.lower().endswith(".xlsx") for path in self._output_paths.values()):
            os.environ["TMPDIR"] = tempfile.gettempdir()  # Unlike the xlsx writer, Python skips an unusable directory.
        if options.get("quiet"):
            disable_status_warnings()

    def _validate_paths(self, is_output_text: bool) -> None:
        values = [self.options.get(option) or () for option in _INPUT_OPTIONS]
        input_paths = [path for value in values for path in ([value] if isinstance(value, str) else value)]
        if input_paths.count(_STANDARD_STREAM) > 1:
            raise MatcherError("Only one input can come from standard input.")
        if list(({"output": _STANDARD_STREAM} | self._output_paths).values()).count(_STANDARD_STREAM) > 1:
            raise MatcherError("Only one output can go to standard output; write the result to a file with -o.")
        for option, path in self._output_paths.items():
            is_text = option in _TEXT_OUTPUT_OPTIONS or is_output_text
            validate = validate_output_path if is_text else validate_table_output
            other_paths = [other_path for other, other_path in self._output_paths.items() if other != option]
            validate(path, inputs=input_paths, outputs=other_paths)

    def read_source(self, path: str, columns_hint: Iterable[str | None], *, prefix: str = "") -> Source:
        """Read a file with the reader options that start with `prefix`.

        The first input determines the dialect of CSV outputs, and all of them its code page.
        """
        source = self._read_file(path, columns_hint, prefix)
        self._sources.append(source)
        self.notes += [add_parameter_prefix(note, prefix) for note in source.notes]
        return source

    def read_decisions(self) -> list[Source] | None:
        paths = self.options["decisions"]
        return [self._read_auxiliary(path, DECISION_COLUMNS, DECISIONS_PREFIX) for path in paths] or None

    def read_previous(self) -> Source | None:
        path = self.options["previous"]
        if path is None:
            return None
        if not self.options["append"]:
            return self._read_auxiliary(path, PREVIOUS_COLUMNS, PREVIOUS_PREFIX)
        # Its rows are written to the result, so it has its own code page, like any other input.
        self._sources.append(self._read_file(path, PREVIOUS_COLUMNS, PREVIOUS_PREFIX))
        return self._sources[-1]

    def read_parents(self) -> Source | None:
        path = self.options["parents"]
        return None if path is None else self._read_auxiliary(path, PARENT_COLUMNS, PARENTS_PREFIX)

    def _read_auxiliary(self, path: str, columns_hint: Iterable[str | None], prefix: str) -> Source:
        """Read a file that refers to the input's rows. Its names must decode alike, even in the wrong code page."""
        dialect = self._get_dialect()
        code_page = dialect.code_page or dialect.encoding
        source = self._read_file(path, columns_hint, prefix, code_page_hint=code_page)
        if source.dialect.code_page not in (None, code_page):
            self._log_encoding_warning(source)
        return source

    def _read_file(self, path: str, columns_hint: Iterable[str | None], prefix: str, **defaults: Any) -> Source:
        start_time = time.perf_counter()
        keywords = {name: self.options[prefix + name] for name in READER_PARAMETERS if prefix + name in self.options}
        try:
            source = read_table(path, columns_hint=columns_hint, **defaults | keywords)
        except MatcherError as error:
            raise MatcherError(add_parameter_prefix(error.message, prefix)) from error
        if source.encoding_warning:
            source = replace(source, encoding_warning=add_parameter_prefix(source.encoding_warning, prefix))
        self._stage_seconds["read"] += time.perf_counter() - start_time
        return source

    def _get_dialect(self) -> Dialect:
        return merge_dialects(self._sources) if self._sources else Dialect()

    def _log_encoding_warning(self, source: Source) -> None:
        if source.encoding_warning and source.encoding_warning not in self._warnings:
            self._warnings.append(source.encoding_warning)
            logging.getLogger("matcher.review").warning(source.encoding_warning)

    def warn_about_transcoding(self) -> None:
        """Name each code page that was assumed for an input whose text is written in another encoding."""
        for source in self._sources:
            self._log_encoding_warning(source)

    def read_names(self, option: str = "file") -> tuple[pd.DataFrame, Hashable]:
        """Return the main input and its name column. Raises if an output would overwrite decisions."""
        frame = self.read_source(self.options[option], [self.options["name"], self.options.get("id")]).frame
        name_column = find_name_column(frame, self.options["name"])
        self.validate_no_decisions(frame)
        self.report_name_column(frame, name_column)
        return frame, name_column

    def validate_no_decisions(self, frame: pd.DataFrame) -> None:
        """Raise if an output would overwrite decisions. `frame` is the main input."""
        input_columns = [normalize_column_name(column_name) for column_name in frame.columns]
        for output_option, path in self._output_paths.items():
            validate_no_decisions(path, is_review=output_option == "review", input_columns=input_columns)

    def report_name_column(self, frame: pd.DataFrame, name_column: Hashable) -> None:
        if self.options["name"] is None and frame.shape[1] > 1:
            self.notes.append(f"Took the names from the column {name_column!r} (--name chooses another).")

    def validate_result_size(self, *frames: pd.DataFrame) -> None:
        """Raise if the output format cannot store the first frame's row count or the values of `frames`."""
        validate_table_output(self.options["output"], inputs=(), row_count=len(frames[0]), frames=frames)

    def write_output(self, option: str, build_content: Callable[[], pd.DataFrame | str]) -> None:
        """Write the output of `option`. `build_content` is called only if that output was requested.

        A file is not replaced until `finish_command`.
        """
        path = self.options[option]
        if path is None and option != "output":
            return
        content = build_content()
        start_time = time.perf_counter()
        if isinstance(content, str):
            write_text(content, path, transaction=self._transaction)
            is_transcoded = option != "summary"
        else:
            dialect = resolve_dialect(content, path, self._get_dialect())
            exact = self.options["exact"]
            if option == "output" and self.options.get("amount") is not None:
                content = pad_ambiguous_amounts(content, self.options["amount"], path, dialect)
            self.notes += write_table(content, path, dialect=dialect, exact=exact, transaction=self._transaction)
            is_transcoded = dialect.code_page is None
            if option == "review":
                self._review = content
        if is_transcoded:
            self.warn_about_transcoding()
        self._stage_seconds["write"] += time.perf_counter() - start_time

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Write the library's summary, extended with the command's files, notes and I/O times."""
        stage_seconds = {**self._stage_seconds, "total": time.perf_counter() - self._start_time}
        file_options = (*_INPUT_OPTIONS, *self._output_paths)
        files = {option: self.options[option] for option in file_options if self.options.get(option)}
        if isinstance(files.get("file"), tuple) and len(files["file"]) == 1:
            files["file"] = files["file"][0]
        extended = summary | {
            "files": files,
            "notes": list(map(render_message, [*self.notes, *summary["notes"]])),
            "warnings": list(map(render_message, [*self._warnings, *summary["warnings"]])),
            "seconds": summary["seconds"] | {stage: round(seconds, 3) for stage, seconds in stage_seconds.items()},
        }
        self.write_output("summary", lambda: json.dumps(extended, indent=2) + "\n")

    def finish_command(self, summary_lines: Iterable[str], notes: Iterable[str] = ()) -> None:
        """Replace every output file, then print the notes and `summary_lines`."""
        if self._review is not None:  # A reviewer may have saved decisions while the command was running.
            validate_no_decisions(self.options["review"], is_review=True, new_review=self._review)
        self._transaction.commit_files()
        elapsed_line = f"Done in {time.perf_counter() - self._start_time:.1f} s."
        self.print_lines([*self.notes, *notes, *summary_lines, elapsed_line])

    def print_lines(self, lines: Iterable[str]) -> None:
        """Print `lines` to standard error, unless the command is quiet. Diagnostics go only to the summary."""
        if not self.options["quiet"]:
            for line in lines:
                if not isinstance(line, Diagnostic):
                    click.echo(render_message(line), err=True)
