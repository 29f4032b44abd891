"""Find the duplicates within one list."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from matcher.api.scored_result import ScoredResult, restore_input_type, run_with_judge
from matcher.blocking.name_candidates import compute_name_cosines
from matcher.errors import MatcherError, Parameter, check_keywords
from matcher.io.sources import CombinedInput, Inputs
from matcher.io.tables.conversion import get_table_library
from matcher.io.tables.result_columns import append_result_columns, list_survivor_columns
from matcher.options import PAIRS_THRESHOLD, DedupeOptions, PairsOptions
from matcher.resolution.dedupe import DedupeRun, run_dedupe
from matcher.runtime.arrays import sort_unique
from matcher.runtime.hashing import hash_strings
from matcher.scoring.scale import SCORE_SCALE
from matcher.settings import expand_options, insert_descriptions

_LARGEST_CLUSTER_COUNT = 5  # listed in the summary
_COSINE_DECIMALS = 4


class Matches(ScoredResult[DedupeRun]):
    """A list that is blocked and scored once, and gives clusters at any threshold. It can be pickled.

    A method's `threshold` is the probability from 0.01 to 1 at which rows match; by default, the one given here.

    Args:
        data: A DataFrame, a Series or a list of names; or several DataFrames, in a list or in a dict by source name.
            Several are stacked, with their columns aligned by name and the added column `source`.
            For a polars or Arrow table, every result is of that type.
        {options}

    Raises:
        MatcherError: If a keyword, a column or one of the tables is invalid. So does every method.
    """

    __doc__ = __doc__ and insert_descriptions(__doc__, DedupeOptions)

    @expand_options(DedupeOptions)
    def __init__(self, data: Inputs | CombinedInput, options: DedupeOptions) -> None:
        super().__init__(run_with_judge(partial(run_dedupe, data), options), get_table_library(data))
        table = self.run.table
        self.frame = table.frame
        self.name, self.id, self.source = table.name_column, table.id_column, table.source_column
        self.amount = self.run.amounts and self.run.amounts.column_name
        self.settings = options.settings
        self.scored = self.run.scored

    @restore_input_type
    def dedupe(self, threshold: float | None = None) -> pd.DataFrame:
        """Cluster the rows.

        Returns:
            Every row, with `cluster_id`, `cluster_size`, `canonical_name`, `match_score` and, with `id`, `survivor_id`;
            with several inputs also `survivor_source`.
        """
        clusters = self.run.get_clusters(self._get_threshold(threshold))
        workers = self.run.create_workers()
        with workers.measure_stage("cluster"):
            columns = clusters.build_columns(workers.limit_for_rows(len(self.frame)))
            for result_name, column_name in list_survivor_columns(self.id, self.source).items():
                columns[result_name] = self.frame[column_name].array.take(self.run.select_survivors(clusters))
        return append_result_columns(self.frame, columns | self.run.get_group_columns(clusters))

    @restore_input_type
    def pairs(self, threshold: float = PAIRS_THRESHOLD) -> pd.DataFrame:
        """List the candidate pairs that score at least `threshold`.

        Returns:
            One row per pair, best first. A repeated row is paired only with the row that represents its equals.
        """
        left, right, scores = self.run.select_row_pairs(threshold)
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

    @restore_input_type
    def golden(self, threshold: float | None = None) -> pd.DataFrame:
        """Select each cluster's surviving row.

        Returns:
            One row per cluster, with `cluster_id`, `cluster_size`, `canonical_name` and, with `id`, `member_ids`.
            With several inputs, a member is written as SOURCE:ID.
        """
        from matcher.resolution.golden import build_golden_list

        clusters = self.run.get_clusters(self._get_threshold(threshold))
        with self.run.create_workers().measure_stage("golden"):
            return build_golden_list(self.run, clusters, self.run.fill_columns)

    @restore_input_type
    def totals(self, threshold: float | None = None) -> pd.DataFrame:
        """Sum the `amount` column exactly. Total rows and rows with no name are left out, and reported in `warnings`.

        Returns:
            One row per cluster, largest first: `cluster_id`, `canonical_name`, `rows` and `total`; with groups also
            `group_id`, `group_name` and `group_total`. With `by`, a cluster has a row for each value. Sums are
            decimals, or integers if every amount is one.

        Raises:
            MatcherError: If `amount` was not given.
        """
        from matcher.resolution.totals import convert_totals

        threshold = self._get_threshold(threshold)
        if self.amount is None:
            raise MatcherError("Totals need a column of amounts: select it with ", Parameter("amount"), ".")
        return convert_totals(self.run.get_totals(self.run.get_clusters(threshold)))

    @restore_input_type
    def changes(self, threshold: float | None = None) -> pd.DataFrame:
        """Compare the clusters with the previous result.

        Returns:
            The clusters that merged, split, were joined by new rows, are new or are gone.

        Raises:
            MatcherError: If `previous` was not given.
        """
        from matcher.resolution.incremental.changes import build_changes_table

        threshold = self._get_threshold(threshold)
        previous = self.run.previous
        if previous is None:
            raise MatcherError("Listing changes needs the previous result: pass it with ", Parameter("previous"), ".")
        clusters = self.run.get_clusters(threshold)
        return build_changes_table(
            clusters.changes, previous, clusters.row_of_label, clusters.ids, clusters.canonical_names
        )

    @restore_input_type
    def synonyms(self) -> pd.DataFrame:
        """Return the abbreviations, misspellings, compounds and affixes learned from the list, most frequent first."""
        from matcher.names.vocabulary.synonyms import build_synonym_table

        lexicon = self.scored.table.names.lexicon
        table: pd.DataFrame = build_synonym_table(lexicon.vocabulary, lexicon.rules.affixes).to_pandas()
        return table

    @check_keywords
    def summary(self, threshold: float | None = None) -> dict[str, Any]:
        """Return the run's counts, options, version and seconds by stage, as JSON-serializable values."""
        threshold = self._get_threshold(threshold)
        clusters = self.run.get_clusters(threshold)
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
        counts["duplicate_prior"] = self.scored.scorer.name_scorer.model.describe_prior()
        if self.source is not None:
            counts["sources"] = self.frame[self.source].value_counts(sort=False).to_dict()
        if group_columns := self.run.get_group_columns(clusters):
            counts["groups"] = len(sort_unique(hash_strings(group_columns["group_id"])))
        if self.run.amounts is not None:
            from matcher.resolution.totals import summarize_amounts

            is_named = self.scored.table.record_of_row >= 0
            counts["amounts"] = summarize_amounts(self.run.amounts, is_named, self.run.get_totals(clusters))
        change_counts = None
        if self.run.previous is not None:
            from matcher.resolution.incremental.changes import CHANGE_TYPES

            type_counts = np.bincount(clusters.changes.change_types, minlength=len(CHANGE_TYPES))
            change_counts = dict(zip(CHANGE_TYPES, type_counts.tolist(), strict=True))
        options = replace(self.run.options, name=self.name, id=self.id, threshold=threshold).describe()
        return self._build_summary(counts, options, change_counts)


@expand_options(DedupeOptions)
def dedupe(data: Inputs, options: DedupeOptions) -> pd.DataFrame:
    """Cluster the rows of `data` that are the same company. The arguments are those of `Matches`.

    Returns:
        Every row, in order, with the columns that `Matches.dedupe` adds.

    Raises:
        MatcherError: If a keyword, a column or one of the tables is invalid.
    """
    return Matches(data, **options.select_keywords(DedupeOptions)).dedupe()


@expand_options(PairsOptions)
def pairs(data: Inputs, options: PairsOptions) -> pd.DataFrame:
    """List the candidate duplicate pairs of `data`. The arguments are those of `Matches` that affect a score.

    Returns:
        One row for each pair that scores at least `threshold`, best first.

    Raises:
        MatcherError: If a keyword or a column is invalid.
    """
    return Matches(data, **options.select_keywords(DedupeOptions, "threshold")).pairs(options.threshold)
