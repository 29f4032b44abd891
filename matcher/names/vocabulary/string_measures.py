"""Similarity measures of two strings. They confirm learned synonyms, and `explain` shows them beside the score."""

from typing import Any

import numpy as np
import pyarrow as pa

from matcher.names.normalization.tokenizer import normalize_plain_text
from matcher.runtime.arrays import Float64Array, to_string_array
from matcher.runtime.resources import import_optional

_MATCH_SCORE = 2.0
_MISMATCH_SCORE = -1.0
_GAP_OPEN_SCORE = -1.0
_GAP_EXTEND_SCORE = -0.5  # cheaper than opening a gap, because an abbreviation omits runs of letters


def _create_aligner(mode: str) -> Any:
    return import_optional("Bio.Align", "notebook").PairwiseAligner(
        mode=mode,
        match_score=_MATCH_SCORE,
        mismatch_score=_MISMATCH_SCORE,
        open_gap_score=_GAP_OPEN_SCORE,
        extend_gap_score=_GAP_EXTEND_SCORE,
    )


def _score_alignment(aligner: Any, left: str, right: str) -> float:
    """Return the best alignment's score over the self-alignment score of the shorter string (if global, the longer)."""
    if not (left and right):
        return float(left == right)
    length = (min if aligner.mode == "local" else max)(len(left), len(right))
    return max(aligner.score(left, right), 0.0) / (_MATCH_SCORE * length)


def compute_similarities(left: pa.Array, right: pa.Array, measure: str) -> Float64Array:
    """Return the element-wise similarity of `left` and `right`, from 0 to 1. The `measure` "none" gives 0."""
    if measure == "smith-waterman":
        aligner = _create_aligner("local")
        pairs = zip(left.to_pylist(), right.to_pylist(), strict=True)
        return np.array([_score_alignment(aligner, *pair) for pair in pairs])
    if not len(left) or measure == "none":
        return np.zeros(len(left))
    from rapidfuzz.distance import JaroWinkler
    from rapidfuzz.process import cpdist

    return cpdist(left.to_pylist(), right.to_pylist(), scorer=JaroWinkler.similarity, dtype=np.float64)


def _compare_strings(left: str, right: str) -> dict[str, float]:
    from rapidfuzz.distance import JaroWinkler, Levenshtein

    left_tokens, right_tokens = set(left.split()), set(right.split())
    union = left_tokens | right_tokens
    return {
        "edit distance": Levenshtein.distance(left, right),
        "Jaro-Winkler": JaroWinkler.similarity(left, right),
        "Jaccard": len(left_tokens & right_tokens) / len(union) if union else 1.0,
    }


def compute_string_measures(left: str, right: str) -> dict[str, float]:
    """Compare two names, ignoring case, accents and punctuation, with no rule applied.

    Returns:
        The Levenshtein distance, the Jaro-Winkler similarity and the Jaccard similarity of the token sets, by label.
    """
    return _compare_strings(*normalize_plain_text(to_string_array([left, right])).to_pylist())


def compute_all_measures(left: pa.Array, right: pa.Array) -> list[dict[str, float]]:
    """Return `compute_string_measures` for each pair, with its local and global alignment similarities."""
    aligners = {"Smith-Waterman": _create_aligner("local"), "affine gap": _create_aligner("global")}
    return [
        _compare_strings(*pair) | {label: _score_alignment(aligner, *pair) for label, aligner in aligners.items()}
        for pair in zip(normalize_plain_text(left).to_pylist(), normalize_plain_text(right).to_pylist(), strict=True)
    ]
