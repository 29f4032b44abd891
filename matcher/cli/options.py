"""The flags of the commands. A job's are derived from its options class; the rest select files to read or write."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import click
from click.core import ParameterSource

from matcher.cli.messages import REFERENCE_PREFIX, format_flag
from matcher.errors import Parameter
from matcher.options import MAX_REVIEW_PAIRS
from matcher.settings import Options as OptionsClass
from matcher.settings import OptionSpec

Decorator = Callable[[Any], Any]
Options = dict[str, Any]

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
READER_PARAMETERS = ("sheet", "encoding", "separator", "header", "header_line", "hidden")
# The sections of `--help`, common ones first.
_SECTIONS = (
    "Main",
    "Review",
    "Groups and totals",
    "Several inputs",
    "Repeated runs",
    "Golden list",
    "Register",
    "Match",
    "Judge",
    "Files",
    "Method",
    "Run",
)
_METAVAR_TYPES = {"N": int, "SCORE": float, "FRACTION": float}
# The files that a command can write besides its result, with their sections.
OUTPUT_FILES = {
    "report": ("Review", "Write one HTML page, on which the result can be reviewed and corrected."),
    "review": ("Review", "Write the uncertain pairs, for a reviewer to fill in the column 'decision'."),
    "totals": ("Groups and totals", "Write each company's total of --amount, largest first."),
    "changes": ("Repeated runs", "Write what is new, merged, split and gone since --previous."),
    "golden": ("Golden list", "Write one surviving input row for each company."),
    "synonyms": ("Method", "Write the abbreviations and misspellings that the run learned."),
    "summary": ("Run", "Write the run's counts, options and version as JSON."),
}


class SectionOption(click.Option):
    def __init__(self, *arguments: Any, section: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.section = section


class SectionCommand(click.Command):
    """Lists its options by section."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {section: [] for section in _SECTIONS}
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                records[getattr(parameter, "section", "Main" if parameter.expose_value else "Run")].append(record)
        for section, section_records in records.items():
            if section_records:
                with formatter.section(section):
                    formatter.write_dl(section_records)


class CommandGroup(click.Group):
    command_class = SectionCommand


def combine_options(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def build_option(section: str, *declarations: str, **keywords: Any) -> Decorator:
    return click.option(*declarations, cls=SectionOption, section=section, **keywords)


def build_job_options(options_class: type[OptionsClass], *, is_spark: bool = False) -> Decorator:
    """Return a flag for each field of `options_class`. On Spark, a local one is hidden, and refused by the class."""
    return combine_options(
        *(
            _build_flag(
                name, spec, getattr(options_class, name), is_hidden=is_spark and (spec.is_local or name == "threads")
            )
            for name, spec in options_class.get_specs().items()
            if spec.section
        ),
        build_option("Run", "-q", "--quiet", is_flag=True, help="Print only errors and warnings."),
    )


def _build_flag(name: str, spec: OptionSpec, default: Any, *, is_hidden: bool) -> Decorator:
    description = re.sub(r"`(\w+)`", lambda match: format_flag(Parameter(match[1])), spec.description)
    keywords: dict[str, Any] = {"hidden": is_hidden}
    if isinstance(default, bool):
        flag = format_flag(Parameter(name, not default))
        return build_option(
            spec.section, flag, name, flag_value=not default, default=default, help=description, **keywords
        )
    if spec.choices:
        description += f" One of {', '.join(spec.choices)}."
    if spec.is_repeatable:
        keywords |= {"multiple": True, "callback": _parse_renames if spec.metavar == "OLD=NEW" else None}
        description += " Repeatable."
    else:
        keywords |= {"default": default, "type": _METAVAR_TYPES.get(spec.metavar or "", str)}
        description += "" if default is None else f" [{default}]"
    return build_option(spec.section, format_flag(Parameter(name)), metavar=spec.metavar, help=description, **keywords)


def _parse_renames(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    new_names: dict[str, str] = {}
    for value in values:
        old_name, _, new_name = (part.strip() for part in value.rpartition("="))
        if not (old_name and new_name):
            raise click.BadParameter(f"expected OLD=NEW; got {value!r}.")
        if new_names.setdefault(old_name, new_name) != new_name:
            raise click.BadParameter(f"{old_name!r} is renamed twice.")
    return new_names


def parse_keywords(options_class: type[OptionsClass], options: Options, **overrides: Any) -> Options:
    """Return the keywords of `options_class` that the command line gives, validated before any file is read."""
    context = click.get_current_context()
    keywords = {
        name: options[name]
        for name in options_class.get_specs()
        if context.get_parameter_source(name) not in (None, ParameterSource.DEFAULT)
    }
    if options["quiet"] and "progress" in options_class.get_specs():
        keywords["progress"] = False
    options_class(**keywords)
    return keywords | overrides


def build_output_options(*names: str) -> Decorator:
    """Return the flags of the result and of `names`, which are keys of OUTPUT_FILES."""

    def list_options() -> Iterator[Decorator]:
        yield click.option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .csv, .tsv, .xlsx or .parquet file. Without it, CSV goes to stdout.",
        )
        for name in names:
            section, description = OUTPUT_FILES[name]
            yield build_option(section, f"--{name}", metavar="FILE", help=description)
        if "review" in names:
            description = f"The maximum number of pairs to write for review. [{MAX_REVIEW_PAIRS}]"
            yield build_option(
                "Review",
                "--review-limit",
                type=click.IntRange(1),
                metavar="N",
                default=MAX_REVIEW_PAIRS,
                help=description,
            )
        description = "Do not escape CSV values that a spreadsheet would evaluate as formulas."
        yield build_option("Files", "--exact", is_flag=True, help=description)

    return combine_options(*list_options())


def build_reader_options(*prefixes: str, noun: str = "input") -> Decorator:
    """Return the flags for READER_PARAMETERS, which override detection: of the `noun`, and with each of `prefixes`."""

    def list_options(prefix: str) -> Iterator[Decorator]:
        start = f"--{prefix}".replace("_", "-")
        flags: list[tuple[str, Options, str]] = [
            ("sheet", {"metavar": "NAME"}, f"The {noun}'s worksheet, by name or number."),
            ("encoding", {"metavar": "NAME"}, f"The {noun}'s encoding, such as cp1250."),
            ("separator", {"metavar": "CHAR"}, f"The {noun}'s separator, or tab, or none."),
            (f"header/{start}no-header", {"default": None}, f"Whether the {noun} has a header row."),
            ("header-line", {"type": int, "metavar": "N"}, f"The line of the {noun}'s header row.{prefix_note}"),
        ]
        for declaration, keywords, description in flags:
            yield build_option("Files", start + declaration, help=description, hidden=bool(prefix), **keywords)
        if prefix in ("", REFERENCE_PREFIX):  # A reviewer's filter hides rows whose decisions still apply.
            description = f"Whether to read the {noun}'s hidden worksheet rows and columns."
            yield build_option("Files", f"{start}hidden", metavar="include|skip", help=description, hidden=bool(prefix))

    examples = ", ".join(format_flag(Parameter(f"{prefix}sheet")) for prefix in prefixes)
    prefix_note = f" For the other files, these five take a prefix: {examples}." if prefixes else ""
    return combine_options(*(option for prefix in ("", *prefixes) for option in list_options(prefix)))
