"""Find the duplicates within one list."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from matcher.api.dedupe_run import DedupeRun
from matcher.api.scored_result import ScoredResult, return_input_type
from matcher.blocking.name_candidates import compute_name_cosines
from matcher.errors import MatcherError, Parameter, validate_decimal_mark, validate_threshold
from matcher.fields.columns import build_keyed_table, resolve_columns
from matcher.io.input_table import PREVIOUS_COLUMNS, DecisionTables, TableOrPath, load_input_table
from matcher.io.sources import CombinedInput, Inputs, combine_inputs
from matcher.io.tables.column_lookup import find_column
from matcher.io.tables.conversion import get_table_library, to_frame
from matcher.io.tables.result_columns import append_result_columns
from matcher.match_options import OPTION_KEYWORDS, SETTINGS_KEYWORDS, build_options, check_keywords
from matcher.options import DEDUPE_THRESHOLD, MAX_CHANGE, MAX_REVIEW_PAIRS, PAIRS_THRESHOLD
from matcher.runtime.arrays import sort_unique
from matcher.runtime.hashing import hash_strings
from matcher.scoring.adapted_model import ModelLike
from matcher.scoring.scale import SCORE_SCALE
from matcher.scoring.stages import get_name_scorer

_CLUSTERING_KEYWORDS = (
    "amount",
    "decimal",
    "fill",
    "append",
    "decisions",
    "distinct",
    "groups",
    "keep",
    "max_change",
    "parents",
    "previous",
)
_LARGEST_CLUSTER_COUNT = 5  # listed in the summary
_COSINE_DECIMALS = 4


class Matches(ScoredResult[DedupeRun]):
    """A list that is blocked and scored once, and gives clusters at any threshold. It can be pickled.

    In every method, `threshold` is the probability from 0.01 to 1 at which rows match, and an invalid argument raises
    `MatcherError`.

    Args:
        data: A DataFrame, a Series or a list of names; or several DataFrames, in a list or in a dict by source name.
            Several are stacked, with their columns aligned by name and the added column `source`.
            For a polars or Arrow table, every result is of that type.
        name: The column of names, if it cannot be inferred.
        id: A column with a key for each row, unique within its source. It never affects a score.
        rename: New column names by old name, applied to each input that has the column.
        compare: Columns to compare besides the name, each as "COLUMN" or "COLUMN:KIND".
        level: "company" merges a company's addresses; "site" makes each location an entity.
        within: Columns in which rows must be equal to match.
        decisions: A filled-in review table or a list of aliases, as a DataFrame or a path; or a list of these.
        previous: A previous result, whose cluster ids and canonical names are kept.
        append: `data` has only new or changed rows, and the result has the rows of `previous` too.
        max_change: The largest fraction of the previous rows that may be gone or have an unrelated name.
        distinct: Sources of which no two rows share a cluster.
        keep: "COLUMN:max" or "COLUMN:min" selects each cluster's surviving row. The default is the most complete row.
        fill: Columns in which `golden` fills a surviving row's blank from another row of its cluster.
        amount: A column of money or counts, which `totals` sums. Review and the report then rank by it.
        decimal: "." or ",": the decimal mark of `amount` and `keep`, where the values fit both.
        groups: Add `group_id` and `group_name`, the corporate group of each cluster.
        parents: A table with the columns `name` and `parent`, as a DataFrame or a path. It implies `groups`.
        model: A result of `train`, or the path of its file. The default is the built-in model.
        settings: The fields of `matcher.options.Settings`.

    Raises:
        MatcherError: If a keyword, a column or one of the tables is invalid.
    """

    @check_keywords(*SETTINGS_KEYWORDS)
    def __init__(
        self,
        data: Inputs | CombinedInput,
        name: Hashable | None = None,
        *,
        id: Hashable | None = None,
        rename: Mapping[Any, Hashable] | None = None,
        compare: Any = (),
        level: str = "company",
        within: Any = None,
        decisions: DecisionTables = None,
        previous: TableOrPath | None = None,
        append: bool = False,
        max_change: float = MAX_CHANGE,
        distinct: str | Sequence[str] = (),
        keep: str | None = None,
        fill: Any = (),
        amount: Hashable | None = None,
        decimal: str | None = None,
        groups: bool = False,
        parents: TableOrPath | None = None,
        model: ModelLike | None = None,
        **settings: Any,
    ) -> None:
        self.options = build_options(settings, compare=compare, level=level, within=within, model=model)
        self.settings = self.options.settings
        inputs = combine_inputs(data, name, rename)
        if append:
            from matcher.resolution.incremental.append import append_to_previous

            if previous is None:
                raise MatcherError(
                    Parameter("append", True), " adds rows to the result in ", Parameter("previous"), "."
                )
            previous = load_input_table(previous, "previous", PREVIOUS_COLUMNS)
            inputs = append_to_previous(inputs, previous, id)
        self.frame = inputs.frame
        self.name = inputs.name_column
        self.source = inputs.source_column
        self.id = None if id is None else inputs.require_column(id, "id")
        fill_columns = fill if isinstance(fill, list | tuple) else [] if fill is None else [fill]
        self.fill = [find_column(self.frame, column_name, "fill") for column_name in fill_columns]
        validate_decimal_mark(decimal)
        amounts = None
        if amount is not None:
            from matcher.io.amounts import read_amounts

            amounts = read_amounts(inputs, amount, decimal)
        self.amount = None if amounts is None else amounts.column_name
        columns = resolve_columns(self.frame, self.options.comparison, is_linking=False, name_column=self.name)
        table = build_keyed_table(self.frame, self.name, self.id, columns, self.source)
        super().__init__(
            DedupeRun(
                table,
                columns,
                self.options,
                decisions=decisions,
                previous=previous,
                append=append,
                max_change=max_change,
                distinct=distinct,
                keep=keep,
                groups=groups,
                parents=parents,
                amounts=amounts,
                decimal_mark=decimal,
            ),
            get_table_library(data),
        )
        self._run.notes[:0] = inputs.notes
        self.scored = self._run.scored

    @check_keywords()
    @return_input_type
    def dedupe(self, threshold: float = DEDUPE_THRESHOLD) -> pd.DataFrame:
        """Cluster the rows.

        Returns:
            Every row, with `cluster_id`, `cluster_size`, `canonical_name`, `match_score` and, with `id`, `survivor_id`;
            with several inputs also `survivor_source`.
        """
        clusters = self._run.get_clusters(threshold)
        workers = self._run.create_workers()
        with workers.measure_stage("cluster"):
            columns = clusters.build_columns(workers.limit_for_rows(len(self.frame)))
            if self.id is not None:
                survivors = self._run.select_survivors(clusters)
                columns["survivor_id"] = self.frame[self.id].array.take(survivors)
                if self.source is not None:
                    columns["survivor_source"] = self.frame[self.source].array.take(survivors)
        return append_result_columns(self.frame, columns | self._run.get_group_columns(clusters))

    @check_keywords()
    @return_input_type
    def pairs(self, threshold: float = PAIRS_THRESHOLD) -> pd.DataFrame:
        """List the candidate pairs that score at least `threshold`.

        Returns:
            One row per pair, best first. A repeated row is paired only with the row that represents its equals.
        """
        left, right, scores = self._run.select_row_pairs(threshold)
        columns: dict[str, Any] = {"left_row": left, "right_row": right}
        for suffix, column_name in (("source", self.source), ("id", self.id)):
            if column_name is not None:
                values = self.frame[column_name].array
                columns |= {f"left_{suffix}": values.take(left), f"right_{suffix}": values.take(right)}
        raw_names = self.scored.table.raw_names
        encoded = self.scored.table.names
        name_of_row = encoded.normalized.name_indices
        cosines = compute_name_cosines(
            encoded.names, encoded.vectors, encoded.names, encoded.vectors, name_of_row[left], name_of_row[right]
        )
        columns |= {
            "left_name": raw_names.take(left).to_pandas(),
            "right_name": raw_names.take(right).to_pandas(),
            "cosine": cosines.round(_COSINE_DECIMALS),
            "match_score": scores / SCORE_SCALE,
        }
        return pd.DataFrame(columns)

    @check_keywords()
    @return_input_type
    def review(self, threshold: float = DEDUPE_THRESHOLD, *, limit: int | None = MAX_REVIEW_PAIRS) -> pd.DataFrame:
        """List the uncertain pairs that have no decision.

        Args:
            limit: The maximum number of pairs, or None for all.

        Returns:
            One row per pair, most useful first, with an empty `decision` column.
        """
        return self._build_review_table(threshold, limit)

    @check_keywords()
    def count_doubtful(self, threshold: float = DEDUPE_THRESHOLD) -> int:
        """Return the number of pairs that `review` would list with no limit."""
        return self._run.count_review_pairs(threshold)

    @check_keywords()
    @return_input_type
    def golden(self, threshold: float = DEDUPE_THRESHOLD) -> pd.DataFrame:
        """Select each cluster's surviving row.

        Returns:
            One row per cluster, with `cluster_id`, `cluster_size`, `canonical_name` and, with `id`, `member_ids`.
            With several inputs, a member is written as SOURCE:ID.
        """
        from matcher.api.golden import build_golden_list

        clusters = self._run.get_clusters(threshold)
        with self._run.create_workers().measure_stage("golden"):
            return build_golden_list(self._run, clusters, self.fill)

    @check_keywords()
    @return_input_type
    def totals(self, threshold: float = DEDUPE_THRESHOLD) -> pd.DataFrame:
        """Sum the `amount` column exactly. Total rows and rows with no name are left out, and reported in `warnings`.

        Returns:
            One row per cluster, largest first: `cluster_id`, `canonical_name`, `rows` and `total`; with groups also
            `group_id`, `group_name` and `group_total`. Sums are decimals, or integers if every amount is one.

        Raises:
            MatcherError: If `amount` was not given.
        """
        from matcher.resolution.totals import convert_totals

        if self.amount is None:
            raise MatcherError("Totals need a column of amounts: select it with ", Parameter("amount"), ".")
        return convert_totals(self._run.get_totals(self._run.get_clusters(threshold)))

    @check_keywords()
    @return_input_type
    def changes(self, threshold: float = DEDUPE_THRESHOLD) -> pd.DataFrame:
        """Compare the clusters with the previous result.

        Returns:
            The clusters that merged, split, were joined by new rows, are new or are gone.

        Raises:
            MatcherError: If `previous` was not given.
        """
        from matcher.resolution.incremental.changes import build_changes_table

        previous = self._run.previous
        if previous is None:
            raise MatcherError("Listing changes needs the previous result: pass it with ", Parameter("previous"), ".")
        clusters = self._run.get_clusters(threshold)
        return build_changes_table(
            clusters.changes, previous, clusters.row_of_label, clusters.ids, clusters.canonical_names
        )

    @check_keywords()
    @return_input_type
    def synonyms(self) -> pd.DataFrame:
        """Return the abbreviations, misspellings, compounds and affixes learned from the list, most frequent first."""
        from matcher.names.vocabulary.synonyms import build_synonym_table

        lexicon = self.scored.table.names.lexicon
        table: pd.DataFrame = build_synonym_table(lexicon.vocabulary, lexicon.rules.affixes).to_pandas()
        return table

    @check_keywords()
    def report(
        self,
        threshold: float = DEDUPE_THRESHOLD,
        *,
        title: str = "Duplicates",
        format_note: Callable[[str], str] = str,
    ) -> str:
        """Render the result as a page on which the uncertain pairs can be decided.

        Args:
            title: The page's title.
            format_note: Applied to each note and warning.

        Returns:
            One HTML page that works offline.
        """
        from matcher.report import build_dedupe_data

        totals = None if self.amount is None else to_frame(self.totals(threshold))
        data = build_dedupe_data(self._run, threshold, to_frame(self.synonyms()), totals, self.amount)
        return self._render_report(data, title, format_note)

    @check_keywords()
    def summary(self, threshold: float = DEDUPE_THRESHOLD) -> dict[str, Any]:
        """Return the run's counts, options, version and seconds by stage, as JSON-serializable values."""
        clusters = self._run.get_clusters(threshold)
        sizes = clusters.size_of_label
        duplicate_labels = np.flatnonzero(sizes > 1)
        largest_labels = duplicate_labels[np.argsort(-sizes[duplicate_labels], kind="stable")[:_LARGEST_CLUSTER_COUNT]]
        counts = {
            "rows": len(self.frame),
            "blank_rows": int(np.count_nonzero(self.scored.table.record_of_row < 0)),
            "clusters": int(np.count_nonzero(sizes)),
            "clusters_with_duplicates": len(duplicate_labels),
            "largest_clusters": [
                {
                    "cluster_id": clusters.ids[row].as_py(),
                    "canonical_name": clusters.canonical_names[row].as_py(),
                    "cluster_size": int(sizes[clusters.label_of_row[row]]),
                }
                for row in clusters.row_of_label[largest_labels]
            ],
        }
        counts["duplicate_prior"] = get_name_scorer(self.scored.scorer).model.describe_prior()
        if self.source is not None:
            counts["sources"] = self.frame[self.source].value_counts(sort=False).to_dict()
        if group_columns := self._run.get_group_columns(clusters):
            counts["groups"] = len(sort_unique(hash_strings(group_columns["group_id"])))
        if self.amount is not None:
            counts["amounts"] = self._summarize_amounts(threshold)
        change_counts = None
        if self._run.previous is not None:
            from matcher.resolution.incremental.changes import CHANGE_TYPES

            type_counts = np.bincount(clusters.changes.change_types, minlength=len(CHANGE_TYPES))
            change_counts = dict(zip(CHANGE_TYPES, type_counts.tolist(), strict=True))
        options = self.options.describe(name=self.name, id=self.id, threshold=threshold, keep=self._run.keep)
        return self._build_summary(counts, options, change_counts)

    def _summarize_amounts(self, threshold: float) -> dict[str, Any]:
        from matcher.resolution.totals import summarize_amounts

        assert self._run.amounts is not None
        totals = self._run.get_totals(self._run.get_clusters(threshold))
        return summarize_amounts(self._run.amounts, self.scored.table.record_of_row >= 0, totals)


@check_keywords("id", "rename", *_CLUSTERING_KEYWORDS, *OPTION_KEYWORDS)
def dedupe(
    data: Inputs, name: Hashable | None = None, *, threshold: float = DEDUPE_THRESHOLD, **options: Any
) -> pd.DataFrame:
    """Cluster the rows of `data` that are the same company.

    Args:
        data: A DataFrame, a Series or a list of names; or several DataFrames, in a list or a dict.
        name: The column of names, if it cannot be inferred.
        threshold: The probability at which rows match. A higher one raises precision and lowers recall.
        options: The keywords of `Matches`.

    Returns:
        Every row, in order, with the columns that `Matches.dedupe` adds.

    Raises:
        MatcherError: If a keyword, a column or one of the tables is invalid.
    """
    validate_threshold(threshold)
    return Matches(data, name, **options).dedupe(threshold)


@check_keywords("id", "rename", *_CLUSTERING_KEYWORDS, *OPTION_KEYWORDS)
def pairs(
    data: Inputs, name: Hashable | None = None, *, threshold: float = PAIRS_THRESHOLD, **options: Any
) -> pd.DataFrame:
    """List the candidate duplicate pairs of `data`.

    Args:
        data: A DataFrame, a Series or a list of names; or several DataFrames, in a list or a dict.
        name: The column of names, if it cannot be inferred.
        threshold: The lowest probability to list.
        options: The keywords of `Matches`, except those that only affect clusters and groups.

    Returns:
        One row per pair, best first.

    Raises:
        MatcherError: If a keyword or a column is invalid.
    """
    validate_threshold(threshold)
    for keyword in _CLUSTERING_KEYWORDS:
        if keyword in options:
            raise MatcherError(Parameter(keyword), " affects only clusters, so it goes with dedupe and not with pairs.")
    return Matches(data, name, **options).pairs(threshold)
