"""Score which clusters belong to one group, in two steps with an ensemble of boosted trees each.

`prefix_tree` describes the first step, which finds brands, and `affiliations` the second, which joins groups.
"""

import functools
import json
from typing import NamedTuple

import numpy as np

from matcher.resolution.groups.affiliations import EVIDENCE_KINDS, ClusterPairs, generate_affiliations
from matcher.resolution.groups.governments import NO_BRAND, find_governments
from matcher.resolution.groups.knowledge import MIN_NAMESAKE_CONTINUATIONS, MIN_TRUSTED_FAME
from matcher.resolution.groups.name_list import (
    MAX_ACRONYM_LENGTH,
    MIN_RARE_INFORMATION,
    PRIOR_FAMILY_RATE,
    Features,
    NameList,
    find_integers,
)
from matcher.resolution.groups.prefix_tree import Forks, compute_branch_features, iterate_forks
from matcher.runtime.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int64Array,
    IntArray,
    find_connected_components,
    find_group_argmin,
    take_or_default,
)
from matcher.runtime.hashing import combine_hashes, find_first_occurrences
from matcher.runtime.parallel import Workers
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.scoring.model import TreeEnsemble, decode_trees

MODEL_FILE = "group_model.json"
GROUP_THRESHOLD = 0.5
# A wrong group costs more than a missing one, so in a long list a new group needs the first odds. It needs the second
# if it rests on words that unrelated companies share, which the model overrates on the held-out ledgers.
_NEW_GROUP_ODDS, _AMBIGUOUS_ODDS = 3.0, 8.0
_SHORT_COINED_ODDS = 0.55  # on held-out short lists, the model gives an invented word 0.63 where 0.76 are right
_MAX_FAMOUS_COUNT = 100  # the first tokens of the corpus that a famous brand of one word may continue
_MAX_COINED_COUNT = 2  # the first tokens of the corpus that an invented word may continue
_MIN_COVERAGE = 0.5  # of a group's rows; one "Cordis (Aramark)" does not put Cordis under Aramark
RULE_SCORE = 0.9  # of a shared government or domain, which no labeled list measures
_MIN_BRAND_SHARE = 0.15  # a brand that fewer of a cluster's rows have may be an agent's, or come from a wrong merge
# The reason of a score: the brand step, and then each of `affiliations.EVIDENCE_KINDS`.
REASONS = (
    "the names start alike",
    "the name contains the group's brand",
    "the initials are the group's brand",
    "the built-in brands list both names",
    "the names are similar",
)


class Classifier(NamedTuple):
    feature_names: list[str]
    trees: TreeEnsemble

    def predict_scores(self, features: Features) -> Float64Array:
        matrix = stack_features(features, self.feature_names)
        scores: Float64Array = 1 / (1 + np.exp(-self.trees.predict(matrix, np.arange(len(matrix)))))
        return scores


class GroupModel(NamedTuple):
    branches: Classifier
    affiliations: Classifier


def stack_features(features: Features, names: list[str]) -> Float32Array:
    return np.array([features[name] for name in names], np.float32).T


@functools.cache
def load_group_model() -> GroupModel:
    """Return the model in `rules/group_model.json`, which `tools/fit_group_model.py` writes."""
    content = json.loads((RULES_DIRECTORY / MODEL_FILE).read_text("utf-8"))
    parts = (content[name] for name in GroupModel._fields)
    return GroupModel(*(Classifier(part["features"], decode_trees(part["trees"])) for part in parts))


class Brands(NamedTuple):
    """One value for each entry of a name list."""

    hashes: Int64Array  # of the prefix or government that it shares with another cluster, or NO_BRAND
    lengths: IntArray  # of that prefix
    scores: Float64Array  # of the brand or, if it has none, of the best fork
    partners: IntArray  # an entry of the best other branch of that fork, or -1
    is_government: BoolArray


def find_brands(names: NameList, classifier: Classifier, workers: Workers) -> Brands:
    """Give each entry its government, or else its shortest prefix that the model accepts.

    A query gets no brand, only a partner: at the longest prefix that the model accepts.
    """
    hashes, lengths = find_governments(names)
    is_government = hashes != NO_BRAND
    partners = np.where(is_government, find_first_occurrences(hashes), -1)
    partners[names.is_query[partners]] = -1
    brands = Brands(hashes * ~names.is_query, lengths, np.where(partners >= 0, RULE_SCORE, 0), partners, is_government)
    levels = list(iterate_forks(names, ~is_government))
    level_scores = workers.map_items(lambda forks: _score_branches(names, forks, classifier), levels)
    for forks, (scores, founding_scores) in zip(levels, level_scores, strict=True):
        is_query = names.is_query[forks.first_entries]
        partner_branches = _select_partners(founding_scores, forks.fork_of_branch, is_query)
        # A brand needs two branches, so the weaker of its best two limits the scores of all.
        limits = np.minimum(founding_scores[partner_branches], founding_scores[partner_branches[partner_branches]])
        scores = np.minimum(scores, np.where(is_query, founding_scores, limits))[forks.branch_of_entry]
        partner_branches = partner_branches[forks.branch_of_entry]
        entries, is_query, is_accepted = forks.entries, names.is_query[forks.entries], scores >= GROUP_THRESHOLD
        is_better = (brands.hashes[entries] == NO_BRAND) & ((scores > brands.scores[entries]) | is_accepted)
        is_better &= (partner_branches >= 0) & (is_query | forks.has_several_clusters)
        brands.scores[entries[is_better]] = scores[is_better]
        brands.partners[entries[is_better]] = forks.first_entries[partner_branches[is_better]]
        entries = entries[is_better & is_accepted & ~is_query]
        brands.hashes[entries] = names.prefix_hashes[forks.length - 1, entries]
        brands.lengths[entries] = forks.length
    return brands


def _score_branches(names: NameList, forks: Forks, classifier: Classifier) -> tuple[Float64Array, Float64Array]:
    """Return each branch's score as a member of a group, and as one of the two that found it."""
    features = compute_branch_features(names, forks)
    is_word = forks.length == 1
    is_long = features["first_length"] > MAX_ACRONYM_LENGTH
    continuations = features["first_continuations"]
    # "Global", "Metro" and "3" are famous brands too, but mostly words.
    is_famous = (features["known_fame"] >= MIN_TRUSTED_FAME) & ((continuations <= _MAX_FAMOUS_COUNT) | (not is_word))
    # A famous brand beside one of its sites, or beside any name but a trade if it has few namesakes, is no coincidence.
    has_few_namesakes = is_long & (continuations < MIN_NAMESAKE_CONTINUATIONS) & (features["tail_is_trade"] == 0)
    is_certain = features["both_attested"] & (features["first_length"] >= MAX_ACRONYM_LENGTH)
    is_certain |= has_few_namesakes & (features["is_attested"] | features["other_is_attested"])
    scores = np.maximum(classifier.predict_scores(features), RULE_SCORE * (is_famous & is_certain))

    is_coined = is_long & (np.maximum(continuations, features["first_dictionary"]) <= _MAX_COINED_COUNT)
    is_coined &= (features["first_frequency"] == 0) & (features["max_distinctive_information"] > 0)
    is_specific = features["max_information"] >= MIN_RARE_INFORMATION
    is_specific |= features["is_whole"] * features["other_is_whole"] > 0
    word_odds = np.where(is_coined | is_famous, _NEW_GROUP_ODDS, _AMBIGUOUS_ODDS)
    odds = np.select([names.is_short, is_word, is_specific], [1, word_odds, 1], _NEW_GROUP_ODDS)
    # In a list of any length, words of another language may be generic, and associations share their town's name.
    is_generic = (features["prefix_is_foreign"] > 0) | (features["first_is_covered"] == 0)
    is_generic |= features["tail_is_association"] * features["other_tail_is_association"] > 0
    odds[is_generic & ~is_famous] *= _AMBIGUOUS_ODDS
    factors = np.where(is_coined & ~is_generic & (is_word and names.is_short), _SHORT_COINED_ODDS, 1)
    return _discount_scores(names, scores, factors), _discount_scores(names, scores, odds * factors)


def _score_affiliations(names: NameList, features: Features, classifier: Classifier) -> Float64Array:
    """Return the score of each proposal, with its odds divided by those that its evidence needs."""
    coverages = np.max([features[f"{kind}_source_coverage"] for kind in EVIDENCE_KINDS], axis=0)
    odds = np.where((features["target_cluster_count"] > 1) | names.is_short, 1, _NEW_GROUP_ODDS)
    # In a script that the data lacks, a mention is often a syllable or a common word.
    odds[features["mention_token_is_covered"] == 0] *= _AMBIGUOUS_ODDS**2
    return _discount_scores(names, classifier.predict_scores(features) * (coverages > _MIN_COVERAGE), odds)


def _discount_scores(names: NameList, scores: Float64Array, odds: Float64Array | float) -> Float64Array:
    """Divide the odds of each score by `odds`, and further if the list has fewer groups than the labeled ones."""
    odds = odds * max(PRIOR_FAMILY_RATE / names.family_rate, 1.0)
    return scores / (scores + odds * (1 - scores))


def _select_partners(scores: Float64Array, fork_of_branch: IntArray, is_query: BoolArray) -> IntArray:
    """Return for each branch the best other branch of its fork that is not a query, or -1."""
    best = find_group_argmin(fork_of_branch, is_query, -scores)[fork_of_branch]
    is_best = best == np.arange(len(scores))
    second = find_group_argmin(fork_of_branch, is_query | is_best, -scores)[fork_of_branch]
    return np.where(is_best, np.where(is_query[second], -1, second), best)


def select_cluster_entries(names: NameList, brands: Brands) -> IntArray:
    """Return for each entry the one whose brand its cluster takes: that of most rows, or else its best score."""
    codes = find_first_occurrences(combine_hashes(brands.hashes, names.clusters))
    row_shares = (
        np.bincount(codes, names.row_counts)[codes] / np.bincount(names.clusters, names.row_counts)[names.clusters]
    )
    is_supported = (brands.hashes != NO_BRAND) & (row_shares >= _MIN_BRAND_SHARE)
    ranks = (-row_shares * is_supported, brands.hashes * is_supported, brands.hashes != NO_BRAND, -brands.scores)
    best = find_group_argmin(names.clusters, *ranks)
    return best[find_integers(names.clusters[best], names.clusters)]


def group_by_brand(names: NameList, brands: Brands, cluster_entries: IntArray) -> IntArray:
    """Return for each entry the first entry of its group."""
    hashes = brands.hashes[cluster_entries]
    return find_first_occurrences(np.where(hashes == NO_BRAND, combine_hashes(names.clusters, 1), hashes))


class Inference(NamedTuple):
    """One value for each entry. It is the same for the entries of one cluster."""

    groups: IntArray  # an entry of the brand, or cluster, that the others of its group joined
    brands: Brands  # the entry's own
    cluster_brands: Int64Array  # the hash of the brand that its cluster takes
    scores: Float64Array  # of its membership or, if it is alone, of the best rejected one
    partners: IntArray  # an entry of the group that the score is about, or -1
    reasons: IntArray  # indices into REASONS


def infer_memberships(names: NameList, pairs: ClusterPairs, model: GroupModel, workers: Workers) -> Inference:
    """Group the clusters by brand, and then join each group to the one that it is affiliated with."""
    brands = find_brands(names, model.branches, workers)
    cluster_entries = select_cluster_entries(names, brands)
    groups = group_by_brand(names, brands, cluster_entries)
    proposals = generate_affiliations(names, groups, ~brands.is_government, pairs)
    proposal_scores = _score_affiliations(names, proposals.features, model.affiliations)
    best = find_group_argmin(proposals.sources, -proposal_scores)
    accepted = best[(proposal_scores[best] >= GROUP_THRESHOLD) & ~names.is_query[proposals.sources[best]]]
    labels = find_connected_components(len(names), proposals.sources[accepted], proposals.targets[accepted])
    is_source = np.zeros(len(names), bool)
    is_source[proposals.sources[accepted]] = True
    roots = np.flatnonzero(groups == np.arange(len(names)))
    roots = roots[find_group_argmin(labels[roots], is_source[roots], -np.bincount(groups, names.row_counts)[roots])]
    root_of_entry = roots[find_integers(labels[roots], labels[groups])]

    proposal_of_entry = take_or_default(best, find_integers(proposals.sources[best], groups), -1)
    scores, affiliation_scores = brands.scores[cluster_entries], take_or_default(proposal_scores, proposal_of_entry)
    is_alone = np.bincount(groups, names.is_main)[groups] == 1
    scores = np.where(is_alone & ~names.is_query & (scores >= GROUP_THRESHOLD), 0, scores)
    # A cluster that was alone until others joined it is as certain as the best of them.
    best_scores = np.zeros(len(names))
    np.maximum.at(best_scores, labels[proposals.sources[accepted]], proposal_scores[accepted])
    is_founder = is_alone & (root_of_entry == groups) & (best_scores[labels[groups]] > 0)
    scores = np.where(is_founder, best_scores[labels[groups]], scores)
    is_alone &= ~is_founder
    is_affiliate = (root_of_entry != groups) | (is_alone & (affiliation_scores > scores))
    return Inference(
        root_of_entry,
        brands,
        brands.hashes[cluster_entries],
        np.where(is_affiliate, np.minimum(affiliation_scores, np.where(is_alone, 1, scores)), scores),
        np.where(is_affiliate, take_or_default(proposals.targets, proposal_of_entry), brands.partners[cluster_entries]),
        np.where(is_affiliate, 1 + take_or_default(proposals.kinds, proposal_of_entry), 0),
    )
