"""Build training examples from labeled datasets, with the pipeline's own blocking and features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from matcher.api.training.labels import compute_match_fractions, compute_pair_weights, count_index_pairs
from matcher.blocking.name_candidates import find_dedupe_candidates, find_link_candidates, index_reference_names
from matcher.io.tables.conversion import to_strings
from matcher.names.encoder import EncodedNames, fit_transform_names
from matcher.runtime.arrays import Float32Array, Float64Array, Int64Array, IntArray, to_string_array, unpack_pairs
from matcher.runtime.parallel import Workers
from matcher.scoring.list_prior import ListModel
from matcher.scoring.model import PairModel, build_constant_tree, build_linear_correction
from matcher.scoring.name_scorer import NameScorer, is_exact_match, is_vetoed
from matcher.settings import Settings
from retraining.datasets import DedupeDataset, LinkDataset

# Chooses which variants of two names are the example, so that a fit does not depend on the previous fit.
_VARIANT_SELECTION_WEIGHTS = {
    "string_similarity": 4,
    "unshared_idf_fraction": -4,
    "extra_tokens": -1,
    "acronym_alias": -1,
    **dict.fromkeys(["substituted_tokens", "number_extra", "series_letter", "both_aliases"], -2),
    **dict.fromkeys(["different_jurisdiction_forms", "misplaced_legal_form"], -2),
    **dict.fromkeys(["typo", "reordered", "alias", "former_name"], -0.5),
    **dict.fromkeys(["abbreviation", "ambiguous_legal_form", "transliterated"], -0.3),
}

# A link compares a candidate with "no match", so the non-matches that count most are those of a query with no match.
_OUTRANKED_CANDIDATE_WEIGHT = 0.3


class Examples(NamedTuple):
    """The pairs of one dataset that no override decides."""

    features: Float32Array
    unmatched_tokens: Int64Array
    labels: Float64Array  # from 0 to 1, because several entities can have one name
    weights: Float64Array
    left_names: IntArray  # in a link, at most one pair of each left name is a match
    right_names: IntArray
    first_tokens: Int64Array  # the hash of the left name's first token
    token_strings: dict[int, str]  # by hash


def build_name_scorer(left: EncodedNames, right: EncodedNames, model: ListModel) -> NameScorer:
    """Return a scorer of `left` against `right`, which is the same list or the reference."""
    return NameScorer(left.arrays, right.arrays, left.lexicon.rules.legal_form_relations, model)


def _build_examples(
    left: EncodedNames,
    right: EncodedNames,
    pairs: tuple[IntArray, IntArray],
    labels: Float64Array,
    weights: Float64Array,
) -> Examples:
    is_link = left is not right
    selector = PairModel(
        build_constant_tree(0), build_constant_tree(0), (build_linear_correction(0, _VARIANT_SELECTION_WEIGHTS, {}),), 0
    )
    scored = build_name_scorer(left, right, ListModel(selector, is_link, np.zeros(1))).score_with_features(*pairs)
    is_decided = is_exact_match(scored.features)
    if is_link:  # an exact match outscores the query's other candidates
        is_decided = np.isin(pairs[0], pairs[0][is_decided])
    rows = np.flatnonzero(~is_decided & ~is_vetoed(scored.features))
    token_strings: dict[int, str] = {}
    for tokens in (left.tokenized.tokens, right.tokenized.tokens):
        token_strings.update(zip(tokens.hashes.tolist(), tokens.strings.to_pylist(), strict=True))
    first_token_ids = left.arrays.token_ids[left.arrays.variants["token_offset"][scored.variant_pairs[rows, 0]]]
    return Examples(
        features=scored.features[rows],
        unmatched_tokens=scored.unmatched_tokens[rows],
        labels=labels[rows],
        weights=weights[rows],
        left_names=pairs[0][rows],
        right_names=pairs[1][rows],
        first_tokens=left.arrays.tokens["hash"][first_token_ids],
        token_strings=token_strings,
    )


def build_dedupe_examples(dataset: DedupeDataset) -> Examples:
    """Label each candidate pair of names with the fraction of its row pairs that are one entity."""
    encoded = fit_transform_names(to_strings(dataset.records.name), Settings(), Workers())
    left, right = unpack_pairs(find_dedupe_candidates(encoded, Workers()).pairs)
    entities = pd.factorize(dataset.records.entity)[0]
    counts = count_index_pairs(encoded.normalized.name_indices, entities, (len(encoded.names), entities.max() + 1))
    labels = compute_match_fractions(counts, left, right)
    entity_sizes = np.ravel((counts > 0).sum(axis=0))[np.ravel(counts.argmax(axis=1))]
    weights = compute_pair_weights(entity_sizes, left, right)
    return _build_examples(encoded, encoded, (left, right), labels, weights)


def build_link_examples(dataset: LinkDataset) -> Examples:
    """Label the candidates of each query name."""
    workers = Workers()
    reference = fit_transform_names(to_strings(dataset.reference.name), Settings(), workers)
    queries = reference.encoder.transform(to_strings(dataset.queries.name), workers)
    candidates = find_link_candidates(queries, reference, index_reference_names(reference, workers), workers)
    left, right = unpack_pairs(candidates.pairs)
    query_names, reference_names = queries.normalized.name_indices, reference.normalized.name_indices
    matches = dataset.truth.merge(pd.DataFrame({"query_id": dataset.queries.id, "left": query_names}))
    matches = matches.merge(pd.DataFrame({"reference_id": dataset.reference.id, "right": reference_names}))
    matches = matches.drop_duplicates(["query_id", "right"])
    shape = (len(queries.names), len(reference.names))
    counts = count_index_pairs(matches.left.to_numpy(), matches.right.to_numpy(), shape)
    labels = np.ravel(counts[left, right]) / np.bincount(query_names[query_names >= 0])[left]
    is_outranked = (np.bincount(left, labels)[left] > 0.5) & (labels == 0)
    weights = np.where(is_outranked, _OUTRANKED_CANDIDATE_WEIGHT, 1)
    return _build_examples(queries, reference, (left, right), labels, weights)


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Return the rows of all `parts`. Their name indices are no longer unique."""
    *arrays, token_strings = zip(*parts, strict=True)
    merged_strings = {token_hash: token for strings in token_strings for token_hash, token in strings.items()}
    return Examples._make([*map(np.concatenate, arrays), merged_strings])


def build_isolated_pair_examples(pairs: pd.DataFrame) -> Examples:
    """Encode each pair from `read_labeled_pairs` as a list of two names."""
    return concatenate_examples([build_pair_examples(pairs.iloc[[row]], is_link=False) for row in range(len(pairs))])


def build_pair_examples(pairs: pd.DataFrame, *, is_link: bool, other_names: Sequence[str] = ()) -> Examples:
    """Encode pairs from `read_labeled_pairs` among `other_names`: as one list, or as queries and their reference."""
    raw_names = [*pairs.right, *([] if is_link else pairs.left), *other_names]
    right = fit_transform_names(to_string_array(raw_names), Settings(), Workers())
    right_names = right.normalized.name_indices[: len(pairs)]
    if is_link:
        left = right.encoder.transform(to_string_array(list(pairs.left)), Workers())
        left_names = left.normalized.name_indices
    else:
        left = right
        left_names = right.normalized.name_indices[len(pairs) : 2 * len(pairs)]
    rows = np.flatnonzero((left_names >= 0) & (right_names >= 0))
    labels = pairs.is_match.to_numpy(float)[rows]
    return _build_examples(left, right, (left_names[rows], right_names[rows]), labels, np.ones(len(rows)))
