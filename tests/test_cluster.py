"""Average linkage, conflicts, cluster ids, canonical names and evaluation."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics.cluster import pair_confusion_matrix

import matcher
from matcher.resolution.clustering.average_linkage import cluster_nodes
from matcher.resolution.clustering.canonical_name import format_cluster_ids
from matcher.resolution.clustering.nodes import build_nodes
from matcher.resolution.clustering.pair_graph import Conflicts, PairGraph, ScoreCache

SEEDS = st.integers(0, 2**32 - 1)


@dataclass
class MatrixScorer:
    scores: np.ndarray
    conflict_keys: np.ndarray

    def score_pairs(self, left, right):
        return self.scores[left, right]

    def list_judged_pairs(self):
        return np.empty(0, int), np.empty(0, int)

    def build_conflicts(self, nodes):
        return Conflicts(self.conflict_keys[nodes, None], *np.zeros((2, len(nodes), 1), np.int64))


def build_graph(scores, conflict_keys=None):
    left, right = np.nonzero(np.triu(scores, 1))
    conflict_keys = np.zeros(len(scores), np.int64) if conflict_keys is None else conflict_keys
    return PairGraph(len(scores), left, right, scores[left, right], MatrixScorer(scores, conflict_keys))


def generate_scores(random, node_count, min_score, max_score=10_000):
    scores = np.triu(random.integers(min_score, max_score, (node_count, node_count)), 1)
    return scores + scores.T


def assert_equals_scipy(scores):
    tree = hierarchy.linkage(squareform(10_000 - scores, checks=False), "average")
    expected = hierarchy.fcluster(tree, 4_000, "distance")
    assert pd.factorize(cluster_nodes(build_graph(scores), 6_000))[0].tolist() == pd.factorize(expected)[0].tolist()


@settings(derandomize=True, deadline=None, max_examples=100)
@given(SEEDS)
def test_small_clusters_equal_scipy_average_linkage(seed):
    assert_equals_scipy(generate_scores(np.random.default_rng(seed), 4, 1_200))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(SEEDS)
def test_large_separable_clusters_equal_scipy_average_linkage(seed):
    """Clusters exceed the representative limit, and some accepted pairs connect different clusters."""
    random = np.random.default_rng(seed)
    truth = random.permutation(np.repeat(np.arange(4), [8, 12, 20, 30]))
    scores = np.where(
        truth == truth[:, None], generate_scores(random, 70, 7_000), generate_scores(random, 70, 1_200, 6_500)
    )
    assert_equals_scipy(scores)


@pytest.mark.parametrize(("central_score", "is_merged"), [(6_500, True), (3_000, False)])
def test_large_cluster_is_scored_by_its_six_most_central_nodes(central_score, is_merged):
    """Nodes 10 to 15 are central. Exact average linkage would give the opposite outcomes."""
    scores = np.full((17, 17), 7_000)
    scores[10:16, :16] = scores[:16, 10:16] = 9_900
    scores[16] = scores[:, 16] = 3_000 if is_merged else 8_000
    scores[16, 10:16] = scores[10:16, 16] = central_score
    labels = cluster_nodes(build_graph(scores), 6_000, initial_labels=np.array([0] * 16 + [16]))
    assert labels.tolist() == [0] * 16 + [0 if is_merged else 16]


@pytest.mark.parametrize(
    ("size", "other_score", "is_merged"), [(7, 4_000, True), (6, 4_000, False), (7, 500, False), (7, -360_000, False)]
)
def test_best_pair_counts_only_for_a_large_cluster_without_distant_pairs(size, other_score, is_merged):
    scores = np.full((size + 1, size + 1), 9_000)
    scores[size, 1:] = scores[1:, size] = other_score
    labels = cluster_nodes(build_graph(scores), 6_000, initial_labels=np.array([0] * size + [size]))
    assert (labels[size] == 0) == is_merged


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SEEDS)
def test_no_cluster_contains_conflicting_keys(seed):
    random = np.random.default_rng(seed)
    conflict_keys = random.choice([0, 0, 0, 1, -2], 60)
    graph = build_graph(generate_scores(random, 60, 4_000), conflict_keys)
    labels = cluster_nodes(graph, 5_000)
    assert len(set(labels)) < 15
    assert not set(labels[conflict_keys == 1]) & set(labels[conflict_keys == -2])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(SEEDS)
def test_component_is_clustered_independently_of_others(seed):
    random = np.random.default_rng(seed)
    components = random.integers(0, 3, 70)
    scores = generate_scores(random, 70, 2_000) // 1_000 * 1_000 * (components == components[:, None])
    members = np.flatnonzero(components == 0)
    component_labels = cluster_nodes(build_graph(scores[np.ix_(members, members)]), 5_000)
    assert members[component_labels].tolist() == cluster_nodes(build_graph(scores), 5_000)[members].tolist()


def test_two_high_scores_do_not_chain_a_distant_pair():
    scores = np.array([[0, 9_990, 500], [9_990, 0, 9_980], [500, 9_980, 0]])
    assert cluster_nodes(build_graph(scores), 5_000).tolist() == [0, 0, 2]


def test_graph_of_split_records_can_be_pickled():
    record_graph = build_graph(np.array([[0, 7_000], [7_000, 0]]))
    nodes = build_nodes(record_graph, np.array([0, 0, 1]), np.array([1, 2]), np.empty(0, np.int64), np.array([0, 5, 0]))
    graph = pickle.loads(pickle.dumps(nodes.graph))
    assert list(zip(graph.left, graph.right, strict=True)) == list(itertools.combinations(range(3), 2))
    assert graph.scores.tolist() == graph.scorer.score_pairs(graph.left, graph.right).tolist() == [10_000, 7_000, 7_000]


def test_cluster_id_alphabet():
    ids = format_cluster_ids(np.arange(32)).to_pylist()
    assert ids == [f"C{digit}000000000000" for digit in "0123456789ABCDEFGHJKMNPQRSTVWXYZ"]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (32, "C0100000000000"),
        (0x0123456789ABCDEF, "CFFKQT4YC5T820"),
        (2**63 - 1, "CZZZZZZZZZZZZ7"),
        (-1, "CZZZZZZZZZZZZZ"),
        (-(2**63), "C000000000000R"),
    ],
)
def test_cluster_id_digits_are_least_significant_first(key, expected):
    assert format_cluster_ids(np.array([key], np.int64)).to_pylist() == [expected]


def test_cluster_ids_are_stable_across_releases():
    frame = pd.DataFrame({"id": list("abcde"), "name": ["Orvex Tools Ltd", "Orvex Tools", "Zed Inks", "Zed Inks", ""]})
    result = matcher.dedupe(frame, id="id")
    assert result.cluster_id.tolist() == [
        "CY79JW5MS18DES",
        "CY79JW5MS18DES",
        "CAZ1Z1MY61THY2",
        "CAZ1Z1MY61THY2",
        "CAXWJCNRT7SD0X",
    ]
    decisions = pd.DataFrame({"decision": ["no"], "left_id": ["c"], "right_id": ["d"]})
    assert matcher.dedupe(frame, id="id", decisions=decisions).cluster_id.tolist()[2:4] == [
        "CXDRNHP4F0HZ3S",
        "CAZ1Z1MY61THY2",
    ]
    assert matcher.dedupe(frame, id="id", previous=result[:2]).cluster_id[2] == "C1T4VX4QSHKZS0"


@pytest.mark.parametrize(
    ("neutral_name", "left", "right"),
    [
        ("Tamarind Fund", "Tamarind Fund II", "Tamarind Fund III"),
        ("Tamarind Fund", "Tamarind Fund A", "Tamarind Fund B"),
        ("Merridew Bancorp", "Merridew Bancorp /NC/", "Merridew Bancorp /PR/"),
        ("Darnley Coatings", "Darnley Coatings GmbH", "Darnley Coatings Pty Ltd"),
    ],
)
@pytest.mark.parametrize("threshold", [0.01, 0.5])
def test_name_without_attribute_does_not_chain_conflicting_names(neutral_name, left, right, threshold):
    ids = matcher.dedupe(
        [left, right, neutral_name, f"The {neutral_name}.", neutral_name.replace(" ", "")], threshold=threshold
    ).cluster_id
    assert ids[0] != ids[1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["ORVEX TOOLS", "ORVEX TOOLS", "Orvex Tools Ltd"], "ORVEX TOOLS"),
        (["ORVEX TOOLS LTD", "Orvex Tools", "Orvex Tools Ltd", "Orvex Tools Limited"], "Orvex Tools Limited"),
        (["Orvex Tools Ltd (V62875)", "Orvex Tools Ltd"], "Orvex Tools Ltd"),
        (["Orvex Canada Llimited", "Orvex Canada"], "Orvex Canada"),
        (["DÃ¶rvex Tools Ltd", "Dörvex Tools Ltd"], "Dörvex Tools Ltd"),
        (["Orvex Tools - DO NOT USE", "Orvex Tools - DO NOT USE", "Orvex Tools"], "Orvex Tools"),
        (
            ["OAK CONSULTING INC.`", "OAK CONSULTING INC.", "*Oak Consulting Inc.", "OAK CONSULTING INC.,"],
            "OAK CONSULTING INC.",
        ),
    ],
)
def test_canonical_name_is_most_frequent_and_most_complete(names, expected):
    assert set(matcher.dedupe(names).canonical_name) == {expected}


@settings(max_examples=20, derandomize=True, deadline=None)
@given(SEEDS)
def test_score_cache_scores_each_pair_once(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(-100, 100, (8, 8))
    scored_pairs = []

    class RecordingScorer:
        def score_pairs(self, left, right):
            scored_pairs.extend(zip(left, right, strict=True))
            return scores[left, right]

    cache = ScoreCache(RecordingScorer())
    for pair_count in (5, 0, 30, 30):
        left, right = random.integers(0, 8, (2, pair_count))
        assert np.array_equal(cache.score_pairs(left, right), scores[left, right])
    assert len(scored_pairs) == len(set(scored_pairs))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(SEEDS)
def test_evaluate_agrees_with_metric_definitions(seed):
    truth, predicted = np.random.default_rng(seed).integers(0, 6, (2, 30))
    scores = matcher.evaluate(pd.DataFrame({"name": "Acme Ltd", "truth": truth, "cluster_id": predicted}), "truth")
    (_, false_positives), (false_negatives, true_positives) = pair_confusion_matrix(truth, predicted)
    assert scores.pairwise[:2] == pytest.approx(
        (true_positives / (true_positives + false_positives), true_positives / (true_positives + false_negatives))
    )
    assert (scores.wrong.pairs.sum(), scores.missed.pairs.sum()) == (false_positives / 2, false_negatives / 2)
    precision = np.mean([(truth[predicted == predicted[row]] == truth[row]).mean() for row in range(30)])
    recall = np.mean([(predicted[truth == truth[row]] == predicted[row]).mean() for row in range(30)])
    assert scores.b_cubed[:2] == pytest.approx((precision, recall))


def test_evaluate_skips_unlabeled_rows_and_scores_links():
    result = matcher.dedupe(pd.DataFrame({"name": ["Orvex", "Orvex", "Orvex"], "truth": ["a", "a", None]}))
    assert matcher.evaluate(result, "truth").pairwise == (1, 1, 1)
    queries = pd.DataFrame({"name": ["Orvex Ltd", "Zed Inks", "Quill", "Other"], "truth": ["a", "a", "b", ""]})
    linked = matcher.link(queries, pd.DataFrame({"key": ["a", "b"], "name": ["Orvex Ltd", "Zed Inks"]}))
    assert matcher.evaluate(linked, "truth").pairwise[:2] == pytest.approx((1 / 2, 1 / 3))


def test_misspellings_of_one_company_form_one_dominant_cluster():
    """Each name has up to two substituted characters."""
    name = "Thornquist Pharmaceutical Laboratories"
    random = np.random.default_rng(0)
    typo_indices = random.integers(len(name), size=(1_000, 2))
    typo_letters = random.choice(list("abcdefghij"), (1_000, 2))
    names = [
        "".join(dict(zip(indices, letters, strict=True)).get(index, letter) for index, letter in enumerate(name))
        for indices, letters in zip(typo_indices, typo_letters, strict=True)
    ]
    cluster_sizes = matcher.dedupe(names).cluster_id.value_counts()
    assert cluster_sizes.iloc[0] >= 900


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("Wexmoor County, AL", False),
        ("Wexmoor County, NE Sheriff's Office", False),
        ("Wexmoor County MI Sheriffs Office", True),
        ("Wexmoor County Sheriff's Office, MI", True),
    ],
)
def test_a_state_code_inside_a_name_is_its_region(other, is_same):
    names = ["Wexmoor County, MI Sheriff's Office", "Wexmoor County Sheriff's Office", other]
    ids = matcher.dedupe(names).cluster_id
    assert (ids[0] == ids[2]) == is_same
