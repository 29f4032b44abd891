"""Evaluate a result against a user's own labels."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from matcher.api.training.metrics import compute_bcubed_inclusive, compute_pair_accuracy, count_cluster_sizes
from matcher.errors import MatcherError, Parameter, check_keywords
from matcher.io.tables.column_lookup import find_column, find_name_column
from matcher.io.tables.conversion import is_table, to_frame, to_strings
from matcher.io.tables.formatting import wrap_notebook_html

_MAX_DISPLAYED_ERRORS = 10


class Scores(NamedTuple):
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The accuracy of a result.

    Attributes:
        pairwise: Over pairs of rows. For a link, the pairs are its matches.
        b_cubed: B-cubed in which each row counts itself. None for a link.
        wrong: The false positives, worst first.
        missed: The false negatives, worst first.
    """

    row_count: int
    unlabeled_count: int
    pairwise: Scores
    b_cubed: Scores | None
    wrong: pd.DataFrame
    missed: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return precision, recall and F1, with one row per measure."""
        measures = {"pairwise": self.pairwise, "B-cubed": self.b_cubed}
        return pd.DataFrame.from_dict(
            {key: value for key, value in measures.items() if value}, "index", columns=list(Scores._fields)
        )

    def _build_sections(self) -> list[tuple[str, pd.DataFrame]]:
        excluded = f", leaving out {self.unlabeled_count:,} with no label" if self.unlabeled_count else ""
        sections = [(f"{self.row_count:,} rows{excluded}", self.to_frame().round(3).reset_index(names="measure"))]
        for title, errors in (("Wrongly matched", self.wrong), ("Missed", self.missed)):
            if len(errors):
                sections.append((f"{title}: {len(errors):,}, worst first", errors.head(_MAX_DISPLAYED_ERRORS)))
        return sections

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{table.to_string(index=False, max_colwidth=48)}" for title, table in self._build_sections()
        )

    def _repr_html_(self) -> str:
        sections = "".join(
            f"<p>{escape(title)}</p>{table.to_html(index=False)}" for title, table in self._build_sections()
        )
        return wrap_notebook_html(sections)


@check_keywords
def evaluate(
    result: pd.DataFrame, truth: Hashable, *, found: Hashable | None = None, name: Hashable | None = None
) -> Evaluation:
    """Compute the precision, recall and F1 of a result, and list its worst errors.

    Args:
        result: A result of `dedupe` or `link`.
        truth: The column of true labels. For a dedupe, the rows of one company share a value, and rows with a blank
            are excluded. For a link, it has the correct reference row's id, or is blank if there is none.
        found: The column of predicted labels. The default is `cluster_id`, or for a link the `ref_` column that
            agrees most with `truth`.
        name: The column of names to show with the errors, if it cannot be inferred.

    Returns:
        An `Evaluation`, which prints as text and displays as HTML.

    Raises:
        MatcherError: If `result` is not a result, or a column is missing.
    """
    result = to_frame(result) if is_table(result) else result
    if not isinstance(result, pd.DataFrame) or not (found or {"cluster_id", "match_status"} & set(result.columns)):
        raise MatcherError("Expected a result of dedupe or link, with its cluster_id or match_status column.")
    truth = find_column(result, truth, "truth")
    try:
        names = _read_strings(result[find_name_column(result.drop(columns=truth), name)])
    except MatcherError:
        if name is not None:
            raise
        names = pd.Series([f"row {row}" for row in range(len(result))], dtype=str)
    rows = pd.DataFrame({"name": names, "truth": _read_strings(result[truth])})
    result_columns = [column for column in result.columns if column in ("cluster_id", "match_status")]
    is_link = result_columns[-1:] == ["match_status"]
    if found is None:
        found = _infer_reference_id_column(result, truth, rows.truth) if is_link else "cluster_id"
    rows["found"] = _read_strings(result[find_column(result, found, "found")])
    return _evaluate_links(rows) if is_link else _evaluate_clusters(rows)


def _read_strings(column: "pd.Series[str]") -> "pd.Series[str]":
    strings: pd.Series[str] = pc.utf8_trim_whitespace(to_strings(column)).to_pandas()
    return strings


def _infer_reference_id_column(result: pd.DataFrame, truth: Hashable, true_ids: "pd.Series[str]") -> Hashable:
    columns = [column for column in result.columns if str(column).startswith("ref_")]
    agreement_counts = [((_read_strings(result[column]) == true_ids) & (true_ids != "")).sum() for column in columns]
    if not any(agreement_counts):
        raise MatcherError(
            f"No ref_ column contains any of the ids in {truth!r}: choose one with ", Parameter("found"), "."
        )
    return columns[int(np.argmax(agreement_counts))]


def _evaluate_links(rows: pd.DataFrame) -> Evaluation:
    is_predicted = rows.found != ""
    is_actual = rows.truth != ""
    is_correct = rows.found == rows.truth
    return Evaluation(
        row_count=len(rows),
        unlabeled_count=0,
        pairwise=Scores(*compute_pair_accuracy((is_predicted & is_correct).sum(), is_predicted.sum(), is_actual.sum())),
        b_cubed=None,
        wrong=rows[is_predicted & ~is_correct],
        missed=rows[is_actual & ~is_predicted],
    )


def _evaluate_clusters(all_rows: pd.DataFrame) -> Evaluation:
    rows = all_rows[all_rows.truth != ""]
    overlap_sizes, predicted_sizes, actual_sizes = count_cluster_sizes(rows.found, rows.truth)
    b_cubed = compute_bcubed_inclusive(overlap_sizes, predicted_sizes, actual_sizes)
    rows = rows.assign(overlap_size=overlap_sizes)
    wrong = _list_divided_groups(rows.assign(pairs=predicted_sizes - overlap_sizes), "found", "truth")
    return Evaluation(
        row_count=len(rows),
        unlabeled_count=len(all_rows) - len(rows),
        pairwise=Scores(
            *compute_pair_accuracy(*((sizes - 1).sum() for sizes in (overlap_sizes, predicted_sizes, actual_sizes)))
        ),
        b_cubed=Scores(*b_cubed, b_cubed.f1),
        wrong=wrong.rename(columns={"found": "cluster_id"}),
        missed=_list_divided_groups(rows.assign(pairs=actual_sizes - overlap_sizes), "truth", "found"),
    )


def _list_divided_groups(rows: pd.DataFrame, group_column: str, dividing_column: str) -> pd.DataFrame:
    """List the groups that `dividing_column` divides, with the affected pair count and names from two largest parts."""
    rows = rows[rows.pairs > 0].sort_values(["overlap_size", "name"], ascending=[False, True])
    parts = rows.drop_duplicates([group_column, dividing_column]).set_index(group_column)
    part_ranks = parts.groupby(level=0).cumcount().to_numpy()
    columns = {
        "pairs": rows.groupby(group_column).pairs.sum() // 2,
        "name": parts.name[part_ranks == 0],
        "other_name": parts.name[part_ranks == 1],
    }
    return pd.DataFrame(columns).sort_values("pairs", ascending=False, kind="stable").reset_index(names=group_column)
