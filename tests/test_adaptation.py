"""`train` learns a user's convention from labels, and its model file applies everywhere."""

import itertools
import json
from pathlib import Path

import pandas as pd
import pytest

import matcher
from matcher.cli import run_command
from matcher.errors import MatcherError
from matcher.names.features.definitions import FEATURES

SYLLABLES = ["bar", "den", "fol", "gim", "hav", "kel", "mor", "nus"]
BRANDS = [
    f"{first}{second}{SYLLABLES[index * 3 % 8]}ix".title()
    for index, (first, second) in enumerate(itertools.permutations(SYLLABLES, 2))
]
LABELED_BRAND_COUNT = 44


@pytest.fixture(scope="module")
def ledger():
    """In this ledger, Group makes another company and Services does not. The last brands have no labels."""
    rows = []
    for index, brand in enumerate(BRANDS):
        for suffix, entity in (("", "a"), (" Services", "a"), (" Group", "b")):
            rows.append((f"{brand} Tools{suffix} Ltd", f"{index}{entity}" if index < LABELED_BRAND_COUNT else "N/A"))
    return pd.DataFrame(rows, columns=["name", "tax_id"])


@pytest.fixture(scope="module")
def model(ledger):
    return matcher.train(ledger, truth="tax_id")


def build_decisions(brands):
    rows = [
        (answer, f"{brand} Tools{left} Ltd", f"{brand} Tools{right} Ltd")
        for brand in brands
        for answer, left, right in (("yes", "", " Services"), ("no", "", " Group"), ("no", " Services", " Group"))
    ]
    return pd.DataFrame(rows, columns=["decision", "left_name", "right_name"])


def assert_follows_convention(result):
    assert result.cluster_size.tolist()[3 * LABELED_BRAND_COUNT :] == [2, 2, 1] * (len(BRANDS) - LABELED_BRAND_COUNT)


def test_truth_generalizes_to_unlabeled_companies(ledger, model):
    with pytest.raises(AssertionError):
        assert_follows_convention(matcher.dedupe(ledger))
    assert_follows_convention(matcher.dedupe(ledger, model=model))
    assert model.token_weights["group"] < 0
    assert model.validation.after.f1 > max(model.validation.before.f1, 0.95)


@pytest.mark.parametrize("options", [{}, {"compare": "city"}])
def test_decisions_generalize_to_undecided_companies(ledger, options):
    ledger = ledger.assign(city="")
    model = matcher.train(ledger, decisions=build_decisions(BRANDS[:LABELED_BRAND_COUNT]), **options)
    assert (model.validation.match_count, model.validation.non_match_count) == (44, 88)
    assert_follows_convention(matcher.dedupe(ledger, model=model, **options))


def test_row_order_does_not_change_the_model(ledger, model):
    assert matcher.train(ledger.sample(frac=1, random_state=0), truth="tax_id").to_json() == model.to_json()


def test_few_wrong_labels_do_not_break_clear_cases(ledger):
    decisions = build_decisions(BRANDS[:10]).assign(decision=["no", "yes", "yes"] * 10)
    model = matcher.train(ledger, decisions=decisions)
    names = ["Quillon Forge Inc", "QUILLON FORGE, INC.", "Talmora Bakery Ltd", "Talmora Shipping Ltd"]
    assert matcher.dedupe(names, model=model).cluster_size.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs labels"),
        ({"decisions": build_decisions(BRANDS[:3])}, "at least 20 labeled pairs.*3 matching and 6 non-matching"),
        ({"decisions": build_decisions(BRANDS).assign(decision="yes")}, "168 matching and 0 non-matching"),
        ({"decisions": build_decisions(["Absent"])}, "0 matching and 0 non-matching"),
        ({"truth": "blank"}, "0 matching and 0 non-matching"),
        ({"truth": "tax_id", "compare": "tax_id"}, "is also compared"),
    ],
)
def test_unusable_labels_are_rejected(ledger, options, message):
    with pytest.raises(MatcherError, match=message):
        matcher.train(ledger.assign(blank=""), "name", **options)


def test_model_file_loads_when_features_change(ledger, model, tmp_path):
    content = json.loads(model.to_json())
    content["features"]["removed_feature"] = {"weight": 5, "mean": 3}
    assert content["features"].keys() < {*FEATURES, "removed_feature"}  # so the file also lacks some features
    (tmp_path / "model.json").write_text(json.dumps(content))
    assert_follows_convention(matcher.dedupe(ledger, model=tmp_path / "model.json"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"version": 2}, "newer release"), ({"intercept": float("nan")}, "damaged"), ({"token_weights": []}, "damaged")],
)
def test_invalid_model_file_is_rejected(model, tmp_path, changes, message):
    (tmp_path / "model.json").write_text(json.dumps(json.loads(model.to_json()) | changes))
    with pytest.raises(MatcherError, match=message):
        matcher.dedupe(["Acme"], model=tmp_path / "model.json")


def test_commands_write_and_read_the_model(ledger, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ledger.to_csv("in.csv", index=False)
    assert run_command(["train", "in.csv", "--truth", "tax_id", "-o", "model.json"]) == 0
    assert Path("model.json").read_text("utf-8") == model.to_json() and "cross-validated" in capsys.readouterr().err
    assert run_command(["dedupe", "in.csv", "--model", "model.json", "-o", "out.csv"]) == 0
    assert_follows_convention(pd.read_csv("out.csv"))

    def capture_output(*arguments):
        assert run_command([*arguments, "-q"]) == 0
        return capsys.readouterr().out

    ledger[::3].to_csv("reference.csv", index=False)
    for arguments in (["pairs", "in.csv"], ["explain", *ledger.name[:2]], ["link", "in.csv", "reference.csv"]):
        adapted_output = capture_output(*arguments, "--model", "model.json")
        assert adapted_output != capture_output(*arguments)
    capture_output("index", "reference.csv", "-o", "plain")
    capture_output("index", "reference.csv", "-o", "adapted", "--model", "model.json")
    assert capture_output("link", "in.csv", "adapted") == adapted_output
    assert capture_output("link", "in.csv", "plain", "--model", "model.json") == adapted_output
