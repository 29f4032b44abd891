"""The commands. Each reads its files, calls the Python API, and writes the result."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import matcher
from matcher.cli.app.command import app
from matcher.cli.messages import (
    DECISIONS_PREFIX,
    PARENTS_PREFIX,
    PREVIOUS_PREFIX,
    REFERENCE_PREFIX,
    format_dedupe_summary,
    format_link_summary,
    render_message,
)
from matcher.cli.options import (
    CONTEXT_SETTINGS,
    OUTPUT_FILES,
    CommandGroup,
    Options,
    build_job_options,
    build_output_options,
    build_reader_options,
    parse_keywords,
)
from matcher.errors import validate_threshold
from matcher.io.tables.formatting import format_count
from matcher.options import (
    DEDUPE_THRESHOLD,
    LINK_THRESHOLD,
    DedupeOptions,
    ExplainOptions,
    FitOptions,
    LinkOptions,
    NormalizeOptions,
    PairsOptions,
    QueryOptions,
    ReferenceOptions,
    SuggestOptions,
    TrainOptions,
)

if TYPE_CHECKING:
    from matcher.api.links import Links
    from matcher.cli.command_io import CommandIO


def start_command(options: Options, *, is_output_text: bool = False) -> "CommandIO":
    start_time = time.perf_counter()
    from matcher.cli.command_io import CommandIO
    from matcher.cli.start_up import start_background_compilation
    from matcher.runtime.jit import set_first_compile_hook

    set_first_compile_hook(start_background_compilation)
    return CommandIO(options, start_time, is_output_text=is_output_text)


def score_dedupe(command_io: "CommandIO") -> "matcher.Matches":
    """Read the files of the current `dedupe` command, and score them."""
    from matcher.cli.inputs import read_inputs

    inputs = read_inputs(command_io)
    command_io.validate_result_size(inputs.frame)
    keywords = parse_keywords(DedupeOptions, command_io.options, decisions=command_io.read_decisions())
    keywords |= {"previous": command_io.read_previous(), "parents": command_io.read_parents()}
    return matcher.Matches(inputs, **keywords)


def score_link(command_io: "CommandIO") -> "Links":
    """Read the files of the current `link` command, and score the queries."""
    from matcher.cli.inputs import open_reference
    from matcher.io.tables.column_lookup import find_id_column

    options = command_io.options
    queries, name_column = command_io.read_names()
    find_id_column(queries, options["id"])  # fails before the reference is fitted
    reference = open_reference(command_io, parse_keywords(FitOptions, options), queries=(queries, name_column))
    keywords = parse_keywords(QueryOptions, options, name=name_column)
    keywords |= {"decisions": command_io.read_decisions(), "parents": command_io.read_parents()}
    return reference.score(queries, **keywords)


def _finish_scored_command(
    command_io: "CommandIO",
    scored: "matcher.Matches | Links",
    title: str,
    format_summary: Callable[[dict[str, Any]], Iterable[str]],
) -> None:
    """Write the outputs that `dedupe` and `link` share, and print the summary."""
    command_io.write_output("report", lambda: scored.report(title=title, format_note=render_message))
    limit = command_io.options["review_limit"]
    command_io.write_output("review", lambda: scored.review(limit=limit))
    summary = scored.summary()
    if command_io.options["review"] is not None:
        uncertain_count = scored.count_doubtful()
        summary["review"] = {"doubtful": uncertain_count, "written": min(uncertain_count, limit)}
    command_io.write_summary(summary)
    command_io.finish_command(format_summary(summary), summary["notes"])


@click.group(cls=CommandGroup, context_settings=CONTEXT_SETTINGS)
@click.version_option(matcher.__version__, prog_name="matcher", message="%(prog)s %(version)s")
def commands() -> None:
    """Find the same company in messy lists.

    A FILE is CSV, TSV, JSON, a workbook, Parquet or a list with one name per line; - is standard input.
    """


commands.add_command(app)


@commands.command()
@click.argument("file", nargs=-1, required=True)
@build_job_options(DedupeOptions)
@build_output_options(*OUTPUT_FILES)
@build_reader_options(DECISIONS_PREFIX, PREVIOUS_PREFIX, PARENTS_PREFIX)
def dedupe(**options: Any) -> None:
    """Assign every row of each FILE to its company's cluster.

    With several files, columns are aligned by name, and the column `source` names each row's file.
    """
    if options["changes"] is not None and options["previous"] is None:
        raise click.UsageError("--changes requires the previous result: pass it with --previous.")
    if options["totals"] is not None and options["amount"] is None:
        raise click.UsageError("--totals requires a column of amounts: select it with --amount.")
    if options["fill"] and options["golden"] is None:
        raise click.UsageError("--fill changes only the golden list: write it with --golden.")
    if options["keep"] is not None and options["golden"] is None and options["id"] is None:
        raise click.UsageError("--keep selects each cluster's surviving row, which only --golden and --id show.")
    parse_keywords(DedupeOptions, options)
    command_io = start_command(options)
    matches = score_dedupe(command_io)
    command_io.write_output("output", matches.dedupe)
    command_io.write_output("golden", matches.golden)
    command_io.write_output("totals", matches.totals)
    command_io.write_output("changes", matches.changes)
    command_io.write_output("synonyms", matches.synonyms)
    title = ", ".join(Path(path).name for path in options["file"])
    _finish_scored_command(command_io, matches, title, format_dedupe_summary)


@commands.command()
@click.argument("file", nargs=-1, required=True)
@build_job_options(PairsOptions)
@build_output_options("synonyms")
@build_reader_options()
def pairs(**options: Any) -> None:
    """List the candidate duplicate pairs of FILE, highest score first."""
    keywords = parse_keywords(PairsOptions, options, threshold=DEDUPE_THRESHOLD)
    command_io = start_command(options)
    from matcher.cli.inputs import read_inputs

    matches = matcher.Matches(read_inputs(command_io), **keywords)
    result = matches.pairs(options["threshold"])
    command_io.write_output("output", lambda: result)
    command_io.write_output("synonyms", matches.synonyms)
    summary_line = f"{format_count(len(matches.frame), 'row')}, {format_count(len(result), 'pair')}."
    command_io.finish_command([summary_line], matches.notes)


@commands.command()
@click.argument("file", metavar="QUERIES")
@click.argument("reference")
@build_job_options(LinkOptions)
@build_output_options("report", "review", "summary")
@build_reader_options(REFERENCE_PREFIX, DECISIONS_PREFIX, PARENTS_PREFIX)
def link(**options: Any) -> None:
    """Find each row of QUERIES in REFERENCE, which is a file or the directory of a saved index."""
    parse_keywords(LinkOptions, options)
    command_io = start_command(options)
    links = score_link(command_io)
    command_io.write_output("output", links.link)
    title = f"{Path(options['file']).name} in {Path(options['reference']).name}"
    _finish_scored_command(command_io, links, title, format_link_summary)


@commands.command()
@click.argument("reference")
@click.option("-o", "--output", "directory", metavar="DIRECTORY", required=True, help="The index to write or replace.")
@build_job_options(ReferenceOptions)
@build_reader_options(noun="reference")
def index(directory: str, **options: Any) -> None:
    """Prepare REFERENCE once, for link and serve."""
    keywords = parse_keywords(FitOptions, options)
    command_io = start_command(options)
    from matcher.api.storage.index_directory import validate_index_output
    from matcher.cli.inputs import open_reference

    validate_index_output(Path(directory).expanduser())
    reference = open_reference(command_io, keywords)
    reference.save(directory)
    command_io.finish_command([f"Saved {format_count(len(reference.frame), 'row')} in {directory}."])


@commands.command()
@click.argument("reference")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 selects a free port. [8000]")
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs --token. [127.0.0.1]")
@click.option("--token", envvar="MATCHER_TOKEN", show_envvar=True, help="A secret that every request must contain.")
@click.option(
    "--threshold", default=LINK_THRESHOLD, metavar="SCORE", help=f"The minimum score of a match. [{LINK_THRESHOLD}]"
)
@build_job_options(ReferenceOptions)
@build_reader_options(noun="reference")
def serve(host: str, port: int, token: str | None, **options: Any) -> None:
    """Answer OpenRefine's reconciliation queries from REFERENCE, a file or the directory of a saved index."""
    validate_threshold(options["threshold"])
    keywords = parse_keywords(FitOptions, options) | {"progress": False}
    command_io = start_command(options)
    from matcher.runtime.resources import import_optional

    for module_name in ("starlette", "uvicorn"):
        import_optional(module_name, "serve")
    from matcher.cli.http_server import format_url, open_socket, run_server
    from matcher.cli.inputs import open_reference
    from matcher.cli.service.app import build_app
    from matcher.cli.service.reconciler import Reconciler

    with open_socket(host, port, token) as listener:
        reference = open_reference(command_io, keywords)
        reconciler = Reconciler(reference.fitted, options["threshold"])
        url = format_url(listener) + ("<token>/" if token else "")
        row_count = format_count(len(reference.frame), "row")
        command_io.print_lines([*command_io.notes, f"Serving {row_count} at {url} until Ctrl+C."])
        run_server(build_app(reconciler, Path(options["reference"]).absolute().name, token), listener)


@commands.command()
@click.argument("file", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="The JSON file to write. Without it, the model goes to stdout.")
@build_job_options(TrainOptions)
@build_reader_options(DECISIONS_PREFIX)
def train(**options: Any) -> None:
    """Adapt the model to your labels for the rows of FILE. Other commands read the result with --model."""
    if not options["decisions"] and options["truth"] is None:
        raise click.UsageError("Training needs labels: pass --decisions or --truth.")
    keywords = parse_keywords(TrainOptions, options)
    command_io = start_command(options, is_output_text=True)
    from matcher.cli.inputs import read_inputs

    inputs = read_inputs(command_io)
    keywords["decisions"] = command_io.read_decisions()
    model = matcher.train(inputs, **keywords)
    command_io.write_output("output", model.to_json)
    command_io.finish_command(repr(model).splitlines(), inputs.notes)


@commands.command()
@click.argument("first", required=False)
@click.argument("second", required=False)
@click.option("--among", metavar="FILE", help="The list that the names are from. It determines weights and synonyms.")
@click.option(
    "--rows", nargs=2, metavar="A B", help="Explain the rows of --among with these ids, in place of two names."
)
@build_job_options(ExplainOptions)
@build_reader_options(noun="list")
def explain(first: str | None, second: str | None, **options: Any) -> None:
    """Show why the names FIRST and SECOND, or two --rows, match or do not."""
    if options["rows"] is None and second is None:
        raise click.UsageError("Give two names, or the ids of two rows with --rows.")
    keywords = parse_keywords(ExplainOptions, options) | {"rows": options["rows"]}
    if options["among"] is not None:
        keywords["among"], keywords["name"] = start_command(options).read_names("among")
    click.echo(matcher.explain(first, second, **keywords))


@commands.command()
@click.argument("file", metavar="RESULT")
@click.option("--truth", metavar="COLUMN", required=True, help="The column that contains the ground truth.")
@click.option("--found", metavar="COLUMN", help="The column to evaluate, if not cluster_id or an inferred ref_ column.")
@click.option("--name", metavar="COLUMN", help="The column of company names, if it cannot be inferred.")
@build_reader_options()
def evaluate(**options: Any) -> None:
    """Measure a RESULT against the ground truth: precision, recall and the largest errors."""
    result = start_command(options).read_source(options["file"], [options["truth"]]).frame
    click.echo(matcher.evaluate(result, truth=options["truth"], found=options["found"], name=options["name"]))


@commands.command()
@click.argument("file")
@build_job_options(NormalizeOptions)
@build_output_options()
@build_reader_options()
def normalize(**options: Any) -> None:
    """Show each name of FILE as its normalized tokens and its legal form."""
    keywords = parse_keywords(NormalizeOptions, options)
    command_io = start_command(options)
    frame, keywords["name"] = command_io.read_names()
    command_io.validate_result_size(frame[[keywords["name"]]])
    from matcher.api.normalization import build_normalized_table

    command_io.write_output("output", lambda: build_normalized_table(frame, NormalizeOptions(**keywords)))
    command_io.finish_command([f"{format_count(len(frame), 'row')}."])


@commands.command("suggest-rules")
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", help="The TOML file to write. Without it, the rules go to stdout.")
@build_job_options(SuggestOptions)
@build_reader_options()
def suggest_rules(**options: Any) -> None:
    """Suggest a --rules file from the tokens of FILE."""
    keywords = parse_keywords(SuggestOptions, options)
    command_io = start_command(options, is_output_text=True)
    frame, keywords["name"] = command_io.read_names()
    rules = matcher.terms.suggest_rules(frame, **keywords)
    command_io.write_output("output", rules.to_toml)
    sure_count = int(rules.table["sure"].sum())
    counts = f"{format_count(sure_count, 'rule')}, and {len(rules) - sure_count:,} more commented out"
    command_io.finish_command([f"{format_count(len(frame), 'row')}: {counts}."])
