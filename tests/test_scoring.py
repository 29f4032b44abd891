from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY, get_cluster_labels

import matcher
from matcher.io.tables.column_lookup import find_name_column
from matcher.names.encoder import fit_transform_names
from matcher.runtime.arrays import to_string_array
from matcher.runtime.parallel import Workers
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.scoring.list_prior import build_dedupe_model, build_link_model
from matcher.scoring.model import (
    MODEL_FILE,
    PairModel,
    build_constant_tree,
    build_linear_correction,
    format_model,
    load_builtin_model,
    parse_model,
)
from matcher.scoring.name_scorer import NameScorer
from matcher.settings import Settings
from retraining.datasets import read_labeled_pairs
from retraining.examples import build_name_scorer

ROOT = Path(__file__).parent.parent
HELD_OUT_PAIRS = read_labeled_pairs(ROOT / "tests/data/held_out_pairs.txt")


def build_linear_model(intercept=0, feature_weights=None, token_weights=None):
    zero = build_constant_tree(0)
    return PairModel(zero, zero, (build_linear_correction(intercept, feature_weights or {}, token_weights or {}),), 0)


@pytest.mark.parametrize(("left", "right", "expected"), HELD_OUT_PAIRS.to_numpy().tolist())
def test_held_out_pair_is_classified_correctly(left, right, expected):
    assert (matcher.dedupe([left, right]).cluster_id.nunique() == 1) == expected


def test_legal_form_position_and_country_tag_do_not_matter():
    ids = matcher.dedupe(["Apple Corporation, USA", "IBM (USA) Corporation", "Corp. Apple"]).cluster_id
    assert ids[0] == ids[2] != ids[1]


@pytest.mark.parametrize(
    ("left", "right", "weights", "expected"),
    [
        ("Ondry Fund II", "Ondry Fund III", {"intercept": 1}, 1 - 30),
        ("Ondry Corp /OH/", "Ondry Corp /TX/", {"intercept": 1}, 1 - 30),
        ("Ondry Ltd", "ONDRY LIMITED", {"intercept": 1}, 1 + 30),
        ("Ondry Ltd dba Saltgrass Pantry", "Ondry Ltd", {}, 30),
        ("Ondry Ltd dba Saltgrass Pantry", "Ondry Foods", {"feature_weights": {"alias": 1}}, 1),
        ("Ondry Retail", "Ondry Foods", {"token_weights": {"retail": -2, "foods": 0.5, "ondry": 9}}, -1.5),
    ],
)
def test_any_model_gets_overrides_and_best_variant_pair(left, right, weights, expected):
    encoded = fit_transform_names(to_string_array([left, right]), Settings(), Workers())
    relations = encoded.lexicon.rules.legal_form_relations
    scorer = NameScorer(encoded.arrays, encoded.arrays, relations, build_dedupe_model(build_linear_model(**weights)))
    names = encoded.normalized.name_indices
    assert scorer.compute_log_odds(names[:1], names[1:]).tolist() == [expected]


def test_explain_gives_score_and_cosine_of_run():
    vendors = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv")
    pairs = matcher.pairs(vendors, threshold=0.01).query("match_score < 1").iloc[::12]
    assert len(pairs) > 10
    for pair in pairs.itertuples():
        explanation = matcher.explain(pair.right_name, pair.left_name, among=vendors)
        assert (explanation.match_score, round(explanation.cosine, 4)) == (pair.match_score, pair.cosine)
        assert 1 / (1 + np.exp(-explanation.evidence.adds.sum())) == pytest.approx(pair.match_score, abs=1e-4)


def test_explain_lists_rules_and_veto_and_escapes_html():
    explanation = matcher.explain("<b>Harrow</b> Intl Fund II LP", "Harrow International Fund III")
    assert not explanation.is_match
    assert explanation.evidence.set_index("kind").adds["numbers"] < -25
    for expected in ("'intl' becomes 'international'", "legal form is lp", "Jaro-Winkler", "Jaccard", "edit distance"):
        assert expected in str(explanation)
    assert "<b>Harrow" not in explanation._repr_html_()
    assert "placeholder" in str(matcher.explain("N/A", "N/A"))


def test_prior_offset_follows_clear_matches_and_rises_for_a_noisy_legal_form():
    def get_offsets(*band_counts):
        return build_dedupe_model(build_linear_model(), np.array(band_counts)).offsets

    # Clear non-matches, near-misses, doubtful matches and clear matches.
    register, clean, noisy = [36000, 1900, 400, 50], [36000, 1400, 600, 700], [9000, 3700, 3700, 2000]
    register_offset, clean_offset, short_offset, noisy_offset = (
        get_offsets(counts)[0] for counts in (register, clean, [0, 0, 0, 0], noisy)
    )
    assert register_offset < -1.8 < clean_offset < -0.5 < short_offset < 0.5 < 1.5 < noisy_offset
    without_form, register_form, ledger_form = get_offsets(register, register, [900, 370, 370, 200])
    assert without_form == register_form < 0 < ledger_form


def test_negative_offset_spares_names_with_the_same_tokens_and_legal_form():
    raw_names = ["Ondry Works Ltd", "OndryWorks Ltd", "Ondry Works"]
    encoded = fit_transform_names(to_string_array(raw_names), Settings(), Workers())
    model = build_dedupe_model(build_linear_model())._replace(offsets=np.array([-2.0]))
    scorer = NameScorer(encoded.arrays, encoded.arrays, encoded.lexicon.rules.legal_form_relations, model)
    names = encoded.normalized.name_indices
    assert scorer.compute_log_odds(names[[0, 0]], names[1:]).tolist() == [0, -2]


def test_summary_reports_a_lower_prior_for_a_register_than_for_a_ledger():
    ledger = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv")
    register = ledger.drop_duplicates("true_company")
    ledger_prior, register_prior = (matcher.Matches(rows).summary()["duplicate_prior"] for rows in (ledger, register))
    assert register_prior["log_odds_offset"] <= 0 < ledger_prior["log_odds_offset"]


def test_repeats_that_differ_in_case_or_spacing_change_no_cluster():
    frame = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv")
    names = frame[find_name_column(frame)].dropna().tolist()
    expected = matcher.dedupe(names)
    case_repeats = [name.upper() for name in names if name.isascii()]
    assert set(matcher.pairs(names + case_repeats).match_score) == set(matcher.pairs(names).match_score) | {1}
    actual = matcher.dedupe(names + case_repeats + [f" {name}  " for name in names])[: len(names)]
    assert get_cluster_labels(actual) == get_cluster_labels(expected)


def test_model_file_round_trips_and_rejects_another_version():
    text = (RULES_DIRECTORY / MODEL_FILE).read_text("utf-8")
    np.testing.assert_array_equal(
        parse_model(format_model(load_builtin_model())).trees.nodes, parse_model(text).trees.nodes
    )
    with pytest.raises(ValueError, match="version 99"):
        parse_model(text.replace('"version": 1', '"version": 99'))


@pytest.mark.parametrize("affiliate", ["Tamarind Fund II LP", "Tamarind Fund B LP", "Tamarind Master Fund LP"])
def test_link_rejects_affiliate(affiliate):
    assert matcher.link(["Tamarind Fund LP"], [affiliate]).match_status[0] == "none"


@pytest.mark.parametrize(
    ("query", "reference_name", "expected"),
    [
        ("Ondry", "Ondry, Inc.", 2),
        ("Ondry Saltgrass", "Saltgrass Ondry", 1.5),
        ("OSP", "Ondry Saltgrass Pantry", -1.4),
        ("Ondry Saltgrass Pantry", "OSP", -9),
        ("First Ondry Bank", "Ondry First Bank", -9),
        ("Ondry GmbH", "Ondry Inc", -9),
    ],
)
def test_link_bounds_hold_even_if_the_gate_rejects_every_pair(query, reference_name, expected):
    reference = fit_transform_names(to_string_array([reference_name]), Settings(), Workers())
    queries = reference.encoder.transform(to_string_array([query]), Workers())
    model = build_link_model(build_linear_model()._replace(gate=build_constant_tree(-9)))
    log_odds = build_name_scorer(queries, reference, model).compute_log_odds(np.zeros(1, int), np.zeros(1, int))
    assert log_odds[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Friends of Ondry Hospital", ["other body", "linking word", "distinctive", "type"]),
        ("Kowalski Plumbing Bochum Ondry", ["surname", "activity", "place", "distinctive"]),
        ("Uniwersytet Ondry", ["type", "distinctive"]),
    ],
)
def test_explain_shows_each_token_role(name, expected):
    assert matcher.explain(name, name).tokens.query("side == 'left'").role.tolist() == expected


def test_word_that_many_names_of_the_list_share_is_not_distinctive():
    names = [f"Zqorvu {first}{last}" for first in ("Ond", "Salt", "Wex", "Dray", "Kol") for last in "aeiou"]
    roles = [matcher.explain(*names[:2], among=among).tokens.role[0] for among in (None, names)]
    assert roles == ["distinctive", "activity"]


@pytest.mark.parametrize(("left", "right"), [("Ondry Market #12", "Ondry Market #31"), ("1st Ondry", "One Ondry")])
def test_names_that_differ_only_in_removed_or_replaced_text_are_not_certain(left, right):
    assert matcher.explain(left, right).match_score < 1


@pytest.mark.parametrize("suffix", ["College", "Cricket Club", "Hospital"])
def test_link_rejects_another_type_of_organization_in_the_same_town(suffix):
    towns = [start + end for start in ("Ond", "Salt", "Wex", "Dray", "Kol") for end in ("bury", "ham", "wick", "ford")]
    links = matcher.link([f"{town} {suffix}" for town in towns], [f"{town} Borough Council" for town in towns])
    assert set(links.match_status) == {"none"}
