"""The options of a job on Spark: those of the local job, without the local ones, and `partitions`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from matcher.errors import MatcherError, Parameter, validate_positive_int
from matcher.options import DedupeOptions, LinkOptions
from matcher.settings import Options, option


@dataclass(frozen=True, eq=False)
class SparkOptions(Options):
    partitions: int | None = option(
        None, "Tasks per stage, which never changes a result. The default depends on the row count.", "Run", "N"
    )

    def _list_checks(self) -> list[Callable[[], object]]:
        if refused := [name for name, spec in self.get_specs().items() if spec.is_local and self._is_set(name)]:
            return [partial(_reject_option, name) for name in refused]
        return [
            *super()._list_checks(),
            self._validate_threads,
            lambda: validate_positive_int("partitions", self.partitions),
        ]

    def _validate_threads(self) -> None:
        if self._is_set("threads"):
            raise MatcherError(Parameter("threads"), " has no meaning on Spark, which uses the executors' cores.")

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return not (value is None or value is False or (isinstance(value, list | tuple) and not value))


def _reject_option(name: str) -> None:
    raise MatcherError(Parameter(name), " is not available on Spark; use the local engine.")


@dataclass(frozen=True, eq=False)
class SparkDedupeOptions(SparkOptions, DedupeOptions):
    """The options of `matcher.spark.dedupe`."""


@dataclass(frozen=True, eq=False)
class SparkLinkOptions(SparkOptions, LinkOptions):
    """The options of `matcher.spark.link`."""
