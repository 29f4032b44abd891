"""The options of each job, and their defaults. See `settings` for what a declaration provides.

`matcher --help` imports this module, so it imports no heavy library.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from matcher.errors import (
    MIN_THRESHOLD,
    MatcherError,
    Parameter,
    validate_all,
    validate_choice,
    validate_decimal_mark,
    validate_fraction,
    validate_positive_int,
    validate_threshold,
)
from matcher.settings import Options, Settings, option

if TYPE_CHECKING:
    from matcher.io.input_table import DecisionTables, TableOrPath
    from matcher.scoring.adapted_model import ModelLike

DEDUPE_THRESHOLD = 0.5
LINK_THRESHOLD = 0.5
PAIRS_THRESHOLD = MIN_THRESHOLD
MAX_CHANGE = 0.25  # the fraction of the previous rows that may be gone or renamed
MAX_REVIEW_PAIRS = 5000  # default size of a review table
MAX_TOP_K = 20  # also the number of entities stored for one query record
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


Columns: TypeAlias = Hashable | Sequence[Hashable] | Mapping[Any, str | None]


def list_option_values(value: Any) -> list[Any]:
    """Return the values of a repeatable option, which may be given as one value or None."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


@dataclass(frozen=True, eq=False)
class NameOptions(Options):
    """What every job needs to know about its input."""

    name: Hashable | None = option(
        None, "The column of company names, if it cannot be inferred.", "Main", "COLUMN", is_positional=True
    )


@dataclass(frozen=True, eq=False)
class SuggestOptions(Settings, NameOptions):
    """The options of `suggest_rules`."""


@dataclass(frozen=True, eq=False)
class NormalizeOptions(Settings, NameOptions):
    """The options of `normalize`."""

    name_type: bool = option(False, "Add name_type: organization, person or placeholder.", "Main")


@dataclass(frozen=True, eq=False)
class EncodingOptions(Settings):
    """How rows become records."""

    compare: Columns = option(
        (),
        "A column to compare besides the name. In a link, write QUERY_COLUMN=COLUMN if its names differ. "
        f"KIND is inferred, or one of {', '.join(FIELD_TYPE_NAMES)}.",
        "Main",
        "COLUMN[:KIND]",
        is_repeatable=True,
    )
    level: str = option("company", "Whether a company's locations are one entity or several.", "Match", "NAME", LEVELS)
    within: Columns = option(
        None, "Match only rows that are equal in this column.", "Match", "COLUMN", is_repeatable=True
    )

    def _list_checks(self) -> list[Callable[[], object]]:
        return [*super()._list_checks(), lambda: self.level in LEVELS and self.comparison]

    @cached_property
    def settings(self) -> Settings:
        return replace(super().settings, keep_sites=self.keep_sites or self.is_site_level)

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.compare, self.level, self.within)

    @property
    def is_site_level(self) -> bool:
        return self.level == "site"

    def describe(self) -> dict[str, Any]:
        columns = {
            keyword: [str(column) if type_name is None else f"{column}:{type_name}" for column, type_name in specs]
            for keyword, specs in (("compare", self.comparison.compare), ("within", self.comparison.within))
        }
        return super().describe() | columns | {"keep_sites": self.settings.keep_sites}


@dataclass(frozen=True, eq=False)
class MatchOptions(EncodingOptions):
    """What determines the score of two records."""

    model: "ModelLike | None" = option(None, "Score with this result of train.", "Match", "FILE")


@dataclass(frozen=True, eq=False)
class RowOptions(NameOptions):
    """What every job that scores rows takes."""

    id: Hashable | None = option(
        None, "A column with a key for each row, unique in its source. It never affects a score.", "Main", "COLUMN"
    )
    threshold: float = option(
        DEDUPE_THRESHOLD,
        "The probability at which rows match. A higher one gives fewer wrong matches.",
        "Main",
        "SCORE",
    )
    judgments: "TableOrPath | None" = option(
        None, "Evidence about pairs: a table with left_name, right_name and probability.", "Judge", "FILE"
    )

    def _list_checks(self) -> list[Callable[[], object]]:
        return [*super()._list_checks(), lambda: validate_threshold(self.threshold)]


@dataclass(frozen=True, eq=False)
class ResolutionOptions(RowOptions):
    """What both `dedupe` and `link` take, to turn scores into a result."""

    decisions: "DecisionTables" = option(
        None, "Apply a completed review table, or a list of aliases.", "Review", "FILE", is_repeatable=True
    )
    groups: bool = option(False, "Add each row's corporate group.", "Groups and totals", is_local=True)
    parents: "TableOrPath | None" = option(
        None,
        "A table with the columns name and parent. It implies `groups`.",
        "Groups and totals",
        "FILE",
        is_local=True,
    )
    judge: str | None = option(
        None,
        "Ask this chat-completions endpoint about the uncertain pairs, and add its answers to `judgments`. "
        "The key is read from MATCHER_JUDGE_KEY.",
        "Judge",
        "URL",
        is_local=True,
    )
    judge_model: str | None = option(None, "The model that `judge` asks.", "Judge", "NAME", is_local=True)
    judge_limit: int | None = option(
        None, "Ask about at most this many new pairs. The default is 1,000.", "Judge", "N", is_local=True
    )

    def _list_checks(self) -> list[Callable[[], object]]:
        return [
            *super()._list_checks(),
            lambda: validate_positive_int("judge_limit", self.judge_limit),
            self._validate_judge,
        ]

    def _validate_judge(self) -> None:
        if self.judge is not None and not self.judge_model:
            raise MatcherError(Parameter("judge"), " needs the name of a model in ", Parameter("judge_model"), ".")
        for name in ("judge_model", "judge_limit"):
            if self.judge is None and getattr(self, name) is not None:
                raise MatcherError(Parameter(name), " has no effect without an endpoint in ", Parameter("judge"), ".")

    @property
    def has_groups(self) -> bool:
        return self.groups or self.parents is not None


@dataclass(frozen=True, eq=False)
class ListOptions(MatchOptions, RowOptions):
    """What every job takes that compares the rows of one list with each other."""

    rename: Mapping[Any, Hashable] | None = option(
        None, "Rename a column in each input that has it.", "Several inputs", "OLD=NEW", is_repeatable=True
    )


@dataclass(frozen=True, eq=False)
class PairsOptions(ListOptions):
    """The options of `pairs`."""

    threshold: float = option(PAIRS_THRESHOLD, "The lowest probability to list.", "Main", "SCORE")

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        for name in keywords:
            if name in DedupeOptions.get_specs() and name not in cls.get_specs():
                raise MatcherError(
                    Parameter(name), " affects only clusters, so it goes with dedupe and not with pairs."
                )
        return super().__new__(cls, *arguments, **keywords)


@dataclass(frozen=True, eq=False)
class DedupeOptions(ResolutionOptions, ListOptions):
    """The options of `dedupe` and `Matches`."""

    distinct: str | Sequence[str] = option(
        (), "Never merge two rows of this source.", "Several inputs", "SOURCE", is_repeatable=True
    )
    amount: Hashable | None = option(
        None, "A column of money or counts, to sum and to rank by.", "Groups and totals", "COLUMN", is_local=True
    )
    decimal: str | None = option(
        None, "The decimal mark of `amount` and `keep`, if both fit.", "Groups and totals", ".|,", is_local=True
    )
    by: Columns = option(
        (),
        "Give each company a total for each value of this column.",
        "Groups and totals",
        "COLUMN",
        is_repeatable=True,
        is_local=True,
    )
    currency: Hashable | None = option(
        None,
        "The column with each amount's currency, or none if all amounts are in one.",
        "Groups and totals",
        "COLUMN",
        is_local=True,
    )
    repeated_rows: str | None = option(
        None,
        "Whether a row that another input or the previous result already has is counted again.",
        "Groups and totals",
        "NAME",
        ("keep", "drop"),
        is_local=True,
    )
    previous: "TableOrPath | None" = option(
        None, "Keep the cluster ids and canonical names of this previous result.", "Repeated runs", "FILE"
    )
    append: bool = option(
        False,
        "The input has only new or changed rows; keep the rows of `previous` too.",
        "Repeated runs",
        is_local=True,
    )
    max_change: float = option(
        MAX_CHANGE, "Refuse the input if more of the previous rows are gone or renamed.", "Repeated runs", "FRACTION"
    )
    keep: str | None = option(
        None, "Which row of a cluster survives. By default, the most complete.", "Golden list", "COLUMN:max|min"
    )
    fill: Columns = option(
        (),
        "In the golden list, fill a blank in this column from another row of the cluster.",
        "Golden list",
        "COLUMN",
        is_repeatable=True,
        is_local=True,
    )

    def _list_checks(self) -> list[Callable[[], object]]:
        return [
            *super()._list_checks(),
            lambda: validate_fraction("max_change", self.max_change),
            lambda: validate_decimal_mark(self.decimal),
            self._validate_append,
        ]

    def _validate_append(self) -> None:
        if self.append and self.previous is None:
            raise MatcherError(Parameter("append", True), " adds rows to the result in ", Parameter("previous"), ".")


@dataclass(frozen=True, eq=False)
class ExplainOptions(MatchOptions, RowOptions):
    """The options of `explain`."""


@dataclass(frozen=True, eq=False)
class TrainOptions(EncodingOptions, NameOptions):
    """The options of `train`."""

    id: Hashable | None = option(None, "The column of keys that `decisions` refers to.", "Main", "COLUMN")
    rename: Mapping[Any, Hashable] | None = option(None, *ListOptions.get_specs()["rename"])
    decisions: "DecisionTables" = option(
        None, "Learn from a completed review table.", "Main", "FILE", is_repeatable=True
    )
    truth: Hashable | None = option(
        None, "Learn from a column that identifies the company, where it is filled.", "Main", "COLUMN"
    )


@dataclass(frozen=True, eq=False)
class FitOptions(MatchOptions):
    """How a reference is fitted. A saved index keeps these."""

    aliases: "TableOrPath | None" = option(
        None, "A table of more names for the reference's ids. It adds matched_name.", "Register", "FILE", is_local=True
    )
    prefer: str | Sequence[str] = option(
        (),
        "Break a tie between entities by COLUMN=VALUE, COLUMN:max or COLUMN:min.",
        "Register",
        "RULE",
        is_repeatable=True,
        is_local=True,
    )
    valid: str | None = option(
        None,
        "The queries' column of dates, and the reference's two between which it must lie. A blank bound is open.",
        "Register",
        "DATE=FROM:TO",
        is_local=True,
    )


@dataclass(frozen=True, eq=False)
class ReferenceOptions(FitOptions, NameOptions):
    """The options of `Reference`, `index` and `serve`."""

    id: Hashable | None = option(None, "The column of entity ids. Rows with one id are one entity.", "Main", "COLUMN")


@dataclass(frozen=True, eq=False)
class QueryOptions(ResolutionOptions):
    """The options of `Reference.score` and `Reference.link`."""

    top: int | None = option(None, "List this many candidates for each query, matched or not.", "Match", "N")
    one_to_one: bool = option(False, "Assign each entity of the reference to at most one query.", "Match")

    def _list_checks(self) -> list[Callable[[], object]]:
        return [*super()._list_checks(), lambda: validate_positive_int("top", self.top, MAX_TOP_K)]


@dataclass(frozen=True, eq=False)
class LinkOptions(QueryOptions, FitOptions):
    """The options of `link`."""

    ref_name: Hashable | None = option(
        None, "The reference's column of names, if it cannot be inferred and is not `name`.", "Main", "COLUMN"
    )
    ref_id: Hashable | None = option(
        None, "The reference's column of ids. Rows with one id are one entity.", "Main", "COLUMN"
    )
