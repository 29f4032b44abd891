"""Link queries to a reference list."""

import os
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from matcher.api.links import Links
from matcher.api.scored_result import run_with_judge
from matcher.fields.columns import find_reference_columns
from matcher.io.tables.column_lookup import find_id_column, find_name_column
from matcher.io.tables.conversion import TableLike, get_table_library, is_table, to_frame
from matcher.names.normalization.rule_loader import read_rule_file
from matcher.options import FitOptions, LinkOptions, QueryOptions, ReferenceOptions
from matcher.resolution.link import FittedReference, fit_reference, run_link
from matcher.settings import expand_options, insert_descriptions


class Reference:
    """A reference list that is indexed once, for any number of calls. It can be pickled.

    A query's link depends on the reference alone, never on the other queries.

    Args:
        data: A DataFrame, a Series or a list of names.
        {options}

    Raises:
        MatcherError: If a keyword or a column is invalid.
    """

    __doc__ = __doc__ and insert_descriptions(__doc__, ReferenceOptions)

    @expand_options(ReferenceOptions)
    def __init__(self, data: TableLike, options: ReferenceOptions) -> None:
        self._set_fitted(fit_reference(to_frame(data).copy(deep=False), options))

    def _set_fitted(self, fitted: FittedReference) -> None:
        self.fitted = fitted
        self.settings = fitted.options.settings
        self.frame = fitted.entities.primary_frame
        self.name = fitted.options.name
        self.id = fitted.options.id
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
    @expand_options(ReferenceOptions)
    def load(cls, path: str | os.PathLike[str], options: ReferenceOptions) -> Self:
        """Memory-map the index that `save` wrote to the directory `path`.

        Any other argument that is given replaces the saved one. If that changes the fit, or another version saved the
        index, the reference is fitted again from the saved rows.

        Returns:
            A reference that gives the same results as one that is built from the table.

        Raises:
            MatcherError: If the index is missing, damaged or truncated.
        """
        from matcher.api.storage.saved_reference import load_reference

        reference = cls.__new__(cls)
        reference._set_fitted(load_reference(Path(path).expanduser(), options.select_keywords(ReferenceOptions)))
        return reference

    @expand_options(QueryOptions)
    def score(self, queries: TableLike, options: QueryOptions) -> Links:
        """Score the queries once.

        Args:
            queries: A DataFrame, a Series or a list of names. The default `name` is the reference's, if they have it.
            {options}

        Returns:
            An object that gives the links at any threshold, a review table and a summary.

        Raises:
            MatcherError: If a keyword, a column or the decisions are invalid.
        """
        run_job = partial(run_link, to_frame(queries).copy(deep=False), self.fitted)
        return Links(run_with_judge(run_job, options), get_table_library(queries))

    @expand_options(QueryOptions)
    def link(self, queries: TableLike, options: QueryOptions) -> pd.DataFrame:
        """Score and link the queries. The arguments are those of `score`.

        Returns:
            Every query row, with `match_status`, `match_score` and the matched row's values as `ref_<column>`.

        Raises:
            MatcherError: If a keyword, a column or the decisions are invalid.
        """
        return self.score(queries, **options.select_keywords(QueryOptions)).link()


@expand_options(LinkOptions)
def link(queries: TableLike, reference: TableLike | str | os.PathLike[str], options: LinkOptions) -> pd.DataFrame:
    """Find each query's company in `reference`. The other arguments are those of `Reference` and `Reference.score`.

    Args:
        reference: A DataFrame, a Series, a list of names, or the directory of a saved index.
        ref_name: The reference's column of names. The default is `name`, if the reference has that column.
        ref_id: The reference's column of entity ids.

    Returns:
        Every row of `queries`, in order, with the columns that `Reference.link` adds.

    Raises:
        MatcherError: If a keyword, a column or the decisions are invalid.
    """
    frame = to_frame(queries)
    # If the queries have no columns, `name` can only refer to the reference.
    name = find_name_column(frame, options.name if is_table(queries) else None)
    find_id_column(frame, options.id)  # fails before the reference is fitted
    keywords = options.select_keywords(FitOptions)
    if isinstance(reference, str | os.PathLike):
        fitted = Reference.load(reference, options.ref_name, id=options.ref_id, **keywords)
    else:
        reference_frame = to_frame(reference)
        ref_name, ref_id = find_reference_columns(reference_frame, options.name, options.ref_name, options.ref_id)
        fitted = Reference(reference_frame, ref_name, id=ref_id, **keywords)
    queries = frame if get_table_library(queries) is None else queries
    return fitted.link(queries, name, **options.select_keywords(QueryOptions, "name"))
