"""Link queries to a reference list."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import pandas as pd

from matcher.api.link_run import FittedReference, LinkRun, fit_reference
from matcher.api.links import Links
from matcher.errors import validate_threshold
from matcher.fields.columns import build_keyed_table, find_reference_columns, resolve_columns, resolve_query_columns
from matcher.io.input_table import DecisionTables, TableOrPath
from matcher.io.tables.column_lookup import find_id_column, find_name_column
from matcher.io.tables.conversion import TableLike, get_table_library, is_table, to_frame
from matcher.match_options import OPTION_KEYWORDS, SETTINGS_KEYWORDS, build_options, check_keywords
from matcher.names.normalization.rule_loader import read_rule_file
from matcher.options import LINK_THRESHOLD
from matcher.resolution.linking.assignment import validate_top_k
from matcher.scoring.adapted_model import ModelLike


class Reference:
    """A reference list that is indexed once, for any number of calls. It can be pickled.

    A query's link depends on the reference alone, never on the other queries.

    Args:
        data: A DataFrame, a Series or a list of names.
        name: The column of names, if it cannot be inferred.
        id: The column of entity ids. Rows with the same id are several names of one entity.
        compare: Columns to compare besides the name: "COLUMN" or "QUERY_COLUMN=COLUMN", with an optional ":KIND".
        level: "company" merges a company's addresses; "site" makes each location an entity.
        within: Columns in which a query and its match must be equal, written as for `compare`.
        model: A result of `train`, or the path of its file. The default is the built-in model.
        settings: The fields of `matcher.options.Settings`.

    Raises:
        MatcherError: If a keyword or a column is invalid.
    """

    @check_keywords(*SETTINGS_KEYWORDS)
    def __init__(
        self,
        data: TableLike,
        name: Hashable | None = None,
        *,
        id: Hashable | None = None,
        compare: Any = (),
        level: str = "company",
        within: Any = None,
        model: ModelLike | None = None,
        **settings: Any,
    ) -> None:
        options = build_options(settings, compare=compare, level=level, within=within, model=model)
        frame = to_frame(data).copy(deep=False)
        name = find_name_column(frame, name)
        columns = resolve_columns(frame, options.comparison, is_linking=True, name_column=name)
        table = build_keyed_table(frame, name, find_id_column(frame, id), columns)
        self._set_fitted(fit_reference(table, columns, options))

    def _set_fitted(self, fitted: FittedReference) -> None:
        self.fitted = fitted
        self.options = fitted.options
        self.settings = fitted.options.settings
        self.frame = fitted.entities.table.frame
        self.name = fitted.entities.table.name_column
        self.id = fitted.entities.table.id_column
        self._columns = resolve_columns(self.frame, self.options.comparison, is_linking=True, name_column=self.name)
        # The file may have changed by the time of `save`.
        self._rules_text = "" if self.settings.rules is None else read_rule_file(self.settings.rules)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, options, rules, model and fitted state to a directory, replacing an index that is there.

        Args:
            path: A directory that is new, empty or an index.

        Raises:
            MatcherError: If the directory cannot be written. An earlier index is then unchanged.
        """
        from matcher.api.storage.saved_reference import save_reference

        save_reference(self.fitted, self._rules_text, Path(path).expanduser())

    @classmethod
    @check_keywords(*OPTION_KEYWORDS)
    def load(
        cls, path: str | os.PathLike[str], name: Hashable | None = None, *, id: Hashable | None = None, **options: Any
    ) -> Self:
        """Memory-map an index that `save` wrote.

        Args:
            path: The directory.
            name: Like `id` and `options`, an argument of `Reference` that replaces the saved one. If that changes the
                fit, or another version saved the index, the reference is fitted again from the saved rows.

        Returns:
            A reference that gives the same results as one that is built from the table.

        Raises:
            MatcherError: If the index is missing, damaged or truncated.
        """
        from matcher.api.storage.saved_reference import load_reference

        reference = cls.__new__(cls)
        reference._set_fitted(load_reference(Path(path).expanduser(), name, id, options))
        return reference

    @check_keywords()
    def score(
        self,
        queries: TableLike,
        name: Hashable | None = None,
        *,
        id: Hashable | None = None,
        one_to_one: bool = False,
        decisions: DecisionTables = None,
        groups: bool = False,
        parents: TableOrPath | None = None,
    ) -> Links:
        """Score the queries once.

        Args:
            queries: A DataFrame, a Series or a list of names.
            name: The queries' column of names. The default is the reference's column name, if the queries have it.
            id: A column with a unique key for each query row.
            one_to_one: Assign each entity to at most one query. Only this lets queries affect each other.
            decisions: A filled-in review table or a list of aliases, as a DataFrame or a path; or a list of these.
            groups: Add `group_id` and `group_name`. A query with no match but a known group gets the status "group".
            parents: A table with the columns `name` and `parent`, as a DataFrame or a path. It implies `groups`.

        Returns:
            An object that gives the links at any threshold, a review table and a summary.

        Raises:
            MatcherError: If a keyword, a column or the decisions are invalid.
        """
        frame = to_frame(queries).copy(deep=False)
        name = find_name_column(frame, self.name if name is None and self.name in frame.columns else name)
        id = find_id_column(frame, id)
        columns = resolve_query_columns(frame, self._columns)
        table = build_keyed_table(frame, name, id, columns)
        run = LinkRun(
            table, columns, self.fitted, one_to_one=one_to_one, decisions=decisions, groups=groups, parents=parents
        )
        return Links(
            run, self.options.describe(name=name, id=id, ref_name=self.name, ref_id=self.id), get_table_library(queries)
        )

    @check_keywords()
    def link(
        self,
        queries: TableLike,
        name: Hashable | None = None,
        *,
        threshold: float = LINK_THRESHOLD,
        top: int | None = None,
        id: Hashable | None = None,
        one_to_one: bool = False,
        decisions: DecisionTables = None,
        groups: bool = False,
        parents: TableOrPath | None = None,
    ) -> pd.DataFrame:
        """Score and link the queries. The other arguments are those of `score`.

        Args:
            threshold: The probability at which a query matches.
            top: List this many candidates for each query, matched or not, numbered in `match_rank`.

        Returns:
            Every query row, with `match_status`, `match_score` and the matched row's values as `ref_<column>`.

        Raises:
            MatcherError: If a keyword, a column or the decisions are invalid.
        """
        validate_threshold(threshold)
        validate_top_k(top)
        return self.score(
            queries, name, id=id, one_to_one=one_to_one, decisions=decisions, groups=groups, parents=parents
        ).link(threshold, top=top)


@check_keywords(*OPTION_KEYWORDS)
def link(
    queries: TableLike,
    reference: TableLike | str | os.PathLike[str],
    name: Hashable | None = None,
    *,
    ref_name: Hashable | None = None,
    id: Hashable | None = None,
    ref_id: Hashable | None = None,
    threshold: float = LINK_THRESHOLD,
    top: int | None = None,
    one_to_one: bool = False,
    decisions: DecisionTables = None,
    groups: bool = False,
    parents: TableOrPath | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Find each query's company in `reference`. The other arguments are those of `Reference.link`.

    Args:
        reference: A DataFrame, a Series, a list of names, or the directory of a saved index.
        ref_name: The reference's column of names. The default is `name`, if the reference has that column.
        ref_id: The reference's column of entity ids.
        options: The other keywords of `Reference`.

    Returns:
        Every row of `queries`, in order, with the columns that `Reference.link` adds.

    Raises:
        MatcherError: If a keyword, a column or the decisions are invalid.
    """
    validate_threshold(threshold)
    validate_top_k(top)
    query_frame = to_frame(queries)
    # If the queries have no columns, `name` can only refer to the reference.
    query_name = find_name_column(query_frame, name if is_table(queries) else None)
    id = find_id_column(query_frame, id)
    if isinstance(reference, str | os.PathLike):
        fitted_reference = Reference.load(reference, ref_name, id=ref_id, **options)
    else:
        reference_frame = to_frame(reference)
        ref_name, ref_id = find_reference_columns(reference_frame, name, ref_name, ref_id)
        fitted_reference = Reference(reference_frame, ref_name, id=ref_id, **options)
    return fitted_reference.link(
        query_frame if get_table_library(queries) is None else queries,
        query_name,
        threshold=threshold,
        top=top,
        id=id,
        one_to_one=one_to_one,
        decisions=decisions,
        groups=groups,
        parents=parents,
    )
