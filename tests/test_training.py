from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import matcher
import refit
from matcher.api.training.metrics import compute_bcubed_exclusive, compute_bcubed_inclusive
from matcher.scoring.model import format_model, parse_model
from retraining.datasets import DedupeDataset, load_knowledge_datasets, read_labeled_pairs
from retraining.examples import build_dedupe_examples, build_link_examples
from retraining.fit import fit_model, fit_token_weights, sample_datasets
from retraining.templates import expand_templates
from retraining.tree_conversion import convert_boosted_trees, convert_booster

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
    model = fit_model(sample_datasets([examples], [0]))
    scores = [
        matcher.explain("Fenmarsh Olvik", f"Fenmarsh {word} Olvik", model=model).match_score
        for word in (other_word, same_entity_word)
    ]
    assert scores[0] < 0.5 < scores[1]
    assert format_model(fit_model(sample_datasets([examples], [0]))) == format_model(model)


def test_token_weights_take_the_sign_of_the_residual():
    examples = build_dedupe_examples(build_dataset(same_entity_word="Bakery"))
    weights = fit_token_weights(examples, np.zeros(len(examples.labels)))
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


def test_converted_booster_agrees_with_lightgbm():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(500, 4)).astype(np.float32)
    features[:, 3] = features[:, 3] > 0
    data = lightgbm.Dataset(features, features[:, 0] * features[:, 1] + features[:, 3] > 0.5)
    booster = lightgbm.train({"objective": "cross_entropy", "verbosity": -1, "num_iterations": 10}, data)
    actual = convert_booster(booster).predict(features, np.arange(len(features)))
    np.testing.assert_allclose(actual, booster.predict(features, raw_score=True), atol=1e-5)


def write_knowledge_file(directory):
    rows = [
        (name, entity, name_type, "Ardley", "JP" if entity == 0 else "GB")
        for entity, brand in enumerate(BRANDS)
        for name, name_type in ((f"{brand} University", "label"), (f"University of {brand}", "alias"))
    ]
    table = pd.DataFrame(rows, columns=["name", "entity", "type", "town", "country"])
    table.to_csv(directory / "knowledge_colleges.csv.gz", index=False)


def test_knowledge_datasets_omit_excluded_countries_and_the_type_word(tmp_path):
    write_knowledge_file(tmp_path)
    to_dedupe, to_link, short_forms = load_knowledge_datasets(tmp_path, ["JP"])
    assert len(to_dedupe.records) == 2 * (len(BRANDS) - 1)
    assert 0 < len(to_link.truth) < len(to_link.queries) == len(BRANDS) - 1
    assert sorted(short_forms.queries.name.str.strip()) == sorted(map(str.lower, BRANDS[1:]))


def test_template_repeats_and_contrasts_its_first_choice():
    template = pd.DataFrame({"left": ["{A} <x|y> <z|z>"], "right": ["{a} <> <!>"], "is_match": [True]})
    for left, right, _ in expand_templates(template, 10).itertuples(index=False):
        (brand, choice, last), (_, repeated, other) = left.split(), right.split()
        assert (repeated, {choice, other}, last) == (choice, {"x", "y"}, "z") and brand.isalpha()


@pytest.mark.slow
def test_refit_reports_held_out_scores_on_a_tiny_input(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(refit, "TEMPLATE_LIST_COUNT", 1)
    for source in ("north", "south"):
        (tmp_path / "ledger" / source).mkdir(parents=True)
        records = build_dataset(same_entity_word="Bakery").records
        records.to_csv(tmp_path / "ledger" / source / "records.csv.gz", index=False)
    write_knowledge_file(tmp_path)
    pairs_path = tmp_path / "pairs.txt"
    pairs_path.write_text("{A} {T} = {a} {T}\n{A} {T} ≠ {A} {U}\n", "utf-8")
    refit.main([str(tmp_path), "--pairs", str(pairs_path), "--held-out", str(tmp_path / "models")])
    assert "Calibration on the ledgers, held out" in capsys.readouterr().out
    assert len(parse_model((tmp_path / "models/north.json").read_text("utf-8")).trees.roots) > 0


@pytest.mark.slow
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
