"""Plots of a run and of a matrix. Each draws on `ax`, or on a new figure, and returns the matplotlib axes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from matcher.api.evaluation import evaluate
from matcher.api.matches import Matches
from matcher.errors import MIN_THRESHOLD, MatcherError, Parameter, validate_choice, validate_positive_int
from matcher.io.tables.conversion import to_strings
from matcher.names.vocabulary.weighting import compute_idf
from matcher.options import DEDUPE_THRESHOLD
from matcher.runtime.resources import import_optional
from matcher.settings import IDF_SCHEMES
from matcher.terms.decomposition import Space, lsi
from matcher.terms.document_terms import DocumentTerms
from matcher.terms.labeled_matrix import LabeledMatrix, compute_row_norms, to_dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MAX_NODES = 20
MAX_ARROWS = 40
MAX_POINTS = 20_000
_MAX_LABEL_LENGTH = 40
# A name with two dollar signs is not a formula.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def _ensure_axes(ax: "Axes | None", **options: Any) -> "Axes":
    if ax is not None:
        return ax
    figure = import_optional("matplotlib.pyplot", "notebook").figure(figsize=(7, 4.4), layout="constrained")
    ax = figure.add_subplot(**options)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _format_label(value: Hashable) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _validate_type(value: Any, expected_type: Any, description: str) -> None:
    if not isinstance(value, expected_type):
        raise MatcherError(f"This plot takes {description}, not a {type(value).__name__}.")


def scores(matches: Matches, *, threshold: float = DEDUPE_THRESHOLD, ax: "Axes | None" = None) -> "Axes":
    """The spread of the pairs' scores. Few pairs near the threshold mean that its exact value matters little."""
    _validate_type(matches, Matches, "a matcher.Matches")
    ax = _ensure_axes(ax)
    ax.hist(matches.pairs(MIN_THRESHOLD).match_score, np.linspace(0, 1, 41).tolist(), edgecolor="white")
    ax.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:g}")
    _set_count_scale(ax)
    ax.set(xlabel="match score", ylabel="pairs", title="Scores of the candidate pairs")
    ax.legend(frameon=False)
    return ax


def _set_count_scale(ax: "Axes") -> None:
    """Logarithmic, with space for a count of 0 or 1."""
    ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    ax.set_ylim(0, max(ax.get_ylim()[1], 1) * 1.5)
    ax.yaxis.set_major_formatter("{x:,.0f}")


def cluster_sizes(result: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """How many clusters of each size a result of `dedupe` has. A lone bar far to the right deserves a look."""
    if not isinstance(result, pd.DataFrame) or "cluster_id" not in result.columns:
        raise MatcherError("This plot takes a result of dedupe, with its cluster_id column.")
    clusters = result["cluster_id"].value_counts().value_counts().sort_index()
    ax = _ensure_axes(ax)
    ax.bar(clusters.index, clusters, edgecolor="C0")  # the edge keeps a thin bar visible
    _set_count_scale(ax)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="rows in the cluster", ylabel="clusters", title="Cluster sizes")
    return ax


def cluster(
    matches: Matches, cluster_id: str, *, threshold: float = DEDUPE_THRESHOLD, ax: "Axes | None" = None
) -> "Axes":
    """One cluster as a graph of its most frequent raw names. A line is a scored pair, dashed if below the threshold."""
    _validate_type(matches, Matches, "a matcher.Matches")
    result = matches.dedupe(threshold)
    rows = np.flatnonzero(result["cluster_id"] == cluster_id)
    if not len(rows):
        raise MatcherError(f"There is no cluster {cluster_id!r} at the threshold {threshold:g}.")
    raw_name_counts = pd.Series(to_strings(matches.frame[matches.name]).take(rows).to_pylist()).value_counts()
    shown = raw_name_counts.head(MAX_NODES)
    angles = np.pi / 2 + 2 * np.pi * (np.arange(len(shown)) + 0.5) / len(shown)
    points = dict(zip(shown.index, zip(np.cos(angles), np.sin(angles), strict=True), strict=True))
    pairs = matches.pairs(MIN_THRESHOLD)
    pairs = pairs[pairs.left_row.isin(rows) & pairs.right_row.isin(rows) & (pairs.left_name != pairs.right_name)]
    pairs = pairs[pairs.left_name.isin(shown.index) & pairs.right_name.isin(shown.index)]
    edges: dict[tuple[str, ...], float] = {}
    for left, right, score in zip(pairs.left_name, pairs.right_name, pairs.match_score, strict=True):
        edges.setdefault(tuple(sorted((left, right))), score)

    ax = _ensure_axes(ax)
    for ends, score in edges.items():
        line = np.array([points[end] for end in ends])
        ax.plot(*line.T, "-" if score >= threshold else "--", color="grey", linewidth=0.5 + 2 * score, zorder=1)
        if len(edges) <= MAX_NODES:
            x, y = (0.6, 0.4) @ line
            ax.text(x, y, f"{score:.2f}", ha="center", va="center", size=8, backgroundcolor="white")
    ax.scatter(np.cos(angles), np.sin(angles), s=120, zorder=2)
    for (raw_name, (x, y)), row_count in zip(points.items(), shown, strict=True):
        side = "center" if abs(x) < 0.01 else "left" if x > 0 else "right"
        text = _format_label(raw_name) + (f" ({row_count} rows)" if row_count > 1 else "")
        ax.text(1.13 * x, 1.13 * y, text, ha=side, va="center", size=8, **_AS_TEXT)
    part = f", {len(shown)} of {len(raw_name_counts):,} spellings" if len(shown) < len(raw_name_counts) else ""
    ax.set_title(f"{_format_label(result['canonical_name'].iloc[rows[0]])}: {len(rows):,} rows{part}", **_AS_TEXT)
    ax.set(xlim=(-2.8, 2.8), ylim=(-1.3, 1.3))
    ax.set_axis_off()
    return ax


def precision_recall(
    matches: Matches, truth: Hashable, *, thresholds: Iterable[float] = THRESHOLDS, ax: "Axes | None" = None
) -> "Axes":
    """Pairwise precision, recall and F1 at each threshold, against the column `truth`. Only clustering is redone."""
    _validate_type(matches, Matches, "a matcher.Matches")
    scores_by_threshold = {
        threshold: evaluate(matches.dedupe(threshold), truth, name=matches.name).pairwise
        for threshold in sorted(thresholds)
    }
    ax = _ensure_axes(ax)
    for index, (label, style) in enumerate({"precision": "o-", "recall": "s-", "F1": ":"}.items()):
        ax.plot(
            list(scores_by_threshold),
            [metrics[index] for metrics in scores_by_threshold.values()],
            style,
            markersize=4,
            label=label,
        )
    ax.set(xlabel="threshold", ylabel="pairwise", xlim=(0, 1), title="Precision and recall")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def arrows(
    matrix: LabeledMatrix,
    axes: Sequence[Hashable],
    *,
    rows: Iterable[Hashable] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Rows as arrows from the origin, on two or three of the columns. For terms as arrows, pass `matrix.T`."""
    _validate_type(matrix, LabeledMatrix, "a labeled matrix")
    if isinstance(axes, str) or len(axes) not in (2, 3):
        raise MatcherError(f"Choose a list of two or three {matrix.columns.name}s as the axes.")
    part = matrix.select(rows=rows, columns=axes)
    drawn = np.flatnonzero(compute_row_norms(part.matrix))
    if len(drawn) > MAX_ARROWS:
        raise MatcherError(f"{len(drawn):,} arrows are too many to read: choose at most {MAX_ARROWS} with rows.")
    tips, is_2d = to_dense(part.matrix[drawn]), len(axes) == 2
    if ax is not None and is_2d == (ax.name == "3d"):
        raise MatcherError('Three axes need an ax made with projection="3d", and two need one made without.')
    canvas: Any = _ensure_axes(ax, projection=None if is_2d else "3d")
    labels: dict[tuple[float, ...], list[str]] = {}
    for tip, row in zip(tips.round(9).tolist(), part.rows[drawn], strict=True):
        labels.setdefault(tuple(tip), []).append(_format_label(row))
    for index, (tip, names) in enumerate(labels.items()):
        color = f"C{index}"
        if is_2d:
            style = {"arrowstyle": "-|>", "color": color, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
            canvas.annotate("", tip, (0, 0), arrowprops=style)
        else:
            canvas.quiver(0, 0, 0, *tip, color=color, arrow_length_ratio=0.08)
        text, side = "\n".join(f" {name}" for name in names), "left" if is_2d else "center"
        canvas.text(*tip, text, color=color, ha=side, va="bottom", **_AS_TEXT)
    for letter, label, values in zip("xyz", axes, tips.T, strict=False):
        low, high = values.min(initial=0), values.max(initial=0)
        span = high - low or 1
        getattr(canvas, f"set_{letter}label")(_format_label(label), **_AS_TEXT)
        getattr(canvas, f"set_{letter}lim")(low - 0.04 * span, high + (0.3 if letter == "x" else 0.12) * span)
    if not is_2d:
        canvas.set_box_aspect(None, zoom=0.88)
        canvas.locator_params(nbins=4)
    return canvas


def lsi_map(
    space: Space | DocumentTerms, *, of: str = "documents", labels: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """The documents, or the terms, on the first two dimensions. The outermost are labeled, where there is room."""
    _validate_type(space, Space | DocumentTerms, "a result of lsi or pca, or a document-term matrix")
    space = space if isinstance(space, Space) else lsi(space, 2)
    validate_choice("of", of, ("documents", "terms"))
    if space.documents.shape[1] < 2:
        raise MatcherError(Parameter("space"), " must have at least two dimensions; got 1.")
    coordinates: LabeledMatrix = getattr(space, of)
    points = coordinates.matrix[:, :2]
    outermost = np.argsort(-compute_row_norms(points), kind="stable")
    # Evenly through that order, so that a long list keeps its shape.
    drawn = outermost[:: -(-len(points) // MAX_POINTS)]
    ax = _ensure_axes(ax)
    ax.margins(0.12)
    ax.scatter(points[drawn, 0], points[drawn, 1], s=18, alpha=0.6, linewidths=0)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    scaled = (points[drawn] - (left, bottom)) / (right - left, top - bottom)
    is_available = np.ones(len(drawn), bool)
    for _ in range(labels):
        if not is_available.any():
            break
        index = is_available.argmax()
        on_left = scaled[index, 0] > 0.6
        text, side = f"  {_format_label(coordinates.rows[drawn[index]])}  ", "right" if on_left else "left"
        ax.text(points[drawn[index], 0], points[drawn[index], 1], text, size=8, ha=side, va="center", **_AS_TEXT)
        is_available &= (np.abs(scaled - scaled[index]) > (0.45, 0.045)).any(axis=1)
    part = f", {len(drawn):,} of {len(points):,}" if len(drawn) < len(points) else ""
    ax.set(xlabel="dimension 1", ylabel="dimension 2", title=f"{of.capitalize()} in two dimensions{part}")
    return ax


def idf_curves(documents: int = 100, *, ax: "Axes | None" = None) -> "Axes":
    """The weight that each IDF gives a term, by how many of the documents contain it."""
    validate_positive_int("documents", documents)
    document_frequencies = np.unique(np.geomspace(1, documents, 200).round())
    ax = _ensure_axes(ax)
    for scheme in IDF_SCHEMES:
        ax.plot(document_frequencies, compute_idf(document_frequencies, documents, scheme), label=scheme)
    # The ratio would flatten all the others.
    ax.set(ylim=(0, 2 * (1 + np.log(documents))), ylabel="weight", title="Inverse document frequency")
    ax.set_xlabel(f"documents that contain the term, of {documents:,}")
    ax.legend(frameon=False)
    return ax
