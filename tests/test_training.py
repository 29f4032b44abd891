from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import matcher
from matcher.api.training.metrics import compute_bcubed_exclusive, compute_bcubed_inclusive
from matcher.scoring.model import format_model
from retraining.datasets import DedupeDataset, read_labeled_pairs
from retraining.examples import build_dedupe_examples, build_link_examples
from retraining.fit import fit_model
from retraining.templates import expand_templates
from retraining.token_weights import fit_token_weights
from retraining.tree_conversion import convert_boosted_trees

BRANDS = [
    start + end for start in ("Alder", "Bray", "Corl", "Dunm", "Elvet") for end in ("moor", "vik", "isse", "wyke")
]


def build_dataset(*, same_entity_word):
    """Each brand has a bare name and two longer ones, of which one is the same entity."""
    # The word is inside the name, where normalization cannot learn it as an affix.
    names = [f"{brand} {word} {brand[::-1]}" for brand in BRANDS for word in ("", "Bakery", "Garage")]
    entities = [name.replace(same_entity_word, "") for name in names]
    return DedupeDataset("shops", pd.DataFrame({"id": range(len(names)), "name": names, "entity": entities}))


@pytest.mark.parametrize(("same_entity_word", "other_word"), [("Bakery", "Garage"), ("Garage", "Bakery")])
def test_fitted_model_follows_labels_and_is_reproducible(same_entity_word, other_word):
    examples = build_dedupe_examples(build_dataset(same_entity_word=same_entity_word))
    model = fit_model([examples])
    scores = [
        matcher.explain("Fenmarsh Olvik", f"Fenmarsh {word} Olvik", model=model).match_score
        for word in (other_word, same_entity_word)
    ]
    assert scores[0] < 0.5 < scores[1]
    assert format_model(fit_model([examples])) == format_model(model)


def test_token_weights_take_the_sign_of_the_residual():
    examples = build_dedupe_examples(build_dataset(same_entity_word="Bakery"))
    weights = fit_token_weights([examples], [np.zeros(len(examples.labels))])
    assert list(weights) == ["garage", "bakery"]
    assert weights["garage"] < 0 < weights["bakery"]


def test_link_examples_have_one_match_per_query_in_reference():
    dataset = build_dataset(same_entity_word="Bakery").to_link_dataset()
    assert build_link_examples(dataset).labels.sum() == len(dataset.truth) > 0


def test_tree_kernel_and_contributions_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(1003, 5)).astype(np.float32)
    features[:, 4] = features[:, 4].round()
    labels = features[:, 0] * features[:, 1] + features[:, 4] + generator.normal(size=len(features)) > 0
    classifier = HistGradientBoostingClassifier(max_iter=20, random_state=0).fit(features, labels)
    trees = convert_boosted_trees(classifier)
    expected = classifier.decision_function(features)
    np.testing.assert_allclose(trees.predict(features, np.arange(len(features))), expected, atol=1e-5)
    baseline, contributions = trees.compute_contributions(features)
    np.testing.assert_allclose(baseline + contributions.sum(axis=1), expected, atol=1e-5)


def test_builtin_model_reproduces_training_pairs():
    pairs = expand_templates(read_labeled_pairs(Path(__file__).parent.parent / "tools/training_pairs.txt"), 1)
    is_merged = [matcher.dedupe([pair.left, pair.right]).cluster_id.nunique() == 1 for pair in pairs.itertuples()]
    errors = pairs[pairs.is_match != is_merged]
    assert len(errors) <= 0.03 * len(pairs), errors.to_numpy().tolist()


def test_bcubed_definitions():
    # Entities {a, b, c} and {d}; clusters {a, b}, {c} and {d}.
    sizes = {"overlap_sizes": [2, 2, 1, 1], "predicted_sizes": [2, 2, 1, 1], "actual_sizes": [3, 3, 3, 1]}
    assert compute_bcubed_inclusive(**sizes) == pytest.approx((1, 2 / 3))
    assert compute_bcubed_exclusive(**sizes) == pytest.approx((1, 1 / 3))
    assert compute_bcubed_exclusive(**sizes).f1 == pytest.approx(0.5)
    assert compute_bcubed_exclusive([1], [1], [1]) == (1, 1)
