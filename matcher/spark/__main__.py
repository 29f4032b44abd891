"""The script for spark-submit. It reads directories of CSV or Parquet files, and writes a Parquet directory."""

import sys
from typing import Any

import click

import matcher.spark
from matcher.cli import run_command
from matcher.cli.inputs import build_source_names
from matcher.cli.options import (
    CONTEXT_SETTINGS,
    OUTPUT_FILES,
    CommandGroup,
    Options,
    build_job_options,
    combine_options,
    parse_keywords,
)
from matcher.runtime.resources import import_optional
from matcher.spark.arguments import SparkDedupeOptions, SparkLinkOptions


def _reject_local_flag(_context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise click.UsageError(f"--{option.name} is not available on Spark; use the local engine.")


_common_options = combine_options(
    click.option("-o", "--output", metavar="DIRECTORY", required=True, help="A new directory for the Parquet files."),
    click.option("--encoding", metavar="NAME", default="UTF-8", help="The CSV files' encoding. [UTF-8]"),
    click.option("--separator", metavar="CHAR", default=",", help="The CSV files' separator, or tab. [,]"),
    *(
        click.option(
            f"--{flag}", is_flag=False, flag_value="", hidden=True, expose_value=False, callback=_reject_local_flag
        )
        for flag in OUTPUT_FILES
    ),
)


@click.group(cls=CommandGroup, context_settings=CONTEXT_SETTINGS)
def commands() -> None:
    """Find the same company in directories of CSV or Parquet files, on Spark."""


@commands.command()
def script() -> None:
    """Print the path to pass to spark-submit."""
    click.echo(__file__)


@commands.command()
@click.argument("directory", nargs=-1, required=True)
@build_job_options(SparkDedupeOptions, is_spark=True)
@_common_options
def dedupe(directory: tuple[str, ...], **options: Any) -> None:
    """Assign every row in DIRECTORY to its company's cluster. Each of several directories is a source."""
    _run_job("dedupe", list(directory), parse_keywords(SparkDedupeOptions, options), options)


@commands.command()
@click.argument("queries")
@click.argument("reference")
@build_job_options(SparkLinkOptions, is_spark=True)
@_common_options
def link(queries: str, reference: str, **options: Any) -> None:
    """Find each row of the directory QUERIES in the directory REFERENCE."""
    _run_job("link", [queries, reference], parse_keywords(SparkLinkOptions, options), options)


def _run_job(function_name: str, directories: list[str], keywords: Options, options: Options) -> None:
    session = import_optional("pyspark.sql", "spark").SparkSession.builder.appName("matcher").getOrCreate()
    from matcher.spark.io import read_directory, validate_output_directory

    validate_output_directory(session, options["output"])
    frames = [read_directory(session, path, options["encoding"], options["separator"]) for path in directories]
    if options.get("previous") is not None:
        keywords["previous"] = read_directory(session, options["previous"], options["encoding"], options["separator"])
    arguments: list[Any] = frames
    if function_name == "dedupe" and (len(frames) > 1 or options["distinct"]):
        arguments = [dict(zip(build_source_names(directories), frames, strict=True))]
    result = getattr(matcher.spark, function_name)(*arguments, **keywords)
    result.write.parquet(options["output"])


if __name__ == "__main__":
    sys.exit(run_command(sys.argv[1:], commands))
