"""A matrix whose rows and columns have labels, and the cosines between its rows."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from matcher.errors import MatcherError, validate_positive_int
from matcher.io.tables.formatting import wrap_notebook_html
from matcher.runtime.arrays import FloatArray, IntArray

MAX_DENSE_CELLS = 50_000_000
_SHOWN_ROWS = 20
_SHOWN_COLUMNS = 20
_TIE_DECIMALS = 12
_ROUNDING_NOISE = 1e-9


def compute_row_norms(matrix: Any) -> FloatArray:
    return np.sqrt((matrix * matrix).sum(axis=1))


def to_dense(matrix: Any) -> FloatArray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def find_top_indices(values: FloatArray, count: int | None) -> IntArray:
    """The indices of the largest positive values, largest first and ties in order. None takes them all."""
    values = values.round(_TIE_DECIMALS)
    count = count or len(values)
    cutoff = np.partition(values, -count)[-count] if count < len(values) else 0
    indices = np.flatnonzero((values >= cutoff) & (values > 0))
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def find_label_indices(labels: "pd.Index[Any]", requested_labels: Iterable[Hashable]) -> list[int]:
    """Return the index of the first occurrence of each label."""
    indices = []
    for label in requested_labels:
        matching_indices = np.flatnonzero(labels == label)
        if not len(matching_indices):
            raise MatcherError(f"The matrix has no {labels.name} {label!r}.")
        indices.append(int(matching_indices[0]))
    return indices


@dataclass(frozen=True, repr=False, eq=False)
class LabeledMatrix:
    """`matrix` is a scipy sparse array, or a numpy array where it contains coordinates. Labels may repeat."""

    matrix: Any
    rows: "pd.Index[Any]"
    columns: "pd.Index[Any]"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @cached_property
    def T(self) -> "LabeledMatrix":
        transposed = self.matrix.T
        return LabeledMatrix(transposed.tocsr() if sparse.issparse(transposed) else transposed, self.columns, self.rows)

    def select(
        self, *, rows: Iterable[Hashable] | None = None, columns: Iterable[Hashable] | None = None
    ) -> "LabeledMatrix":
        """The part with these labels, in their order."""
        row_indices = slice(None) if rows is None else find_label_indices(self.rows, rows)
        column_indices = slice(None) if columns is None else find_label_indices(self.columns, columns)
        return LabeledMatrix(
            self.matrix[row_indices][:, column_indices], self.rows[row_indices], self.columns[column_indices]
        )

    def to_frame(self) -> pd.DataFrame:
        """An ordinary, dense table."""
        if sparse.issparse(self.matrix) and len(self.rows) * len(self.columns) > MAX_DENSE_CELLS:
            raise MatcherError(f"A table of {self._shape_text} is too large to make dense: use select() or .matrix.")
        return pd.DataFrame(to_dense(self.matrix), self.rows, self.columns)

    def cosine(self, a: Hashable, b: Hashable) -> float:
        """The cosine between two rows. It is 0 if either is empty."""
        left, right = find_label_indices(self.rows, [a, b])
        product = (self.matrix[[left]] * self.matrix[[right]]).sum()
        return float(product / (self._norms[left] * self._norms[right]))

    def nearest(self, row: Hashable, *, count: int = 10) -> pd.DataFrame:
        """The other rows with the highest positive cosine to this one, indexed by position."""
        [index] = find_label_indices(self.rows, [row])
        direction = to_dense(self.matrix[[index]])[0] / self._norms[index]
        return self.rank_by_cosine(direction, count=count, excluded_index=index)

    def rank_by_cosine(
        self, direction: FloatArray, *, count: int = 10, excluded_index: int | None = None
    ) -> pd.DataFrame:
        """The rows nearest to a unit vector."""
        validate_positive_int("count", count)
        cosines = np.minimum(self.matrix @ direction / self._norms, 1)
        if excluded_index is not None:
            cosines[excluded_index] = 0
        indices = find_top_indices(cosines, count)
        return pd.DataFrame({self.rows.name: self.rows[indices], "cosine": cosines[indices]}, index=indices)

    @cached_property
    def _norms(self) -> FloatArray:
        """Infinite for a row with no direction, so that its cosines are 0. A projection leaves such a row as noise."""
        norms = compute_row_norms(self.matrix)
        noise = 0 if sparse.issparse(self.matrix) else _ROUNDING_NOISE * norms.max(initial=0)
        return np.where(norms > noise, norms, np.inf)

    @property
    def _shape_text(self) -> str:
        return f"{len(self.rows):,} {self.rows.name}s by {len(self.columns):,} {self.columns.name}s"

    def _build_preview(self) -> tuple[pd.DataFrame, str]:
        """The first rows, with the columns that they use, and a line that says so."""
        head = self.matrix[:_SHOWN_ROWS]
        column_indices = np.arange(len(self.columns))
        if len(column_indices) > _SHOWN_COLUMNS:
            column_indices = np.unique(head.nonzero()[1][: _SHOWN_COLUMNS * _SHOWN_ROWS], return_index=True)[1]
            column_indices = head.nonzero()[1][np.sort(column_indices)[:_SHOWN_COLUMNS]]
        table = pd.DataFrame(to_dense(head[:, column_indices]), self.rows[:_SHOWN_ROWS], self.columns[column_indices])
        suffix = "" if table.shape == self.shape else f", of which {len(table)} by {len(column_indices)} are shown"
        return table, self._shape_text + suffix

    def __repr__(self) -> str:
        table, caption = self._build_preview()
        return f"{table.to_string(float_format=_format_number)}\n{caption}"

    def _repr_html_(self) -> str:
        table, caption = self._build_preview()
        html = table.to_html(float_format=_format_number)
        return wrap_notebook_html(f"{html}<p>{caption}</p>")


def _format_number(value: float) -> str:
    return f"{round(value, 4) + 0.0:.10g}"
