"""The options of a run, built and validated in one place for every engine."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from matcher.errors import validate_keywords
from matcher.options import Comparison, Settings, build_settings
from matcher.scoring.adapted_model import AdaptedModel, ModelLike, resolve_model
from matcher.scoring.model import PairModel, load_builtin_model

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SETTINGS_KEYWORDS = tuple(field.name for field in dataclasses.fields(Settings))
OPTION_KEYWORDS = ("compare", "level", "within", "model", *SETTINGS_KEYWORDS)


@dataclasses.dataclass(frozen=True)
class MatchOptions:
    """Everything but the tables that determines the scores of a run."""

    settings: Settings
    comparison: Comparison
    model: AdaptedModel | PairModel | None = None

    @property
    def is_site_level(self) -> bool:
        return self.comparison.is_site_level

    def get_model(self) -> PairModel:
        """Return `model`, or the built-in model if it is None."""
        if isinstance(self.model, AdaptedModel):
            return self.model.apply_to(load_builtin_model())
        return load_builtin_model() if self.model is None else self.model

    def describe(self, **call_options: Any) -> dict[str, Any]:
        """Return `call_options` and these options as JSON-serializable values."""
        options = dict(call_options)
        for keyword, columns in (("compare", self.comparison.compare), ("within", self.comparison.within)):
            options[keyword] = [
                str(column) if type_name is None else f"{column}:{type_name}" for column, type_name in columns
            ]
        options |= {"level": self.comparison.level, **dataclasses.asdict(self.settings)}
        return {keyword: _to_json_value(value) for keyword, value in options.items() if keyword != "progress"}


def build_options(
    settings: Mapping[str, Any],
    *,
    compare: Any = (),
    level: str = "company",
    within: Any = None,
    model: ModelLike | None = None,
) -> MatchOptions:
    """Validate the keywords of a public function. `settings` has fields of `Settings`."""
    if level == "site":
        settings = {**settings, "keep_sites": True}
    return MatchOptions(build_settings(settings), Comparison(compare, level, within), resolve_model(model))


def check_keywords(*extra_keywords: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Make a function raise MatcherError, with a suggestion, for a keyword that it does not take.

    Args:
        extra_keywords: The keywords that the function accepts through `**kwargs`.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        valid_keywords = frozenset(extra_keywords) | {
            name
            for name, parameter in inspect.signature(function).parameters.items()
            if name != "self" and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }

        @functools.wraps(function)
        def call_checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            validate_keywords(keywords, valid_keywords)
            return function(*arguments, **keywords)

        return call_checked

    return decorate


def _to_json_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | list):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else str(value)
