"""The fields of the setup form, and the command-line arguments that a user's choices stand for.

Only these fields reach a command. None of them is a path: a file is chosen by its name among the session's files.
"""

import itertools
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from matcher.cli.messages import REFERENCE_PREFIX, format_flag
from matcher.errors import MatcherError, Message, Parameter
from matcher.io.tables.column_lookup import to_column_key

IS_WINDOWS = os.name == "nt"
DEDUPE, LINK = "dedupe", "link"
_BOTH_JOBS = (DEDUPE, LINK)


class Role(NamedTuple):
    """A use for a column. The user chooses that column in each file."""

    label: str
    description: str
    jobs: tuple[str, ...] = _BOTH_JOBS
    is_repeatable: bool = False


class Field(NamedTuple):
    """An option with one value: a flag, one of `values` (which maps each to its label), or any text."""

    label: str
    description: str = ""
    jobs: tuple[str, ...] = _BOTH_JOBS
    values: Mapping[str, str] | None = None
    is_flag: bool = False
    is_rare: bool = True
    is_for_reading: bool = False


class InputFile(NamedTuple):
    path: str
    columns: list[str]
    name_column: str  # as inferred, or ""

    def has_column(self, column: str) -> bool:
        return to_column_key(column) in map(to_column_key, self.columns)


ROLES = {
    "name": Role("Company name", "The names to match."),
    "id": Role("ID", "Optional. A different value in every row."),
    "amount": Role("Amount", "Optional. It is summed for each company.", (DEDUPE,)),
    "by": Role("Totals by", "Optional, such as a year or a department.", (DEDUPE,), is_repeatable=True),
    "compare": Role("Also compare", "Optional, such as an address or a tax number.", is_repeatable=True),
}
READER_FIELDS = {
    "sheet": Field("Worksheet", "Its name or number."),
    "hidden": Field("Hidden rows and columns", values={"include": "Include them", "skip": "Skip them"}),
    "header": Field("Headings", values={"yes": "The file has headings", "no": "The file has no headings"}),
    "header_line": Field("Line of the headings"),
    "encoding": Field("Encoding", "Such as cp1250, if accents look wrong."),
    "separator": Field("Separator", values={",": "Comma", ";": "Semicolon", "tab": "Tab", "|": "Bar", "none": "None"}),
}
FIELDS = {
    "groups": Field("Corporate groups", "Also group the companies of one owner.", is_flag=True, is_rare=False),
    "one_to_one": Field("One to one", "Use each entry of the register once.", (LINK,), is_flag=True, is_rare=False),
    "level": Field("One entity is", values={"company": "A company", "site": "A site of a company"}),
    "decimal": Field("Decimal mark", "Of the amounts.", (DEDUPE,), {".": "Point (1.5)", ",": "Comma (1,5)"}),
    "currency": Field("Currency", "The name of its column, or none if all amounts are in one.", (DEDUPE,)),
    "repeated_rows": Field(
        "Repeated rows", "Rows that two files have.", (DEDUPE,), {"keep": "Count them again", "drop": "Count them once"}
    ),
    **{name: item._replace(is_for_reading=True) for name, item in READER_FIELDS.items()},
    **{
        REFERENCE_PREFIX + name: item._replace(label=f"{item.label} (register)", jobs=(LINK,), is_for_reading=True)
        for name, item in READER_FIELDS.items()
    },
}
_LABELS = {name: item.label for name, item in (ROLES | FIELDS).items()} | {
    "ref_name": ROLES["name"].label,
    "ref_id": ROLES["id"].label,
    "rename": "Columns",
    "threshold": "Threshold",
}


def format_message(message: str) -> str:
    """Render a library message with the form's labels in place of parameters."""

    def format_parameter(parameter: Parameter) -> str:
        if parameter.name not in _LABELS:
            return f"the command line's {format_flag(parameter)}"
        value = {True: "yes", False: "no"}[parameter.value] if isinstance(parameter.value, bool) else parameter.value
        values = FIELDS[parameter.name].values if parameter.name in FIELDS else None
        suffix = "" if value is None else f": {(values or {}).get(str(value), value)}"
        return f"“{_LABELS[parameter.name]}{suffix}”"

    return Message(message).render(format_parameter)


@dataclass(frozen=True)
class Choices:
    """The state of the setup form.

    Attributes:
        register: The name of the file to link to, or "" to deduplicate all files.
        options: The value of each field, or "" for its default. A flag is "yes".
        columns: Each item has a `role` and, in `byFile`, the column of that role by file name, or "".
    """

    register: str = ""
    options: dict[str, str] = field(default_factory=dict)
    columns: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def parse_json(cls, content: Any) -> Self:
        """Raise MatcherError unless `content`, which is JSON from the page, has only known roles and fields."""
        try:
            choices = cls(**content)
            values = [choices.register, *choices.options.values()]
            values += [value for item in choices.columns for value in item["byFile"].values()]
            is_known = choices.options.keys() <= FIELDS.keys() and all(
                item["role"] in ROLES for item in choices.columns
            )
            if is_known and all(isinstance(value, str) for value in values):
                return choices
        except (AttributeError, KeyError, TypeError):
            pass
        raise MatcherError("The choices must have only the register, options and columns of the setup form.")

    @property
    def job(self) -> str:
        return LINK if self.register else DEDUPE

    def get_reader_keywords(self, prefix: str) -> dict[str, Any]:
        """Return the keywords of `read_table` for the lists or, with REFERENCE_PREFIX, for the register."""
        keywords: dict[str, Any] = {name: value for name in READER_FIELDS if (value := self.options.get(prefix + name))}
        if "header" in keywords:
            keywords["header"] = keywords["header"] == "yes"
        if "header_line" in keywords:
            if not keywords["header_line"].isdecimal():
                raise MatcherError(Parameter("header_line"), f" must be a number; got {keywords['header_line']!r}.")
            keywords["header_line"] = int(keywords["header_line"])
        return keywords

    def build_arguments(self, files: Mapping[str, InputFile]) -> list[str]:
        """Return the job's paths and options. `files` is keyed by name."""
        list_names = [name for name in files if name != self.register]
        if not list_names or (self.register and self.register not in files):
            raise MatcherError("Add a list, and choose a register only from the added files.")
        if self.register and len(list_names) > 1:
            raise MatcherError(f"One list at a time can be linked to a register; got {', '.join(list_names)}.")
        file_names = [*list_names, self.register] if self.register else list_names
        arguments = [files[name].path for name in file_names]
        for item in self.columns:
            columns = {name: item["byFile"].get(name, "") for name in file_names}
            if self.job in ROLES[item["role"]].jobs:
                arguments += self._build_column_arguments(item["role"], columns, files)
        for name, value in self.options.items():
            if value and self.job in FIELDS[name].jobs:
                is_switch = FIELDS[name].is_flag or name.removeprefix(REFERENCE_PREFIX) == "header"
                flag = format_flag(Parameter(name, value == "yes" if is_switch else None))
                arguments += [flag] if is_switch else [flag, value]
        return arguments

    def _build_column_arguments(self, role: str, columns: dict[str, str], files: Mapping[str, InputFile]) -> list[str]:
        """Where the files name a column differently, a dedupe renames it and a link gives both names."""
        chosen = list(dict.fromkeys(filter(None, columns.values())))
        missing = [name for name, column in columns.items() if not column]
        is_partial_allowed = role == ("id" if self.register else "compare")
        if missing and (role == "name" or (chosen and not is_partial_allowed)):
            raise MatcherError("Choose a column for ", Parameter(role), f" in {', '.join(missing)}.")
        if not chosen:
            return []
        if not self.register:
            return [f"--{role}", chosen[0], *_build_renames(role, chosen[0], columns, files)]
        if role == "compare":
            return ["--compare", "=".join(chosen)]
        sides = zip((f"--{role}", f"--ref-{role}"), columns.values(), strict=True)
        return [part for flag, column in sides if column for part in (flag, column)]


def _build_renames(role: str, target: str, columns: dict[str, str], files: Mapping[str, InputFile]) -> list[str]:
    """A rename applies to every file, so it is omitted where the command infers the same name column without it."""
    renames = []
    for name, column in columns.items():
        is_inferred = role == "name" and column == files[name].name_column and not files[name].has_column(target)
        if column and to_column_key(column) != to_column_key(target) and not is_inferred:
            renames.append(column)
    for column, name in itertools.product([target, *renames] if renames else [], columns):
        if columns[name] and files[name].has_column(column) and to_column_key(columns[name]) != to_column_key(column):
            raise MatcherError(
                f"The heading {column!r} is chosen for ",
                Parameter(role),
                f" in one file, but means another column in {name}. Change one of the two headings.",
            )
    return [part for column in dict.fromkeys(renames) for part in ("--rename", f"{column}={target}")]


def format_command(arguments: Iterable[str]) -> str:
    """Quote `arguments` for a POSIX shell or, on Windows, for PowerShell, so that each stays text."""
    if not IS_WINDOWS:
        return shlex.join(arguments)
    doubled_quotes = str.maketrans({quote: quote * 2 for quote in "'‘’‚‛"})  # PowerShell reads each as '
    return " ".join(
        part if part.replace("-", "").isalpha() else f"'{part.translate(doubled_quotes)}'" for part in arguments
    )
