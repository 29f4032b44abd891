"""Options that several commands share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import click

from matcher.cli.messages import DECISIONS_PREFIX, PARENTS_PREFIX, PREVIOUS_PREFIX
from matcher.errors import validate_threshold
from matcher.options import (
    FIELD_TYPE_NAMES,
    IDF_SCHEMES,
    LEVELS,
    MAX_CHANGE,
    MAX_REVIEW_PAIRS,
    SYNONYM_MEASURES,
    TF_SCHEMES,
    Comparison,
    Settings,
)

Decorator = Callable[[Any], Any]
Options = dict[str, Any]

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
READER_PARAMETERS = ("sheet", "encoding", "separator", "header", "header_line", "hidden")


def combine_options(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def build_file_option(flag: str, help_text: str) -> Decorator:
    return click.option(flag, metavar="FILE", help=help_text)


def build_column_option(flag: str, help_text: str) -> Decorator:
    return click.option(flag, metavar="COLUMN", help=help_text)


def build_threshold_option(default: float, help_text: str) -> Decorator:
    return click.option(
        "--threshold",
        default=default,
        show_default=True,
        callback=lambda _context, _option, value: validate_threshold(value),
        help=help_text,
    )


def build_reader_options(prefix: str = "", noun: str = "input", *, has_hidden_option: bool = True) -> Decorator:
    """Return the options for READER_PARAMETERS, which override detection. `noun` names the file in the help text."""
    start = f"--{prefix}".replace("_", "-")
    hidden_help = f"Whether to read the {noun}'s hidden worksheet rows and columns."
    hidden_option = click.option(f"{start}hidden", metavar="include|skip", help=hidden_help)
    return combine_options(
        click.option(f"{start}sheet", metavar="NAME", help=f"The {noun}'s worksheet, by name or number."),
        click.option(f"{start}encoding", metavar="NAME", help=f"The {noun}'s encoding, such as cp1250."),
        click.option(f"{start}separator", metavar="CHAR", help=f"The {noun}'s separator, or tab, or none."),
        click.option(f"{start}header/{start}no-header", default=None, help=f"Whether the {noun} has a header row."),
        click.option(f"{start}header-line", type=int, metavar="N", help=f"The line of the {noun}'s header row."),
        *[hidden_option] * has_hidden_option,
    )


def _build_choice_option(flag: str, choices: tuple[str, ...], default: str, help_text: str) -> Decorator:
    return click.option(flag, metavar="NAME", default=default, help=f"{help_text}: {', '.join(choices)}. [{default}]")


def _build_negated_option(parameter: str, help_text: str) -> Decorator:
    flag = f"--no-{parameter.replace('_', '-')}"
    return click.option(flag, parameter, flag_value=False, default=True, help=help_text)


def _parse_renames(values: tuple[str, ...]) -> dict[str, str]:
    new_names: dict[str, str] = {}
    for value in values:
        old_name, _, new_name = (part.strip() for part in value.rpartition("="))
        if not (old_name and new_name):
            raise click.BadParameter(f"expected OLD=NEW; got {value!r}.")
        if new_names.setdefault(old_name, new_name) != new_name:
            raise click.BadParameter(f"{old_name!r} is renamed twice.")
    return new_names


name_option = build_column_option("--name", "The column of company names, if it cannot be inferred.")
id_option = build_column_option("--id", "A column with a unique key for each row. It never affects a score.")
output_option = click.option(
    "-o", "--output", metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file. Without it, CSV goes to stdout."
)
exact_option = click.option(
    "--exact", is_flag=True, help="Do not escape CSV values that a spreadsheet would evaluate as formulas."
)
synonyms_option = build_file_option("--synonyms", "Write the abbreviations and misspellings that the run learned.")
summary_option = build_file_option("--summary", "Write the run's counts, options and version as JSON.")
decisions_option = click.option(
    "--decisions",
    metavar="FILE",
    multiple=True,
    help="Apply a completed review file, or a list of aliases; repeatable.",
)
rename_option = click.option(
    "--rename",
    metavar="OLD=NEW",
    multiple=True,
    callback=lambda _context, _option, values: _parse_renames(values),
    help="Rename a column in each input that has it; repeatable.",
)
incremental_options = combine_options(
    click.option("--append", is_flag=True, help="FILE has only new or changed rows; keep the rows of --previous too."),
    click.option(
        "--max-change",
        type=float,
        default=MAX_CHANGE,
        show_default=True,
        metavar="FRACTION",
        help="Reject the input if more of the previous rows are gone or have an unrelated name.",
    ),
)
distinct_option = click.option(
    "--distinct", metavar="SOURCE", multiple=True, help="Never merge two rows of this source; repeatable."
)
fill_option = click.option(
    "--fill", metavar="COLUMN", multiple=True, help="In --golden, fill a blank from another member; repeatable."
)
amount_options = combine_options(
    build_column_option("--amount", "A column of money or counts, to sum and to rank companies by."),
    build_file_option("--totals", "Write each company's total of --amount, largest first."),
    click.option("--decimal", metavar=".|,", help="The decimal mark of --amount and --keep, if the values fit both."),
)
keep_option = click.option(
    "--keep", metavar="COLUMN:max|min", help="Which row survives for its cluster. By default, the most complete."
)
column_options = combine_options(
    click.option(
        "--compare",
        metavar="COLUMN[:KIND]",
        multiple=True,
        help="A column to compare in addition to the name; repeatable. "
        f"KIND is inferred, or one of {', '.join(FIELD_TYPE_NAMES)}.",
    ),
    _build_choice_option("--level", LEVELS, "company", "What counts as one entity"),
    click.option("--within", metavar="COLUMN", multiple=True, help="Match only rows that are equal in this column."),
)
comparison_options = combine_options(
    column_options, build_file_option("--model", "Score with this model, which the train command wrote.")
)
link_options = combine_options(
    build_column_option("--ref-name", "The reference's column of names, if it cannot be inferred and is not --name."),
    build_column_option("--ref-id", "The reference's column of ids. Rows with the same id are one entity."),
    click.option("--top", type=int, metavar="K", help="Write a row for each of a query's K best candidates."),
    click.option("--one-to-one", is_flag=True, help="Assign each reference entity to at most one query."),
)
review_options = combine_options(
    build_file_option("--review", "Write the uncertain pairs, for a reviewer to fill in the column 'decision'."),
    click.option(
        "--review-limit",
        type=click.IntRange(1),
        metavar="N",
        default=MAX_REVIEW_PAIRS,
        help=f"The maximum number of pairs to write for review. [{MAX_REVIEW_PAIRS}]",
    ),
    decisions_option,
)
group_options = combine_options(
    click.option("--groups", is_flag=True, help="Add each row's corporate group: group_id and group_name."),
    build_file_option("--parents", "A table with the columns 'name' and 'parent'. It implies --groups."),
)
settings_options = combine_options(
    build_file_option("--rules", "A TOML file that extends, overrides or disables built-in rules."),
    _build_negated_option("shipped_rules", "Load no built-in rules."),
    _build_negated_option("priors", "Weight tokens by the input alone, without the built-in word frequencies."),
    click.option("--keep-legal-forms", is_flag=True, help="Keep legal forms among a name's tokens."),
    _build_choice_option("--tf", TF_SCHEMES, Settings.tf, "Term frequency"),
    _build_choice_option("--idf", IDF_SCHEMES, Settings.idf, "Inverse document frequency"),
    _build_choice_option("--synonym-measure", SYNONYM_MEASURES, Settings.synonym_measure, "How synonyms are learned"),
    click.option("--threads", type=int, metavar="N", help="Defaults to the cores available to the process."),
    _build_negated_option("progress", "Show no progress bars."),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors and warnings."),
)
decisions_reader_options = build_reader_options(DECISIONS_PREFIX, "decisions file", has_hidden_option=False)
previous_reader_options = build_reader_options(PREVIOUS_PREFIX, "previous result", has_hidden_option=False)
parents_reader_options = build_reader_options(PARENTS_PREFIX, "parents table", has_hidden_option=False)
reference_options = combine_options(
    name_option,
    build_column_option("--id", "The column of entity ids. Rows with the same id are one entity."),
    comparison_options,
    build_reader_options(noun="reference"),
    settings_options,
)


def parse_settings(options: Options) -> Options:
    """Return the keywords for `Settings`, validated so that an error is reported before any file is read."""
    keywords = {field.name: options[field.name] for field in dataclasses.fields(Settings) if field.name in options}
    keywords["progress"] = options["progress"] and not options["quiet"]
    Settings(**keywords)
    return keywords


def parse_comparison(options: Options) -> Options:
    """Return the validated keywords for `Comparison`, and `model` if it was given."""
    keywords = {parameter: options[parameter] for parameter in ("compare", "level", "within")}
    Comparison(**keywords)
    return keywords | ({"model": options["model"]} if options.get("model") else {})
