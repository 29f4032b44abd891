"""Fewer dimensions: latent semantic indexing, and its centered variant, PCA."""

import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from matcher.errors import MatcherError
from matcher.terms.document_terms import DocumentTerms
from matcher.terms.labeled_matrix import LabeledMatrix, compute_row_norms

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
