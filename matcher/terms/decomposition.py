"""Fewer dimensions: latent semantic indexing, its centered variant PCA, and topics."""

import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from matcher.errors import MatcherError, validate_choice, validate_positive_int
from matcher.io.tables.formatting import wrap_notebook_html
from matcher.runtime.arrays import IntArray, sort_unique
from matcher.terms.document_terms import DocumentTerms
from matcher.terms.labeled_matrix import LabeledMatrix, compute_row_norms, find_top_indices

MAX_COORDINATES = 500_000_000
_MIN_PROJECTED_FRACTION = 1e-9  # a query that keeps less of its norm than this has no direction in the space


@dataclass(frozen=True, repr=False, eq=False)
class Space:
    """The coordinates of `documents` (U S) and of `terms` (V S), and the scikit-learn `model` that found them."""

    source: DocumentTerms
    model: Any
    documents: LabeledMatrix
    terms: LabeledMatrix

    @property
    def explained(self) -> "pd.Series[float]":
        """The fraction of the matrix's variance along each dimension."""
        return pd.Series(self.model.explained_variance_ratio_, self.documents.columns, name="explained")

    def project(self, documents: Any) -> LabeledMatrix:
        """The coordinates of new documents."""
        transformed = self.source.transform(documents)
        return LabeledMatrix(self.model.transform(transformed.matrix), transformed.rows, self.documents.columns)

    def search(self, query: Any, *, count: int = 10) -> pd.DataFrame:
        """The documents nearest to a new one in this space. They need not share a term with it."""
        row, norm = self.source.transform_query(query)
        point = self.model.transform(row)
        projected_norm = compute_row_norms(point)[0]
        return self.documents.rank_by_cosine(
            point[0] / (projected_norm if row.nnz and projected_norm > _MIN_PROJECTED_FRACTION * norm else np.inf),
            count=count,
        )

    def nearest(self, document: Hashable, *, count: int = 10) -> pd.DataFrame:
        return self.documents.nearest(document, count=count)

    def nearest_terms(self, term: Hashable, *, count: int = 10) -> pd.DataFrame:
        return self.terms.nearest(term, count=count)

    def __repr__(self) -> str:
        return repr(self.documents)

    def _repr_html_(self) -> str:
        return self.documents._repr_html_()


def validate_component_count(matrix: DocumentTerms, component_count: int, component_noun: str) -> None:
    if not isinstance(matrix, DocumentTerms):
        raise MatcherError("Expected a matrix made by from_names, from_texts or from_counts.")
    if min(matrix.shape) < 2 or not matrix.matrix.nnz:
        raise MatcherError(
            f"To find {component_noun}, the matrix needs at least two documents and two terms, and some counts."
        )
    max_count = min(*matrix.shape, MAX_COORDINATES // sum(matrix.shape))
    if not (isinstance(component_count, numbers.Integral) and 1 <= component_count <= max_count):
        raise MatcherError(
            f"The number of {component_noun} must be from 1 to {max_count:,} for this matrix, not {component_count!r}."
        )


def create_truncated_svd(dimensions: int, shape: tuple[int, int]) -> Any:
    from sklearn.decomposition import TruncatedSVD

    # ARPACK is exact but cannot give every dimension. The randomized method is exact only then.
    algorithm = "arpack" if dimensions < min(shape) else "randomized"
    return TruncatedSVD(dimensions, algorithm=algorithm, random_state=0)


def limit_blas_threads() -> Any:
    """These products are tall and thin, so more threads mostly wait for each other, above all on a busy machine."""
    return threadpool_limits(1)


def _fit_space(source: DocumentTerms, model: Any, rows: Any) -> Space:
    with limit_blas_threads(), np.errstate(invalid="ignore", divide="ignore"):  # equal rows have no variance to divide
        points = model.fit_transform(rows)
    axes = pd.RangeIndex(1, points.shape[1] + 1, name="dimension")
    terms = LabeledMatrix(model.components_.T * model.singular_values_, source.columns, axes)
    return Space(source, model, LabeledMatrix(points, source.rows, axes), terms)


def lsi(matrix: DocumentTerms, dimensions: int = 2) -> Space:
    """Compute the truncated SVD of a weighted matrix (latent semantic indexing).

    Args:
        matrix: A result of `from_names`, `from_texts` or `from_counts`.
        dimensions: The number of components.

    Returns:
        The coordinates of the documents and of the terms.

    Raises:
        MatcherError: `dimensions` exceeds the smaller side of `matrix`.
    """
    validate_component_count(matrix, dimensions, "dimensions")
    return _fit_space(matrix, create_truncated_svd(dimensions, matrix.shape), matrix.matrix)


def pca(matrix: DocumentTerms, dimensions: int = 2) -> Space:
    """Compute the truncated SVD of the centered matrix, without making it dense.

    Args:
        matrix: A result of `from_names`, `from_texts` or `from_counts`.
        dimensions: The number of components.

    Returns:
        The coordinates of the documents and of the terms.

    Raises:
        MatcherError: `dimensions` exceeds the smaller side of `matrix`, or all its rows are equal.
    """
    from sklearn.decomposition import PCA

    validate_component_count(matrix, dimensions, "dimensions")
    rows = matrix.matrix
    if not (rows.max(axis=0) - rows.min(axis=0)).count_nonzero():
        raise MatcherError("The documents are all alike, so they have no principal components.")
    if dimensions < min(matrix.shape):
        return _fit_space(matrix, PCA(dimensions, svd_solver="arpack", random_state=0), rows)
    # With every dimension, the answer is as large as the dense matrix.
    return _fit_space(matrix, PCA(dimensions, svd_solver="full"), rows.toarray())


METHODS = ("lsa", "plsa", "nmf", "lda", "k-means")
SAMPLE_SIZE = 10_000


@dataclass(frozen=True, repr=False, eq=False)
class Topics:
    """`terms` has each topic's weight for each term of the documents that the scikit-learn `model` was fitted on."""

    source: DocumentTerms
    method: str
    model: Any
    terms: LabeledMatrix
    fitted_columns: IntArray

    def top_terms(self, count: int = 8) -> pd.DataFrame:
        """A row for each topic, with its heaviest terms first."""
        validate_positive_int("count", count)
        rows = [self.terms.columns[find_top_indices(weights, count)].tolist() for weights in self.terms.matrix]
        return pd.DataFrame(rows, self.terms.rows, dtype=object).rename(columns=lambda index: index + 1).fillna("")

    @cached_property
    def documents(self) -> LabeledMatrix:
        """Each document's weight in each topic, computed on first use. By k-means it is in one topic."""
        return self._compute_weights(self.source)

    def project(self, documents: Any) -> LabeledMatrix:
        """New documents' weights in each topic."""
        return self._compute_weights(self.source.transform(documents))

    def _compute_weights(self, documents: LabeledMatrix) -> LabeledMatrix:
        """A document with none of the model's terms is in no topic."""
        rows = documents.matrix[:, self.fitted_columns]
        nonempty_rows = np.flatnonzero(np.diff(rows.indptr))
        weights = np.zeros((rows.shape[0], len(self.terms.rows)))
        if len(nonempty_rows) and self.method == "k-means":
            weights[nonempty_rows, self.model.predict(rows[nonempty_rows])] = 1
        elif len(nonempty_rows):
            weights[nonempty_rows] = self.model.transform(rows[nonempty_rows])
        return LabeledMatrix(weights, documents.rows, self.terms.rows)

    def __repr__(self) -> str:
        return self.top_terms().to_string()

    def _repr_html_(self) -> str:
        return wrap_notebook_html(self.top_terms().to_html())


def _create_model(method: str, count: int, shape: tuple[int, int], seed: int) -> Any:
    from sklearn import cluster, decomposition

    match method:
        case "lsa":
            return create_truncated_svd(count, shape)
        case "plsa":
            return decomposition.NMF(
                count, init="nndsvda", beta_loss="kullback-leibler", solver="mu", max_iter=1000, random_state=seed
            )
        case "nmf":
            return decomposition.NMF(count, init="nndsvda", max_iter=1000, random_state=seed)
        case "lda":
            return decomposition.LatentDirichletAllocation(count, random_state=seed)
    return cluster.KMeans(count, n_init=10, random_state=seed)


def topics(
    matrix: DocumentTerms, count: int = 10, *, method: str = "nmf", sample: int | None = SAMPLE_SIZE, seed: int = 0
) -> Topics:
    """Fit a topic model.

    Args:
        matrix: A result of `from_names`, `from_texts` or `from_counts`.
        count: The number of topics.
        method: "lsa", "plsa" (NMF with KL loss), "nmf", "lda" (on unweighted counts) or "k-means" (on unit rows).
        sample: The most documents to fit on; None takes them all.
        seed: Seeds the sample and the model.

    Returns:
        The topics' term weights, and the fitted model.

    Raises:
        MatcherError: An option is invalid, or the matrix is too small for `count` topics.
    """
    validate_choice("method", method, METHODS)
    validate_positive_int("sample", sample)
    validate_component_count(matrix, count, "topics")
    if method == "lda":
        matrix = matrix.weighted(tf="count", idf="none", unit=False)
    elif method == "k-means":
        matrix = matrix.weighted(unit=True)
    sampled_rows = np.flatnonzero(np.diff(matrix.matrix.indptr))
    if sample is not None and len(sampled_rows) > sample:
        sampled_rows = np.sort(np.random.default_rng(seed).choice(sampled_rows, sample, replace=False))
    rows = matrix.matrix[sampled_rows]
    used_columns = sort_unique(rows.indices)
    rows = rows[:, used_columns]
    if min(rows.shape) < max(count, 2):
        raise MatcherError(
            f"{len(sampled_rows):,} documents with {len(used_columns):,} terms are too few for {count} topics."
        )
    model = _create_model(method, count, rows.shape, seed)
    with limit_blas_threads():
        model.fit(rows)
    weights = model.cluster_centers_ if method == "k-means" else model.components_
    terms = LabeledMatrix(weights, pd.RangeIndex(1, count + 1, name="topic"), matrix.columns[used_columns])
    return Topics(matrix, method, model, terms, used_columns)
