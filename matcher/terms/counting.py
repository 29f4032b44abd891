"""Count the terms of names, of plain texts or of a table, and their co-occurrences, before any weighting."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from matcher.errors import MatcherError
from matcher.io.tables.column_lookup import find_name_column
from matcher.io.tables.conversion import to_frame, to_strings
from matcher.names.encoder import EncodedNames, FittedNameEncoder, fit_transform_names
from matcher.names.normalization.tokenizer import normalize_plain_text
from matcher.names.vocabulary.tfidf import TokenizedNames, compute_tfidf_vectors
from matcher.names.vocabulary.token_attributes import MAX_TERMS_PER_TOKEN, NO_TERM
from matcher.names.vocabulary.tokens import split_tokens
from matcher.runtime.arrays import (
    Float64Array,
    Int64Array,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    expand_offsets,
    factorize_keys,
    pack_pairs,
)
from matcher.runtime.parallel import Workers, create_workers
from matcher.settings import Settings


class TermSequence(NamedTuple):
    """Every term as it was written, in order, and the document that contains it."""

    terms: IntArray
    documents: IntArray

    def find_pairs(self, distance: int) -> tuple[IntArray, IntArray, IntArray]:
        """The terms that are `distance` apart in one document: left, right, and the document."""
        left = np.flatnonzero(self.documents[distance:] == self.documents[:-distance])
        return self.terms[left], self.terms[left + distance], self.documents[left]


@dataclass(frozen=True)
class TermCounts:
    """Row i of the input is row `document_of_row[i]` of `counts`: rows with one name share a document."""

    counts: Any
    terms: "pd.Index[Any]"
    document_frequencies: Float64Array | IntArray  # each term's document frequency
    document_count: float  # the N of the IDF
    labels: "pd.Index[Any]"
    document_of_row: IntArray
    sequence: TermSequence | None

    def select_terms(self, term_indices: IntArray) -> "TermCounts":
        """Only the terms at these indices, in this order."""
        sequence = self.sequence
        if sequence is not None:
            renumbered = np.full(len(self.terms), -1, np.int32)
            renumbered[term_indices] = np.arange(len(term_indices))
            terms = renumbered[sequence.terms]
            sequence = TermSequence(terms[terms >= 0], sequence.documents[terms >= 0])
        counts = self.counts[:, term_indices].sorted_indices()
        return replace(
            self,
            counts=counts,
            terms=self.terms[term_indices],
            document_frequencies=self.document_frequencies[term_indices],
            sequence=sequence,
        )


def select_main_tokens(tokenized: TokenizedNames) -> tuple[IntArray, Int64Array]:
    """Return the token ids of all main variants, and the offsets of each name's."""
    main_variants = tokenized.names.offsets[:-1]
    lengths = tokenized.token_counts[main_variants]
    tokens = tokenized.tokens
    return tokens.ids[concatenate_ranges(tokens.offsets[main_variants], lengths)], compute_offsets(lengths)


def count_occurrences(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> Any:
    """How often each (row, column) occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), shape)


def compute_document_frequencies(counts: Any) -> IntArray:
    return np.bincount(counts.indices, minlength=counts.shape[1])


def _to_index(labels: Any, name: str) -> "pd.Index[Any]":
    labels = labels.to_pandas() if isinstance(labels, pa.Array) else labels
    return pd.Index(labels.to_flat_index() if isinstance(labels, pd.MultiIndex) else labels).rename(name)


@dataclass(frozen=True)
class NameCounter:
    """Counts the terms of names with a fitted encoder."""

    column: Hashable
    encoder: FittedNameEncoder

    def __call__(self, data: Any) -> TermCounts:
        frame = to_frame(data)
        strings = to_strings(frame[find_name_column(frame, self.column if self.column in frame.columns else None)])
        return _count_encoded(strings, self.encoder.transform(strings, create_workers(self.encoder.settings)))


def count_names(data: Any, name: Hashable | None, settings: Settings) -> tuple[TermCounts, NameCounter]:
    frame = to_frame(data)
    column = find_name_column(frame, name)
    strings = to_strings(frame[column])
    encoded = fit_transform_names(strings, settings, create_workers(settings))
    return _count_encoded(strings, encoded), NameCounter(column, encoded.encoder)


def _count_encoded(strings: pa.Array, encoded: EncodedNames) -> TermCounts:
    tokenized = encoded.tokenized
    lexicon = encoded.lexicon
    main_variants = encoded.names.offsets[:-1]
    tokens = tokenized.tokens
    token_terms = tokenized.attributes.terms
    rows = compute_tfidf_vectors(
        tokenized,
        lexicon,
        replace(encoded.settings, tf="count", idf="none"),
        create_workers(encoded.settings),
        normalize=False,
    )
    # The lexicon numbers its own terms from 0, and words that it has not seen from -2 downwards.
    term_ids, first_indices = np.unique(token_terms, return_index=True)
    term_ids, first_indices = term_ids[term_ids != NO_TERM], first_indices[term_ids != NO_TERM]
    unseen_words = tokens.strings.take(first_indices[term_ids < 0] // MAX_TERMS_PER_TOKEN)
    words = pa.concat_arrays([unseen_words, lexicon.vocabulary.tokens.take(term_ids[term_ids >= 0])])
    min_term_id = term_ids.min(initial=0)
    column_of_term = np.zeros(term_ids.max(initial=0) - min_term_id + 1, np.int32)
    column_of_term[term_ids - min_term_id] = np.arange(len(term_ids))
    shape = len(rows.offsets) - 1, len(term_ids)
    counts = sparse.csr_array((rows.weights, column_of_term[rows.terms - min_term_id], rows.offsets), shape)
    counts = counts[main_variants]
    counts.resize(len(main_variants) + 1, len(term_ids))  # the last document is for blanks

    token_ids, offsets = select_main_tokens(tokenized)
    term_sequence = token_terms[token_ids].ravel()
    document_indices = np.repeat(expand_offsets(offsets), MAX_TERMS_PER_TOKEN)[term_sequence != NO_TERM]
    columns = column_of_term[term_sequence[term_sequence != NO_TERM] - min_term_id]
    is_in_vector = counts[document_indices, columns] > 0 if len(document_indices) else np.zeros(0, bool)
    name_indices = encoded.normalized.name_indices
    term_counts = TermCounts(
        counts,
        _to_index(words, "term"),
        tokenized.attributes.document_frequencies.ravel()[first_indices],
        lexicon.document_count,
        _to_index(strings, "document"),
        np.where(name_indices < 0, len(main_variants), name_indices),
        TermSequence(columns[is_in_vector], document_indices[is_in_vector]),
    )
    return _sort_terms(term_counts)


def count_texts(data: Any) -> TermCounts:
    """Labeled by a mapping's keys or a Series' own index, or else by the texts themselves."""
    frame = to_frame(pd.Series(data, dtype=object) if isinstance(data, Mapping) else data)
    if frame.shape[1] != 1:
        raise MatcherError(f"Expected one column of texts, not a table of {frame.shape[1]} columns.")
    strings = to_strings(frame.iloc[:, 0])
    tokens = split_tokens(normalize_plain_text(strings), Workers())
    sequence = TermSequence(tokens.ids, expand_offsets(tokens.offsets))
    counts = count_occurrences(sequence.documents, sequence.terms, (len(strings), len(tokens.strings)))
    has_labels = isinstance(data, Mapping) or not frame.index.equals(pd.RangeIndex(len(frame)))
    labels = _to_index(frame.index if has_labels else strings, "document")
    return _sort_terms(
        TermCounts(
            counts,
            _to_index(tokens.strings, "term"),
            compute_document_frequencies(counts),
            len(strings),
            labels,
            np.arange(len(strings)),
            sequence,
        )
    )


def _sort_terms(term_counts: TermCounts) -> TermCounts:
    used_terms = np.flatnonzero((compute_document_frequencies(term_counts.counts) > 0) & (term_counts.terms != ""))
    return term_counts.select_terms(used_terms[term_counts.terms[used_terms].argsort()])


def count_table(table: Any, documents: Any = None, terms: Any = None) -> TermCounts:
    """A row for each document and a column for each term. An empty cell counts 0."""
    try:
        if not sparse.issparse(table):
            frame: Any = pd.DataFrame(table)
            documents = frame.index if documents is None else documents
            terms = frame.columns if terms is None else terms
            is_sparse = frame.shape[1] and all(isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes)
            table = frame.sparse.to_coo() if is_sparse else frame.astype(float).fillna(0).to_numpy()
        counts = sparse.csr_array(table, dtype=np.float64, copy=True)
        height, width = counts.shape
    except (TypeError, ValueError):
        raise MatcherError("A table of counts must contain only numbers: put its labels in the index.") from None
    counts.sum_duplicates()
    counts.eliminate_zeros()
    if not np.isfinite(counts.data).all() or (counts.data < 0).any():
        raise MatcherError("Counts must be finite, and none may be negative.")
    labels = _to_index(range(height) if documents is None else documents, "document")
    columns = _to_index(range(width) if terms is None else terms, "term")
    if (len(labels), len(columns)) != counts.shape:
        raise MatcherError(f"The table is {height} by {width}, but has {len(labels)} by {len(columns)} labels.")
    if not columns.is_unique:
        raise MatcherError(f"The term {columns[columns.duplicated()][0]!r} names more than one column.")
    return TermCounts(counts, columns, compute_document_frequencies(counts), height, labels, np.arange(height), None)


MAX_TERM_PAIRS = 200_000_000


def _get_sequence(term_counts: TermCounts) -> TermSequence:
    if term_counts.sequence is None:
        raise MatcherError("A table of counts has no word order, which a window needs: build the matrix from texts.")
    return term_counts.sequence


def add_collocations(term_counts: TermCounts, min_count: int) -> TermCounts:
    """Add a term for each two adjacent words that occur at least `min_count` times."""
    left, right, documents = _get_sequence(term_counts).find_pairs(1)
    representative_indices, codes = factorize_keys(pack_pairs(left, right))
    frequent_codes = np.flatnonzero(np.bincount(codes) >= min_count)
    shape = term_counts.counts.shape[0], len(representative_indices)
    counts = count_occurrences(documents, codes, shape)[:, frequent_codes]
    pair_indices = representative_indices[frequent_codes]
    phrases = term_counts.terms[left[pair_indices]] + " " + term_counts.terms[right[pair_indices]]
    return replace(
        term_counts,
        counts=sparse.hstack([term_counts.counts, counts], format="csr"),
        terms=term_counts.terms.append(phrases),
        document_frequencies=np.concatenate(
            [term_counts.document_frequencies, compute_document_frequencies(counts)], dtype=np.float64
        ),
    )


def _validate_size(pair_count: float, term_count: int) -> None:
    if min(pair_count, term_count**2) > MAX_TERM_PAIRS:
        raise MatcherError(
            f"The term-term matrix could have more than {MAX_TERM_PAIRS:,} cells: use a small window, or fewer terms."
        )


def count_document_cooccurrences(term_counts: TermCounts) -> Any:
    """For each two different terms, the rows that contain both."""
    incidence = term_counts.counts.sign()
    _validate_size((np.diff(incidence.indptr).astype(float) ** 2).sum(), len(term_counts.terms))
    incidence = incidence[term_counts.document_of_row]
    cooccurrences = (incidence.T @ incidence).tocsr()
    cooccurrences.setdiag(0)
    cooccurrences.eliminate_zeros()
    return cooccurrences


def count_window_cooccurrences(term_counts: TermCounts, window: int) -> Any:
    """For each two terms, how often one occurs within `window` words of the other."""
    sequence, term_count = _get_sequence(term_counts), len(term_counts.terms)
    lengths = np.bincount(sequence.documents)
    window = min(window, lengths.max(initial=0) - 1)
    _validate_size(2.0 * (lengths * np.minimum(lengths - 1, window)).sum(), term_count)
    repeats = np.bincount(term_counts.document_of_row).astype(float)
    forward_counts = sparse.csr_array((term_count, term_count))
    for distance in range(1, window + 1):
        left, right, documents = sequence.find_pairs(distance)
        forward_counts += sparse.csr_array((repeats[documents], (left, right)), (term_count, term_count))
    return forward_counts + forward_counts.T
