"""The script for spark-submit. It reads directories of CSV or Parquet files, and writes a Parquet directory."""

import sys
from typing import Any

import click

import matcher.spark
from matcher.cli import options as cli_options
from matcher.cli import run_command
from matcher.cli.inputs import build_source_names
from matcher.options import DEDUPE_THRESHOLD, LINK_THRESHOLD
from matcher.runtime.resources import import_optional

_THRESHOLD_HELP = "The minimum score of a match."
_LOCAL_FLAGS = [
    "amount",
    "changes",
    "decimal",
    "fill",
    "golden",
    "groups",
    "parents",
    "report",
    "review",
    "summary",
    "synonyms",
    "totals",
]


def _reject_local_flag(_context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise click.UsageError(f"--{option.name} is not available on Spark; use the local engine.")


_common_options = cli_options.combine_options(
    click.option("-o", "--output", metavar="DIRECTORY", required=True, help="A new directory for the Parquet files."),
    cli_options.name_option,
    cli_options.id_option,
    cli_options.comparison_options,
    cli_options.decisions_option,
    click.option("--partitions", type=int, metavar="N", help="Tasks per stage. The default depends on the row count."),
    click.option("--encoding", metavar="NAME", default="UTF-8", help="The CSV files' encoding. [UTF-8]"),
    click.option("--separator", metavar="CHAR", default=",", help="The CSV files' separator, or tab. [,]"),
    cli_options.settings_options,
    *(
        click.option(
            f"--{flag}", is_flag=False, flag_value="", hidden=True, expose_value=False, callback=_reject_local_flag
        )
        for flag in _LOCAL_FLAGS
    ),
)


@click.group(context_settings=cli_options.CONTEXT_SETTINGS)
def commands() -> None:
    """Find the same company in directories of CSV or Parquet files, on Spark."""


@commands.command()
def script() -> None:
    """Print the path to pass to spark-submit."""
    click.echo(__file__)


@commands.command()
@click.argument("directory", nargs=-1, required=True)
@cli_options.rename_option
@cli_options.distinct_option
@cli_options.build_threshold_option(DEDUPE_THRESHOLD, _THRESHOLD_HELP)
@click.option("--previous", metavar="DIRECTORY", help="Keep the cluster ids and canonical names of this result.")
@cli_options.incremental_options
@cli_options.keep_option
@_common_options
def dedupe(directory: tuple[str, ...], **options: Any) -> None:
    """Assign every row in DIRECTORY to its company's cluster. Each of several directories is a source."""
    _run_job("dedupe", list(directory), ("rename", "distinct", "append", "max_change", "keep"), options)


@commands.command()
@click.argument("queries")
@click.argument("reference")
@cli_options.build_threshold_option(LINK_THRESHOLD, _THRESHOLD_HELP)
@cli_options.link_options
@_common_options
def link(queries: str, reference: str, **options: Any) -> None:
    """Find each row of the directory QUERIES in the directory REFERENCE."""
    _run_job("link", [queries, reference], ("ref_name", "ref_id", "top", "one_to_one"), options)


def _run_job(
    function_name: str, directories: list[str], extra_keywords: tuple[str, ...], options: cli_options.Options
) -> None:
    keywords = cli_options.parse_settings(options) | cli_options.parse_comparison(options)
    keywords |= {key: options[key] for key in ("name", "id", "threshold", "partitions", *extra_keywords)}
    session = import_optional("pyspark.sql", "spark").SparkSession.builder.appName("matcher").getOrCreate()
    from matcher.spark.io import read_directory, validate_output_directory

    validate_output_directory(session, options["output"])
    frames = [read_directory(session, path, options["encoding"], options["separator"]) for path in directories]
    if options.get("previous") is not None:
        keywords["previous"] = read_directory(session, options["previous"], options["encoding"], options["separator"])
    arguments: list[Any] = frames
    if function_name == "dedupe" and (len(frames) > 1 or options["distinct"]):
        arguments = [dict(zip(build_source_names(directories), frames, strict=True))]
    result = getattr(matcher.spark, function_name)(*arguments, decisions=options["decisions"] or None, **keywords)
    result.write.parquet(options["output"])


if __name__ == "__main__":
    sys.exit(run_command(sys.argv[1:], commands))
