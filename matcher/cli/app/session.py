"""The state of the app: its files, the scored run, and the decisions file that each action rewrites."""

import hashlib
import json
import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click
import pandas as pd

from matcher.api.links import Links
from matcher.api.matches import Matches
from matcher.cli.app.choices import DEDUPE, FIELDS, ROLES, Choices, InputFile, format_command, format_message
from matcher.cli.commands import commands, score_dedupe, score_link, start_command
from matcher.cli.messages import REFERENCE_PREFIX, add_parameter_prefix
from matcher.errors import Diagnostic, MatcherError, validate_threshold
from matcher.io.input_table import DECISION_COLUMNS, InputTable, load_input_table
from matcher.io.readers.source import merge_dialects
from matcher.io.tables.column_lookup import find_name_column
from matcher.io.tables.conversion import to_strings
from matcher.io.writers.atomic import translate_os_errors
from matcher.io.writers.table import pad_ambiguous_amounts
from matcher.read import Dialect, Source, read_table
from matcher.report import Scope, build_page_data
from matcher.write import write_table, write_text

Json = dict[str, Any]

MAX_UPLOAD_BYTES = 200_000_000  # of one file
MAX_FILE_COUNT = 50
MAX_ROW_COUNT = 1_000_000  # of all files, since the page holds every row
_PREVIEW_ROW_COUNT = 5
_MAX_FILE_NAME_BYTES = 200  # file systems allow 255, and temporary names are longer
_MAX_JOB_NAME_LENGTH = 48  # at four bytes each, this fits in a file name
_DECISIONS_DIALECT = Dialect(line_terminator="\r\n", encoding="utf-8-sig")  # Excel needs the byte order mark
_DOWNLOADS = {
    "result": ("Result", "Every row, with what it matched."),
    "golden": ("Golden list", "One row for each company."),
    "totals": ("Totals", "Each company's total, largest first."),
    "decisions": ("Decisions", "Your answers and corrections."),
}


class StaleRevisionError(MatcherError):
    """The page shows another result than the session has."""


@dataclass(frozen=True)
class Job:
    """A scored run with its decisions applied.

    Attributes:
        arguments: The command and its arguments, without the decisions, the threshold and the outputs.
        prefix: The start of the path of each of its files.
        decisions_hash: Of the decisions file that `scored` has applied.
        revision: Changes with the decisions and the threshold.
    """

    arguments: list[str]
    title: str
    prefix: str
    dialect: Dialect
    notes: list[str]
    scored: Matches | Links
    threshold: float
    decisions_hash: str
    revision: str = ""

    @property
    def decisions_file(self) -> Path:
        return Path(f"{self.prefix}-decisions.csv")


class Session:
    """Its methods must be called from one thread. They raise MatcherError for anything that the user can correct."""

    def __init__(self, directory: Path, files: Sequence[Path]) -> None:
        """Without `files`, restore those of the last session in `directory`."""
        self.upload_directory = directory / "uploads"
        self._directory = directory
        self._given_files = files
        self._setup_file = directory / "setup.json"
        self._job: Job | None = None
        self._sources: dict[str, tuple[object, Source]] = {}
        self._paths: dict[str, Path] = {}
        self._choices = Choices()
        self._thresholds: dict[str, float] = {}  # by `Job.prefix`
        with translate_os_errors(directory):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            self.upload_directory.mkdir(0o700, exist_ok=True)
        if self._setup_file.exists():
            self._restore_setup()
        if files:
            names = [file.name for file in files]
            self._paths = {file.name if names.count(file.name) == 1 else str(file): file for file in files}

    def _restore_setup(self) -> None:
        try:
            saved = json.loads(self._setup_file.read_bytes())
            self._choices = Choices.parse_json(saved["choices"])
            self._thresholds = {prefix: validate_threshold(value) for prefix, value in saved["thresholds"].items()}
            self._paths = {name: Path(path) for name, path in saved["files"].items() if Path(path).exists()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise MatcherError(f"Cannot read {self._setup_file} ({error}); delete it to start again.") from error

    def _save_setup(self) -> None:
        files = {name: str(path.absolute()) for name, path in self._paths.items()}
        saved = {"files": files, "choices": asdict(self._choices), "thresholds": self._thresholds}
        write_text(json.dumps(saved, indent=2), self._setup_file)

    def format_message(self, message: str) -> str:
        """Render a message with the form's labels, and with each file's name in place of its path."""
        text = format_message(message)
        for name, path in self._paths.items():
            text = text.replace(_format_path(path), name)
        return text

    def add_file(self, name: str, temporary_file: Path) -> None:
        """Move an upload into the directory. It replaces an earlier file of the same `name`."""
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(". ")
        if not 0 < len(name.encode()) <= _MAX_FILE_NAME_BYTES:
            raise MatcherError(f"A file's name must have from 1 to {_MAX_FILE_NAME_BYTES} bytes.")
        if name not in self._paths and len(self._paths) >= MAX_FILE_COUNT:
            raise MatcherError(f"The app takes at most {MAX_FILE_COUNT} files.")
        with translate_os_errors(name):
            self._paths[name] = temporary_file.replace(self.upload_directory / name)
        self._job = None  # Its command would no longer give its result.
        self._save_setup()

    def remove_file(self, name: str) -> None:
        """Forget a file, and delete it if it is an uploaded copy."""
        path = self._paths.pop(name, None)
        self._sources.pop(name, None)
        self._job = None
        if path and path not in self._given_files and path.parent.resolve() == self.upload_directory.resolve():
            path.unlink(missing_ok=True)
        self._save_setup()

    def describe_setup(self, choices: Choices | None = None) -> Json:
        """Return the form's definition and a preview of each file, as read with `choices` or else the last ones."""
        choices = choices or self._choices
        return {
            "files": [self._describe_file(name, choices) for name in self._paths],
            "choices": asdict(choices),
            "roles": {name: _to_camel_case(role._asdict()) for name, role in ROLES.items()},
            "fields": [{"parameter": name} | _to_camel_case(field._asdict()) for name, field in FIELDS.items()],
            "maxUploadBytes": MAX_UPLOAD_BYTES,
            "directory": _format_path(self._directory),
            "hasResult": self._job is not None,
        }

    def _describe_file(self, name: str, choices: Choices) -> Json:
        try:
            source = self._read_source(name, choices)
        except MatcherError as error:
            error_text = self.format_message(error.message)
            return {"name": name, "columns": [], "nameColumn": "", "notes": [], "error": error_text}
        file = self._inspect_file(name, source)
        columns = [to_strings(column).to_pylist() for _, column in source.frame.head(_PREVIEW_ROW_COUNT).items()]
        return {
            "name": name,
            "columns": file.columns,
            "nameColumn": file.name_column,
            "rowCount": len(source.frame),
            "rows": list(zip(*columns, strict=True)),
            "notes": [self.format_message(note) for note in source.notes if not isinstance(note, Diagnostic)],
        }

    def _inspect_file(self, name: str, source: Source) -> InputFile:
        try:
            name_column = str(find_name_column(source.frame))
        except MatcherError:
            name_column = ""  # The user chooses it.
        return InputFile(_format_path(self._paths[name]), list(map(str, source.frame.columns)), name_column)

    def _read_source(self, name: str, choices: Choices) -> Source:
        """Read a file, or return it from the cache if neither it nor its reader options have changed."""
        prefix = REFERENCE_PREFIX if name == choices.register else ""
        path = self._paths[name]
        try:
            keywords = choices.get_reader_keywords(prefix)
            cache_key = keywords, path.exists() and path.stat().st_mtime_ns
            if self._sources.get(name, [None])[0] != cache_key:
                self._sources[name] = cache_key, read_table(_format_path(path), **keywords)
        except MatcherError as error:
            raise MatcherError(add_parameter_prefix(error.message, prefix)) from error
        return self._sources[name][1]

    def start_job(self, choices: Choices) -> None:
        """Score the files as the `dedupe` or `link` command would, with the decisions saved for these files."""
        sources = {name: self._read_source(name, choices) for name in sorted(self._paths, key=choices.register.__eq__)}
        if (row_count := sum(len(source.frame) for source in sources.values())) > MAX_ROW_COUNT:
            raise MatcherError(
                f"The app takes at most {MAX_ROW_COUNT:,} rows, and these files have {row_count:,}. "
                "The dedupe and link commands take more."
            )
        arguments = choices.build_arguments(
            {name: self._inspect_file(name, source) for name, source in sources.items()}
        )
        list_names = [name for name in self._paths if name != choices.register]
        title = ", ".join(list_names) + (choices.register and f" in {choices.register}")
        prefix = _format_path(self._directory / _build_job_name(list_names, choices.register))
        decisions_file = Path(f"{prefix}-decisions.csv")
        decisions_hash = _hash_decisions(decisions_file)
        command = commands.commands[choices.job]
        try:
            context = command.make_context(choices.job, [*arguments, "--decisions", str(decisions_file), "--quiet"])
        except click.ClickException as error:
            raise MatcherError(error.format_message()) from error
        with context:
            command_io = start_command(context.params)
            scored = (score_dedupe if choices.job == DEDUPE else score_link)(command_io)
        threshold = self._thresholds.get(prefix, scored.run.options.threshold)
        self._choices = choices
        job = Job(
            [choices.job, *arguments],
            title,
            prefix,
            merge_dialects(list(sources.values())),
            command_io.notes,
            scored,
            threshold,
            decisions_hash,
        )
        self._set_job(job)

    def _set_job(self, job: Job) -> Job:
        self._job = replace(job, revision=secrets.token_hex())
        self._thresholds[job.prefix] = job.threshold
        self._save_setup()
        return self._job

    def _get_job(self, revision: str | None = None) -> Job:
        """Return the job, after applying any outside edit of its decisions file. It must be the page's `revision`."""
        job = self._job
        if job is None:
            raise MatcherError("There is no result yet.")
        if (decisions_hash := _hash_decisions(job.decisions_file)) != job.decisions_hash:
            scored = job.scored.with_decisions(job.decisions_file)
            job = self._set_job(replace(job, scored=scored, decisions_hash=decisions_hash))
        if revision not in (None, job.revision):
            raise StaleRevisionError("Another tab or program has changed the result. Reload this page.")
        return job

    def describe_result(self, scope: Scope = Scope.APP) -> Json:
        job = self._get_job()
        data = build_page_data(job.scored.run, job.threshold, job.title, self.format_message, scope)
        data["notes"][:0] = [self.format_message(note) for note in job.notes if not isinstance(note, Diagnostic)]
        table_names = _list_tables(job)
        arguments = [*job.arguments, "--threshold", str(job.threshold), "--decisions", str(job.decisions_file)]
        for name in table_names[:-1]:
            arguments += ["-o" if name == "result" else f"--{name}", f"{job.prefix}-{name}.csv"]
        data["app"] = {
            "revision": job.revision,
            "command": format_command(["matcher", *arguments]),
            "decisionsFile": str(job.decisions_file),
            "downloads": [
                {"name": name, "label": _DOWNLOADS[name][0], "description": _DOWNLOADS[name][1]} for name in table_names
            ],
        }
        return data

    def set_threshold(self, revision: str, threshold: float) -> Json:
        self._set_job(replace(self._get_job(revision), threshold=validate_threshold(threshold)))
        return self.describe_result(Scope.UPDATE)

    def edit_decisions(self, revision: str, deleted_rows: list[int], added: pd.DataFrame) -> Json:
        """Delete and append lines of the decisions file. Its other lines and columns stay, even unapplied ones.

        If the new lines cannot be applied or saved, nothing changes.
        """
        job = self._get_job(revision)
        saved = _read_decisions(job)
        frame = pd.concat([added[:0], saved[~saved.index.isin(deleted_rows)], added], ignore_index=True).fillna("")
        scored = job.scored.with_decisions(InputTable(frame, job.decisions_file.name))
        _write_decisions(frame, job.decisions_file)
        self._set_job(replace(job, scored=scored, decisions_hash=_hash_decisions(job.decisions_file)))
        return self.describe_result(Scope.UPDATE)

    def export_table(self, revision: str, file_name: str) -> bytes:
        """Return the content of a download such as `result.xlsx`."""
        job = self._get_job(revision)
        name, _, extension = file_name.partition(".")
        if name not in _list_tables(job) or extension not in ("csv", "xlsx"):
            raise MatcherError(f"There is no download {file_name!r}.")
        if name == "decisions":
            frame, dialect = _read_decisions(job), _DECISIONS_DIALECT
        else:
            method_name = job.arguments[0] if name == "result" else name
            frame, dialect = getattr(job.scored, method_name)(job.threshold), job.dialect
        with tempfile.TemporaryDirectory(dir=self._directory) as directory:
            file = Path(directory, file_name)
            if name == "result" and isinstance(job.scored, Matches) and (amounts := job.scored.run.amounts):
                frame = pad_ambiguous_amounts(frame, amounts.column_name, file, dialect)
            write_table(frame, file, dialect=dialect)
            return file.read_bytes()


def _list_tables(job: Job) -> list[str]:
    """Return the names of the job's downloads. The decisions are last."""
    if isinstance(job.scored, Links):
        return ["result", "decisions"]
    return [name for name in _DOWNLOADS if name != "totals" or job.scored.run.amounts is not None]


def _read_decisions(job: Job) -> pd.DataFrame:
    table = load_input_table(job.decisions_file, "decisions", DECISION_COLUMNS)
    return pd.DataFrame({name: table.read_values(index).to_pandas() for index, name in enumerate(table.frame.columns)})


def _write_decisions(frame: pd.DataFrame, file: Path) -> None:
    write_table(frame, file, dialect=_DECISIONS_DIALECT)


def _hash_decisions(file: Path) -> str:
    """Hash a decisions file, after creating it empty if it does not exist."""
    if not file.exists():
        _write_decisions(pd.DataFrame(columns=["decision", "left_name", "right_name"]), file)
    with translate_os_errors(file):
        return hashlib.sha256(file.read_bytes()).hexdigest()


def _build_job_name(list_names: list[str], register_name: str) -> str:
    """`vendors.xlsx` and `cards.csv` give `cards+vendors`, so the same files find their decisions again."""
    stems = [re.sub(r"(\.[a-zA-Z]+){1,2}$", "", name) for name in [*sorted(list_names), register_name]]
    name = re.sub(r"[^\w+-]+", "_", "+".join(stems[:-1]) + (register_name and f"-in-{stems[-1]}"))
    if len(name) <= _MAX_JOB_NAME_LENGTH:
        return name
    return f"{name[: _MAX_JOB_NAME_LENGTH - 8]}{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside that, and never in the form of an option."""
    absolute = path.absolute()
    text = str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)
    return str(absolute) if text.startswith(("-", "~", os.curdir)) else text


def _to_camel_case(values: Json) -> Json:
    return {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in values.items()}
