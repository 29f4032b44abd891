"""How counts become rows of a matrix: which terms are kept, and what each weighs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from matcher.names.vocabulary.weighting import compute_idf, compute_tf, normalize_rows
from matcher.runtime.arrays import Float64Array, FloatArray, IntArray
from matcher.terms.counting import NameCounter, TermCounts, add_collocations, count_table
from matcher.terms.labeled_matrix import compute_row_norms


@dataclass(frozen=True)
class TermFilter:
    stop_terms: list[Any]
    keep: Callable[[str], bool] | None

    def __call__(self, term_counts: TermCounts) -> TermCounts:
        is_kept = ~term_counts.terms.isin(self.stop_terms)
        if self.keep is not None:
            is_kept &= np.array([bool(self.keep(term)) for term in term_counts.terms.tolist()], bool)
        return term_counts if is_kept.all() else term_counts.select_terms(np.flatnonzero(is_kept))


@dataclass(frozen=True)
class Weighting:
    """The fitted state that transforms new documents. It contains none of the documents that it was fitted on."""

    count: Callable[[Any], TermCounts]
    filter: TermFilter
    has_collocations: bool
    terms: "pd.Index[Any]"
    document_frequencies: Float64Array | IntArray
    document_count: float
    tf: str
    idf: str
    unit: bool

    def compute_weights(self, counts: Any, document_frequencies: Float64Array | IntArray) -> Any:
        weights = compute_tf(counts.data, counts.indptr, self.tf)
        weights = weights * compute_idf(document_frequencies, self.document_count, self.idf)[counts.indices]
        weights = normalize_rows(weights, counts.indptr) if self.unit else weights
        return sparse.csr_array((weights, counts.indices, counts.indptr), counts.shape)

    def transform(self, documents: Any) -> tuple[Any, FloatArray, "pd.Index[Any]"]:
        """New documents' rows, their norms and their labels. A new term has no column, but adds to the norm."""
        term_counts = self.filter(self._count_terms(documents))
        if self.has_collocations:
            word_count = len(term_counts.terms)
            term_counts = add_collocations(term_counts, 1)
            is_word = np.arange(len(term_counts.terms)) < word_count
            term_counts = term_counts.select_terms(
                np.flatnonzero(is_word | (self.terms.get_indexer(term_counts.terms) >= 0))
            )
        columns = self.terms.get_indexer(term_counts.terms)
        known_indices = np.flatnonzero(columns >= 0)
        # Only names have a frequency from outside the matrix: that of the built-in word counts.
        document_frequencies = term_counts.document_frequencies.astype(float) * isinstance(self.count, NameCounter)
        document_frequencies[known_indices] = self.document_frequencies[columns[known_indices]]
        all_weights = self.compute_weights(term_counts.counts, document_frequencies)[term_counts.document_of_row]
        known_weights = all_weights[:, known_indices]
        column_indices = columns[known_indices].astype(np.int32)[known_weights.indices]
        rows = sparse.csr_array(
            (known_weights.data, column_indices, known_weights.indptr.astype(np.int32)),
            (all_weights.shape[0], len(self.terms)),
        )
        return rows.sorted_indices(), compute_row_norms(all_weights), term_counts.labels

    def _count_terms(self, documents: Any) -> TermCounts:
        if self.count is not count_table:
            return self.count([documents] if isinstance(documents, str) else documents)
        return count_table(documents, terms=None if isinstance(documents, pd.DataFrame) else self.terms)


def compute_stop_terms(count: Callable[[Any], TermCounts], words: Iterable[str]) -> list[Any]:
    """Stop words are tokenized like the documents, so that "Services" removes the term that it became."""
    words = list(words)
    return words if count is count_table or not words else [*words, *count(words).terms]
