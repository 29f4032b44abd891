"""How an option is declared, and the settings that every job takes.

An option is a field of a frozen dataclass, made by `option`. Its one declaration gives the Python keyword with its type
and default, the command's flag and help, the entry in the run's summary, and Spark's refusal.
`matcher --help` imports this module, so it imports no heavy library.
"""

import functools
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from matcher.errors import validate_all, validate_choice, validate_keywords, validate_positive_int

TF_SCHEMES = ("count", "binary", "relative", "max", "log")
IDF_SCHEMES = ("none", "ratio", "one-plus-log", "log-ratio-plus-one", "smooth")
SYNONYM_MEASURES = ("jaro-winkler", "smith-waterman", "none")


class OptionSpec(NamedTuple):
    """What an option's field says about it, besides its type and default."""

    description: str  # other options are in backticks; if the default is True, it says what False does
    section: str  # the heading in `--help`
    metavar: str | None = None  # the value in `--help`; None if the option is a switch or has no flag
    choices: tuple[str, ...] = ()
    is_repeatable: bool = False
    is_local: bool = False  # Spark refuses it


def option(default: Any, *arguments: Any, is_positional: bool = False, **keywords: Any) -> Any:
    """Declare a field of an `Options` class. The other arguments are those of `OptionSpec`."""
    return field(default=default, kw_only=not is_positional, metadata={"spec": OptionSpec(*arguments, **keywords)})


@dataclass(frozen=True)
class Options:
    """The base of the options classes. Construction reports every unknown keyword or invalid value at once."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        validate_keywords(keywords, cls.get_specs())
        options = super().__new__(cls)
        vars(options)["_given_keywords"] = (*cls.__match_args__[: len(arguments)], *keywords)
        return options

    def __post_init__(self) -> None:
        validate_all(*self._list_checks())

    def _list_checks(self) -> list[Callable[[], object]]:
        return [
            functools.partial(validate_choice, name, getattr(self, name), spec.choices)
            for name, spec in self.get_specs().items()
            if spec.choices and not (getattr(self, name) is None and getattr(type(self), name) is None)
        ]

    @classmethod
    def get_specs(cls) -> dict[str, OptionSpec]:
        return {entry.name: entry.metadata["spec"] for entry in fields(cls)}

    def select_keywords(self, options_class: "type[Options]", *excluded_names: str) -> dict[str, Any]:
        """Return those of the options that the caller gave which `options_class` takes."""
        names = options_class.get_specs().keys() - excluded_names
        return {name: getattr(self, name) for name in vars(self)["_given_keywords"] if name in names}

    def describe(self) -> dict[str, Any]:
        """Return the options as JSON-serializable values. A table or a model in memory is named by its type."""
        return {name: _to_json_value(getattr(self, name)) for name in self.get_specs() if name != "progress"}


def _to_json_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (list, tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    return value.item() if getattr(value, "shape", None) == () else f"<{type(value).__name__}>"


@dataclass(frozen=True)
class Settings(Options):
    """How names are normalized and weighted. The Python functions take these fields as keywords."""

    rules: str | Path | None = option(
        None, "A TOML file that extends, overrides or disables built-in rules.", "Method", "FILE"
    )
    shipped_rules: bool = option(True, "Load no built-in rules.", "Method")
    priors: bool = option(True, "Use the input alone, without the built-in word frequencies and brands.", "Method")
    keep_legal_forms: bool = option(False, "Keep legal forms among a name's tokens.", "Method")
    keep_sites: bool = option(False, "Keep store numbers and other sites in a name. The site `level` implies it.", "")
    tf: str = option("binary", "The term frequency scheme of blocking.", "Method", "NAME", TF_SCHEMES)
    idf: str = option("smooth", "The inverse document frequency scheme of blocking.", "Method", "NAME", IDF_SCHEMES)
    synonym_measure: str = option(
        "jaro-winkler",
        "The similarity by which abbreviations and misspellings are learned. With none, no affixes are learned either.",
        "Method",
        "NAME",
        SYNONYM_MEASURES,
    )
    threads: int | None = option(
        None, "The thread count, which never changes a result. The default is all cores.", "Run", "N"
    )
    progress: bool = option(True, "Show no progress bars.", "Run")

    def _list_checks(self) -> list[Callable[[], object]]:
        return [*super()._list_checks(), lambda: validate_positive_int("threads", self.threads)]

    @property
    def settings(self) -> "Settings":
        """These fields alone, without those of a job's subclass."""
        return Settings(**{name: getattr(self, name) for name in Settings.get_specs()})

    @property
    def learns_affixes(self) -> bool:
        return self.synonym_measure != "none"


def build_settings(keywords: Mapping[str, Any], other_keywords: Collection[str] = ()) -> Settings:
    """Build `Settings` from a function's `**keywords`. Its `other_keywords` are suggested for a misspelling too."""
    validate_keywords(keywords, [*Settings.get_specs(), *other_keywords])
    return Settings(**keywords)


Keywords = ParamSpec("Keywords")
OptionsType = TypeVar("OptionsType", bound=Options)
First = TypeVar("First")
Second = TypeVar("Second")
Result = TypeVar("Result")


class expand_options(Generic[Keywords, OptionsType]):
    """A decorator that replaces a function's last parameter, an options object, by the fields of its class.

    `f(data, options: DedupeOptions)` becomes `f(data, name=None, *, threshold=0.5, ...)` for callers, type checkers and
    `help`. A line `{options}` in the docstring becomes the fields' descriptions.
    """

    def __init__(self, options_class: Callable[Keywords, OptionsType]) -> None:
        self._options_class: Any = options_class

    @overload
    def __call__(
        self, function: Callable[[First, OptionsType], Result]
    ) -> Callable[Concatenate[First, Keywords], Result]: ...

    @overload
    def __call__(
        self, function: Callable[[First, Second, OptionsType], Result]
    ) -> Callable[Concatenate[First, Second, Keywords], Result]: ...

    def __call__(self, function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        leading = list(signature.parameters.values())[:-1]

        @functools.wraps(function)
        def call_with_options(*arguments: Any, **keywords: Any) -> Result:
            inputs = {entry.name: keywords.pop(entry.name) for entry in leading if entry.name in keywords}
            options = self._options_class(*arguments[len(leading) :], **keywords)
            return function(*arguments[: len(leading)], **inputs, options=options)

        expanded = list(inspect.signature(self._options_class.__init__).parameters.values())[1:]
        vars(call_with_options)["__signature__"] = signature.replace(parameters=[*leading, *expanded])
        call_with_options.__doc__ = function.__doc__ and insert_descriptions(function.__doc__, self._options_class)
        return call_with_options


def insert_descriptions(docstring: str, options_class: type[Options]) -> str:
    """Replace the line `{options}` in an Args section by the description of each option."""
    before, marker, after = docstring.partition("{options}")
    if not marker:
        return docstring
    indent = before[before.rindex("\n") + 1 :]
    entries = []
    for name, spec in options_class.get_specs().items():
        condition = "If False: " if getattr(options_class, name) is True else ""
        choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
        entries.append(f"{name}: {condition}{spec.description}{choices}")
    return before + f"\n{indent}".join(entries) + after
