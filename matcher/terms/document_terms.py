"""The document-term matrix of names, plain texts or a table of counts.

`counting` gives the raw counts. A `TermFilter` removes stop words, and a `Weighting` multiplies each term frequency by
the term's IDF. The matrix keeps both, so that it can transform a new document in the same way.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from matcher.errors import MatcherError, Parameter, validate_positive_int
from matcher.names.vocabulary.weighting import compute_idf, compute_tf, scale_to_unit_norm
from matcher.runtime.arrays import Float64Array, FloatArray, IntArray
from matcher.settings import Settings, build_settings
from matcher.terms.counting import (
    NameCounter,
    TermCounts,
    add_collocations,
    count_document_cooccurrences,
    count_names,
    count_table,
    count_texts,
    count_window_cooccurrences,
)
from matcher.terms.labeled_matrix import LabeledMatrix, compute_row_norms

TermPredicate = Callable[[str], bool] | None


@dataclass(frozen=True)
class TermFilter:
    stop_terms: list[Any]
    keep: TermPredicate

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
        weights = scale_to_unit_norm(weights, counts.indptr) if self.unit else weights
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


def _compute_stop_terms(count: Callable[[Any], TermCounts], words: Iterable[str]) -> list[Any]:
    """Stop words are tokenized like the documents, so that "Services" removes the term that it became."""
    words = list(words)
    return words if count is count_table or not words else [*words, *count(words).terms]


@dataclass(frozen=True, repr=False, eq=False)
class DocumentTerms(LabeledMatrix):
    """A row for each document and a column for each term. `T` is the term-document matrix."""

    term_counts: TermCounts
    weighting: Weighting

    @cached_property
    def idf(self) -> "pd.Series[float]":
        scheme = self.weighting
        return pd.Series(
            compute_idf(scheme.document_frequencies, scheme.document_count, scheme.idf), self.columns, name="idf"
        )

    def weighted(self, *, tf: str | None = None, idf: str | None = None, unit: bool | None = None) -> "DocumentTerms":
        """The same counts under another weighting. `unit` scales each row to length 1."""
        current = self.weighting
        validated = Settings(tf=tf or current.tf, idf=idf or current.idf)
        return _apply_weighting(
            self.term_counts,
            replace(current, tf=validated.tf, idf=validated.idf, unit=current.unit if unit is None else unit),
        )

    def transform(self, documents: Any) -> LabeledMatrix:
        """New documents, on these columns and with these weights."""
        rows, _, labels = self.weighting.transform(documents)
        return LabeledMatrix(rows, labels, self.columns)

    def search(self, query: Any, *, count: int = 10) -> pd.DataFrame:
        """The documents nearest to a new one. Its unknown terms lower every cosine, as they do in `link`."""
        row, norm = self.transform_query(query)
        return self.rank_by_cosine(row.toarray()[0] / (norm or 1), count=count)

    def transform_query(self, query: Any) -> tuple[Any, float]:
        """Return the query's row and its norm."""
        rows, norms, _ = self.weighting.transform(query)
        if len(norms) != 1:
            raise MatcherError(f"Search for one document at a time, not {len(norms)}.")
        return rows, norms[0]

    def nearest_terms(self, term: Hashable, *, count: int = 10) -> pd.DataFrame:
        """The terms that occur in the same documents as this one."""
        return self.T.nearest(term, count=count)

    def term_term(self, *, window: int | None = None) -> LabeledMatrix:
        """How many documents contain both of two terms; or how often they occur within `window` words of each other."""
        validate_positive_int("window", window)
        cooccurrences = (
            count_document_cooccurrences(self.term_counts)
            if window is None
            else count_window_cooccurrences(self.term_counts, window)
        )
        return LabeledMatrix(cooccurrences, self.columns, self.columns)


def _apply_weighting(term_counts: TermCounts, weighting: Weighting) -> DocumentTerms:
    rows = weighting.compute_weights(term_counts.counts, term_counts.document_frequencies)[term_counts.document_of_row]
    # scikit-learn's compiled code takes only 32-bit indices.
    rows.indices, rows.indptr = rows.indices.astype(np.int32, copy=False), rows.indptr.astype(np.int32, copy=False)
    return DocumentTerms(rows, term_counts.labels, term_counts.terms, term_counts, weighting)


def _build_matrix(
    term_counts: TermCounts,
    count: Callable[[Any], TermCounts],
    settings: Settings,
    stop_words: Iterable[str],
    keep: TermPredicate,
    collocations: int | None = None,
) -> DocumentTerms:
    if isinstance(stop_words, str):
        raise MatcherError(Parameter("stop_words"), f" must be a list of words; got the string {stop_words!r}.")
    if not (keep is None or callable(keep)):
        raise MatcherError(Parameter("keep"), f" must be a function from a term to a bool; got {keep!r}.")
    if collocations is True:
        raise MatcherError(Parameter("collocations"), " is how often two words must be adjacent, such as 5; got True.")
    validate_positive_int("collocations", collocations)
    term_filter = TermFilter(_compute_stop_terms(count, stop_words), keep)
    term_counts = term_filter(term_counts)
    if collocations:
        term_counts = add_collocations(term_counts, collocations)
    frequencies = term_counts.terms, term_counts.document_frequencies, term_counts.document_count
    return _apply_weighting(
        term_counts, Weighting(count, term_filter, bool(collocations), *frequencies, settings.tf, settings.idf, False)
    )


def from_names(
    data: pd.DataFrame | Iterable[Any],
    name: Hashable | None = None,
    *,
    stop_words: Iterable[str] = (),
    keep: TermPredicate = None,
    collocations: int | None = None,
    **settings: Any,
) -> DocumentTerms:
    """Build the document-term matrix of names, with the terms and weights that `dedupe` uses.

    Args:
        data: A DataFrame, a Series or a list of names. An alias (dba) inside a name is ignored.
        name: The column of names, where it is not obvious.
        stop_words: Words to remove. They are tokenized like the documents.
        keep: A predicate on terms; a term for which it is false is removed.
        collocations: Add a term for two adjacent words that occur at least this many times.
        **settings: The fields of `matcher.settings.Settings`.

    Returns:
        A matrix with one row for each document.

    Raises:
        MatcherError: An option is invalid, or the column of names is not found.
    """
    options = build_settings(settings, ("name", "stop_words", "keep", "collocations"))
    return _build_matrix(*count_names(data, name, options), options, stop_words, keep, collocations)


def from_texts(
    texts: Iterable[Any],
    *,
    tf: str = "count",
    idf: str = "none",
    stop_words: Iterable[str] = (),
    keep: TermPredicate = None,
    collocations: int | None = None,
) -> DocumentTerms:
    """Build the document-term matrix of texts, folded and tokenized like names but with no rules or synonyms.

    Args:
        texts: Strings of any length, labeled by a mapping's keys, a Series' index or themselves.
        tf: The term frequency scheme.
        idf: The inverse document frequency scheme.
        stop_words: Words to remove. They are tokenized like the documents.
        keep: A predicate on terms; a term for which it is false is removed.
        collocations: Add a term for two adjacent words that occur at least this many times.

    Returns:
        A matrix with one row for each document.

    Raises:
        MatcherError: An option is invalid, or `texts` has several columns.
    """
    return _build_matrix(count_texts(texts), count_texts, Settings(tf=tf, idf=idf), stop_words, keep, collocations)


def from_counts(
    table: Any,
    *,
    documents: Iterable[Hashable] | None = None,
    terms: Iterable[Hashable] | None = None,
    tf: str = "count",
    idf: str = "none",
    stop_words: Iterable[str] = (),
    keep: TermPredicate = None,
) -> DocumentTerms:
    """Build a document-term matrix from counts.

    Args:
        table: A DataFrame, nested lists, or a dense or sparse array, with a row for each document.
        documents: The row labels.
        terms: The column labels.
        tf: The term frequency scheme.
        idf: The inverse document frequency scheme.
        stop_words: Words to remove. They are tokenized like the documents.
        keep: A predicate on terms; a term for which it is false is removed.

    Returns:
        A matrix with one row for each document.

    Raises:
        MatcherError: A count is negative or not a number, or the labels do not fit the shape.
    """
    return _build_matrix(count_table(table, documents, terms), count_table, Settings(tf=tf, idf=idf), stop_words, keep)
