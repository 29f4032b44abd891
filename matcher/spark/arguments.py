"""Validate the arguments that are specific to Spark."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame

from matcher.errors import MatcherError, Parameter, validate_positive_int
from matcher.options import Settings
from matcher.spark.execution import Job

LOCAL_KEYWORDS = ("append", "groups", "parents", "amount", "decimal", "fill")


def create_job(frames: list[Any], partitions: int | None, settings: Settings) -> Job:
    """Validate the arguments, and create a job in the session of `frames`."""
    for frame in frames:
        if not isinstance(frame, DataFrame):
            raise MatcherError(f"Expected a Spark DataFrame, not a {type(frame).__module__}.{type(frame).__name__}.")
    validate_positive_int("partitions", partitions)
    if settings.threads is not None:
        raise MatcherError(Parameter("threads"), " has no meaning on Spark, which uses the executors' cores.")
    return Job(frames[0].sparkSession, partitions)


def remove_local_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keywords` without LOCAL_KEYWORDS. Raises MatcherError if one of those is switched on."""
    for keyword in LOCAL_KEYWORDS:
        value = keywords.get(keyword)
        if not (value is None or value is False or (isinstance(value, list | tuple) and not value)):
            raise MatcherError(Parameter(keyword), " is not available on Spark; use the local engine.")
    return {keyword: value for keyword, value in keywords.items() if keyword not in LOCAL_KEYWORDS}
