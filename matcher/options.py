"""The options of each job, and their defaults. `matcher --help` imports this module, so it imports no heavy library."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from matcher.errors import (
    MIN_THRESHOLD,
    MatcherError,
    Parameter,
    validate_all,
    validate_choice,
    validate_keywords,
    validate_positive_int,
)

TF_SCHEMES = ("count", "binary", "relative", "max", "log")
IDF_SCHEMES = ("none", "ratio", "one-plus-log", "log-ratio-plus-one", "smooth")
SYNONYM_MEASURES = ("jaro-winkler", "smith-waterman", "none")
DEDUPE_THRESHOLD = 0.5
LINK_THRESHOLD = 0.5
PAIRS_THRESHOLD = MIN_THRESHOLD
MAX_CHANGE = 0.25  # the fraction of the previous rows that may be gone or renamed
MAX_REVIEW_PAIRS = 5000  # default size of a review table
MAX_TOP_K = 20  # also the number of entities stored for one query record


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How names are normalized and weighted. The Python functions take these fields as keywords.

    Args:
        rules: Path of a TOML file that extends, overrides or disables built-in rules.
        shipped_rules: If False, no built-in rule is loaded.
        priors: If False, tokens are weighted by the input alone, without the built-in word frequencies.
        keep_legal_forms: If True, legal forms remain among a name's tokens.
        keep_sites: If True, store numbers and other site designators remain in a name. `level="site"` implies it.
        tf: Term frequency scheme of the cosine similarity used for blocking; one of `TF_SCHEMES`.
        idf: Inverse document frequency scheme of that similarity; one of `IDF_SCHEMES`.
        synonym_measure: The string similarity used to learn abbreviations and misspellings, or "none" to learn
            neither those nor affixes.
        threads: Thread count. Defaults to the cores available to the process, and never changes a result.
        progress: If False, no progress bar is shown.

    Raises:
        MatcherError: If any value is invalid. The message lists all of them.
    """

    rules: str | Path | None = None
    shipped_rules: bool = True
    priors: bool = True
    keep_legal_forms: bool = False
    keep_sites: bool = False
    tf: str = "binary"
    idf: str = "smooth"
    synonym_measure: str = "jaro-winkler"
    threads: int | None = None
    progress: bool = True

    @property
    def learns_affixes(self) -> bool:
        return self.synonym_measure != "none"

    def __post_init__(self) -> None:
        validate_all(
            lambda: validate_choice("tf", self.tf, TF_SCHEMES),
            lambda: validate_choice("idf", self.idf, IDF_SCHEMES),
            lambda: validate_choice("synonym_measure", self.synonym_measure, SYNONYM_MEASURES),
            lambda: validate_positive_int("threads", self.threads),
        )


def build_settings(keywords: Mapping[str, Any], other_keywords: Collection[str] = ()) -> Settings:
    """Build `Settings` from a function's `**keywords`.

    Args:
        keywords: Values by field name.
        other_keywords: The function's other parameters, which are suggested for a misspelled keyword too.

    Raises:
        MatcherError: If a keyword is unknown or a value is invalid.
    """
    field_names = [field.name for field in fields(Settings)]
    validate_keywords(keywords, [*field_names, *other_keywords])
    return Settings(**{name: value for name, value in keywords.items() if name in field_names})


# The public names in `fields.types.FIELD_TYPES`. A test keeps the two equal.
FIELD_TYPE_NAMES = (
    "identifier",
    "address",
    "postcode",
    "phone",
    "email",
    "website",
    "country",
    "name",
    "town",
    "region",
    "text",
)
LEVELS = ("company", "site")


class ColumnSpec(NamedTuple):
    """A requested column. Whether a ":" or "=" is part of the column name depends on the table."""

    column: Hashable
    type_name: str | None = None


@dataclass(frozen=True, init=False)
class Comparison:
    """The columns that are compared in addition to the name.

    In a link, "QUERY_COLUMN=REFERENCE_COLUMN" selects a column that has a different name in each table.

    Args:
        compare: "COLUMN" or "COLUMN:KIND", several of them, or a mapping from column to field type (None infers it).
        level: "company" merges the addresses of a company; "site" makes each location an entity.
        within: One column or several. Rows match only if they are equal in these partition columns.

    Raises:
        MatcherError: If `level` or a field type is unknown, or a column name is not hashable.
    """

    compare: tuple[ColumnSpec, ...]
    level: str
    within: tuple[ColumnSpec, ...]

    def __init__(self, compare: Any = (), level: str = "company", within: Any = None) -> None:
        object.__setattr__(self, "compare", _parse_column_specs(compare))
        object.__setattr__(self, "level", level)
        object.__setattr__(self, "within", _parse_column_specs(within))
        validate_all(
            partial(validate_choice, "level", level, LEVELS),
            *(partial(validate_column_spec, spec, "compare") for spec in self.compare),
            *(partial(validate_column_spec, spec, "within") for spec in self.within),
        )

    @property
    def columns(self) -> tuple[ColumnSpec, ...]:
        return self.compare + self.within

    @property
    def is_site_level(self) -> bool:
        return self.level == "site"


def validate_column_spec(spec: ColumnSpec, parameter: str) -> None:
    """Raise MatcherError unless `spec` has a hashable column name and a public field type or None."""
    if not isinstance(spec.column, Hashable):
        raise MatcherError(Parameter(parameter), f" takes column names; got a {type(spec.column).__name__}.")
    if spec.type_name is not None and spec.type_name not in FIELD_TYPE_NAMES:
        raise MatcherError(
            f"The field type of {spec.column!r} must be one of {', '.join(FIELD_TYPE_NAMES)}; got {spec.type_name!r}."
        )


def _parse_column_specs(argument: Any) -> tuple[ColumnSpec, ...]:
    if argument is None:
        return ()
    if isinstance(argument, Mapping):
        return tuple(ColumnSpec(*entry) for entry in argument.items())
    is_collection = isinstance(argument, Iterable) and not isinstance(argument, str | bytes | ColumnSpec)
    entries = argument if is_collection else [argument]
    return tuple(entry if isinstance(entry, ColumnSpec) else ColumnSpec(entry) for entry in entries)
