"""The commands. Each reads its files, calls the Python API, and writes the result."""

import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import matcher
from matcher.cli import options as shared
from matcher.cli.messages import REFERENCE_PREFIX, format_dedupe_summary, format_link_summary, render_message
from matcher.cli.options import Options, parse_comparison, parse_settings
from matcher.errors import validate_positive_int
from matcher.io.tables.formatting import format_count
from matcher.options import DEDUPE_THRESHOLD, LINK_THRESHOLD, MAX_TOP_K, PAIRS_THRESHOLD

if TYPE_CHECKING:
    from matcher.api.links import Links
    from matcher.cli.command_io import CommandIO

_THRESHOLD_HELP = "The minimum score of a match. A higher value increases precision and reduces recall."


def _start_command(options: Options, *, is_output_text: bool = False) -> "CommandIO":
    start_time = time.perf_counter()
    from matcher.cli.command_io import CommandIO
    from matcher.cli.start_up import configure_kernel_start_up

    configure_kernel_start_up()
    return CommandIO(options, start_time, is_output_text=is_output_text)


def _write_review(command_io: "CommandIO", scored: "matcher.Matches | Links") -> dict[str, Any]:
    """Write the review file if it was requested, and return its counts for the summary."""
    if command_io.options["review"] is None:
        return {}
    threshold = command_io.options["threshold"]
    limit = command_io.options["review_limit"]
    command_io.write_output("review", lambda: scored.review(threshold, limit=limit))
    uncertain_count = scored.count_doubtful(threshold)
    return {"review": {"doubtful": uncertain_count, "written": min(uncertain_count, limit)}}


@click.group(context_settings=shared.CONTEXT_SETTINGS)
@click.version_option(matcher.__version__, prog_name="matcher", message="%(prog)s %(version)s")
def commands() -> None:
    """Find the same company in messy lists.

    A FILE is CSV, TSV, a workbook, Parquet or a list with one name per line; - is standard input.
    """


@commands.command()
@click.argument("file", nargs=-1, required=True)
@shared.output_option
@shared.name_option
@shared.id_option
@shared.rename_option
@shared.distinct_option
@shared.build_threshold_option(DEDUPE_THRESHOLD, _THRESHOLD_HELP)
@shared.comparison_options
@shared.group_options
@shared.amount_options
@shared.review_options
@shared.build_file_option("--previous", "Keep the cluster ids and canonical names of this previous result.")
@shared.incremental_options
@shared.build_file_option("--changes", "Write what is new, merged, split and gone since --previous.")
@shared.build_file_option("--golden", "Write one surviving input row for each company.")
@shared.keep_option
@shared.fill_option
@shared.build_file_option("--report", "Write one HTML page, on which uncertain pairs can be reviewed.")
@shared.summary_option
@shared.synonyms_option
@shared.build_reader_options()
@shared.decisions_reader_options
@shared.previous_reader_options
@shared.parents_reader_options
@shared.exact_option
@shared.settings_options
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
    keywords = parse_settings(options) | parse_comparison(options)
    keywords |= {
        parameter: options[parameter] for parameter in ("append", "max_change", "distinct", "amount", "decimal", "fill")
    }
    keywords |= {parameter: options[parameter] for parameter in ("id", "keep", "groups")}
    threshold = options["threshold"]
    command_io = _start_command(options)
    from matcher.cli.inputs import read_inputs

    inputs = read_inputs(command_io)
    command_io.validate_result_size(inputs.frame)
    matches = matcher.Matches(
        inputs,
        decisions=command_io.read_decisions(),
        previous=command_io.read_previous(),
        parents=command_io.read_parents(),
        **keywords,
    )
    command_io.write_output("output", lambda: matches.dedupe(threshold))
    command_io.write_output("golden", lambda: matches.golden(threshold))
    command_io.write_output("totals", lambda: matches.totals(threshold))
    command_io.write_output("changes", lambda: matches.changes(threshold))
    command_io.write_output("synonyms", matches.synonyms)
    title = ", ".join(Path(path).name for path in options["file"])
    command_io.write_output("report", lambda: matches.report(threshold, title=title, format_note=render_message))
    review_counts = _write_review(command_io, matches)
    summary = matches.summary(threshold) | review_counts
    command_io.write_summary(summary)
    command_io.finish_command(format_dedupe_summary(summary), summary["notes"])


@commands.command()
@click.argument("file", nargs=-1, required=True)
@shared.output_option
@shared.name_option
@shared.id_option
@shared.rename_option
@shared.build_threshold_option(PAIRS_THRESHOLD, "The minimum score to list.")
@shared.comparison_options
@shared.synonyms_option
@shared.build_reader_options()
@shared.exact_option
@shared.settings_options
def pairs(**options: Any) -> None:
    """List the candidate duplicate pairs of FILE, highest score first."""
    keywords = parse_settings(options) | parse_comparison(options)
    command_io = _start_command(options)
    from matcher.cli.inputs import read_inputs

    matches = matcher.Matches(read_inputs(command_io), id=options["id"], **keywords)
    result = matches.pairs(options["threshold"])
    command_io.write_output("output", lambda: result)
    command_io.write_output("synonyms", matches.synonyms)
    summary_line = f"{format_count(len(matches.frame), 'row')}, {format_count(len(result), 'pair')}."
    command_io.finish_command([summary_line], matches.notes)


@commands.command()
@click.argument("file", metavar="QUERIES")
@click.argument("reference")
@shared.output_option
@shared.name_option
@shared.id_option
@shared.build_threshold_option(LINK_THRESHOLD, _THRESHOLD_HELP)
@shared.link_options
@shared.comparison_options
@shared.group_options
@shared.review_options
@shared.build_file_option("--report", "Write one HTML page, on which uncertain queries can be reviewed.")
@shared.summary_option
@shared.build_reader_options()
@shared.build_reader_options(REFERENCE_PREFIX, "reference")
@shared.decisions_reader_options
@shared.parents_reader_options
@shared.exact_option
@shared.settings_options
def link(**options: Any) -> None:
    """Find each row of QUERIES in REFERENCE, which is a file or the directory of a saved index.

    If a column has a different name in each file, write QUERY_COLUMN=REFERENCE_COLUMN in --compare and --within.
    """
    keywords = parse_settings(options) | parse_comparison(options)
    validate_positive_int("top", options["top"], MAX_TOP_K)
    command_io = _start_command(options)
    from matcher.cli.inputs import open_reference
    from matcher.io.tables.column_lookup import find_id_column

    queries, name_column = command_io.read_names()
    id_column = find_id_column(queries, options["id"])
    reference = open_reference(command_io, keywords, queries=(queries, name_column))
    links = reference.score(
        queries,
        name_column,
        id=id_column,
        one_to_one=options["one_to_one"],
        decisions=command_io.read_decisions(),
        groups=options["groups"],
        parents=command_io.read_parents(),
    )
    command_io.write_output("output", lambda: links.link(options["threshold"], top=options["top"]))
    title = f"{Path(options['file']).name} in {Path(options['reference']).name}"
    command_io.write_output(
        "report", lambda: links.report(options["threshold"], title=title, format_note=render_message)
    )
    review_counts = _write_review(command_io, links)
    summary = links.summary(options["threshold"]) | review_counts
    summary["options"]["top"] = options["top"]
    command_io.write_summary(summary)
    command_io.finish_command(format_link_summary(summary), summary["notes"])


@commands.command()
@click.argument("reference")
@click.option("-o", "--output", "directory", metavar="DIRECTORY", required=True, help="The index to write or replace.")
@shared.reference_options
def index(directory: str, **options: Any) -> None:
    """Prepare REFERENCE once, for link and serve."""
    keywords = parse_settings(options) | parse_comparison(options)
    command_io = _start_command(options)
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
@shared.build_threshold_option(LINK_THRESHOLD, _THRESHOLD_HELP)
@shared.reference_options
def serve(host: str, port: int, token: str | None, **options: Any) -> None:
    """Answer OpenRefine's reconciliation queries from REFERENCE, a file or the directory of a saved index."""
    keywords = parse_settings(options) | parse_comparison(options) | {"progress": False}
    command_io = _start_command(options)
    from matcher.runtime.resources import import_optional

    for module_name in ("starlette", "uvicorn"):
        import_optional(module_name, "serve")
    from matcher.cli.inputs import open_reference
    from matcher.cli.service.app import format_url, open_socket, run_server
    from matcher.cli.service.reconciler import Reconciler

    with open_socket(host, port, token) as listener:
        reference = open_reference(command_io, keywords)
        reconciler = Reconciler(reference.fitted, options["threshold"])
        url = format_url(listener) + ("<token>/" if token else "")
        row_count = format_count(len(reference.frame), "row")
        command_io.print_lines([*command_io.notes, f"Serving {row_count} at {url} until Ctrl+C."])
        with contextlib.suppress(KeyboardInterrupt):  # the normal way to stop a service
            run_server(reconciler, listener, Path(options["reference"]).absolute().name, token)


@commands.command()
@click.argument("file", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="The JSON file to write. Without it, the model goes to stdout.")
@click.option("--decisions", metavar="FILE", multiple=True, help="Learn from a completed review file; repeatable.")
@shared.build_column_option("--truth", "Learn from a column that identifies the company, where it is filled.")
@shared.name_option
@shared.id_option
@shared.rename_option
@shared.column_options
@shared.build_reader_options()
@shared.decisions_reader_options
@shared.settings_options
def train(**options: Any) -> None:
    """Adapt the model to your labels for the rows of FILE. Other commands read the result with --model."""
    if not options["decisions"] and options["truth"] is None:
        raise click.UsageError("Training needs labels: pass --decisions or --truth.")
    keywords = parse_settings(options) | parse_comparison(options)
    command_io = _start_command(options, is_output_text=True)
    from matcher.cli.inputs import read_inputs

    inputs = read_inputs(command_io)
    decisions = command_io.read_decisions()
    model = matcher.train(inputs, id=options["id"], decisions=decisions, truth=options["truth"], **keywords)
    command_io.write_output("output", model.to_json)
    command_io.finish_command(repr(model).splitlines(), inputs.notes)


@commands.command()
@click.argument("first", required=False)
@click.argument("second", required=False)
@shared.build_file_option("--among", "The list that the names are from. It determines token weights and synonyms.")
@shared.name_option
@shared.id_option
@click.option(
    "--rows", nargs=2, metavar="A B", help="Explain the rows of --among with these ids, in place of two names."
)
@shared.comparison_options
@shared.build_threshold_option(DEDUPE_THRESHOLD, _THRESHOLD_HELP)
@shared.build_reader_options(noun="list")
@shared.settings_options
def explain(first: str | None, second: str | None, **options: Any) -> None:
    """Show why the names FIRST and SECOND, or two --rows, match or do not."""
    if options["rows"] is None and second is None:
        raise click.UsageError("Give two names, or the ids of two rows with --rows.")
    keywords = parse_settings(options) | parse_comparison(options) | {"id": options["id"], "rows": options["rows"]}
    if options["among"] is not None:
        keywords["among"], keywords["name"] = _start_command(options).read_names("among")
    click.echo(matcher.explain(first, second, threshold=options["threshold"], **keywords))


@commands.command()
@click.argument("file", metavar="RESULT")
@click.option("--truth", metavar="COLUMN", required=True, help="The column that contains the ground truth.")
@shared.build_column_option(
    "--found", "The column to evaluate, if it is neither cluster_id nor an inferred ref_ column."
)
@shared.name_option
@shared.build_reader_options()
def evaluate(**options: Any) -> None:
    """Measure a RESULT against the ground truth: precision, recall and the largest errors."""
    result = _start_command(options).read_input("file", [options["truth"]])
    click.echo(matcher.evaluate(result, truth=options["truth"], found=options["found"], name=options["name"]))


@commands.command()
@click.argument("file")
@shared.output_option
@shared.name_option
@shared.build_reader_options()
@shared.exact_option
@shared.settings_options
def normalize(**options: Any) -> None:
    """Show each name of FILE as its normalized tokens and its legal form."""
    keywords = parse_settings(options)
    command_io = _start_command(options)
    frame, name_column = command_io.read_names()
    command_io.validate_result_size(frame[[name_column]])
    command_io.write_output("output", lambda: matcher.normalize(frame, name_column, **keywords).drop(columns="tokens"))
    command_io.finish_command([f"{format_count(len(frame), 'row')}."])


@commands.command("suggest-rules")
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", help="The TOML file to write. Without it, the rules go to stdout.")
@shared.name_option
@shared.build_reader_options()
@shared.settings_options
def suggest_rules(**options: Any) -> None:
    """Suggest a --rules file from the tokens of FILE."""
    keywords = parse_settings(options)
    command_io = _start_command(options, is_output_text=True)
    frame, name_column = command_io.read_names()
    rules = matcher.terms.suggest_rules(frame, name=name_column, **keywords)
    command_io.write_output("output", rules.to_toml)
    sure_count = int(rules.table["sure"].sum())
    counts = f"{format_count(sure_count, 'rule')}, and {len(rules) - sure_count:,} more commented out"
    command_io.finish_command([f"{format_count(len(frame), 'row')}: {counts}."])
