import math

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import OSA, Indel

from matcher.names.encoder import fit_transform_names
from matcher.names.features import extraction
from matcher.names.features.definitions import FEATURES
from matcher.names.features.pair_buffer import PAIR_DTYPE
from matcher.names.features.string_features import DISTANCE_OVER_LIMIT, compute_edit_distance
from matcher.names.vocabulary.tokens import load_priors
from matcher.runtime.arrays import to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.jit import kernel
from matcher.runtime.parallel import Workers
from matcher.scoring.list_prior import build_dedupe_model, build_link_model
from matcher.scoring.model import (
    GATE_LOG_ODDS,
    PairModel,
    build_constant_tree,
    build_linear_correction,
    load_builtin_model,
)
from matcher.settings import Settings
from retraining.examples import build_name_scorer


def get_log_frequency(token):
    return round(math.log2(1 + load_priors(True).lookup_counts(hash_strings(to_string_array([token])))[0]))


FAMILY = ["Wexmoor Drayvik Glass", "Wexmoor Drayvik Plastics Kolbrin", "Wexmoor Drayvik Plastics", "Wexmoor Kolbrin"]
# For each feature: a list of invented names, and the expected value for the first two.
FEATURE_CASES = {
    "exact_match": (["Wexmoor Plastics Ltd", "WEXMOOR PLASTICS LIMITED"], 1),
    "same_tokens": (["Wexmoor Plastics Ltd", "Wexmoor Plastics"], 1),
    "unshared_idf_fraction": (["Wexmoor Plastics", "Wexmoor Glass"], 0.438),
    "unique_extension": (["Wexmoor Plastics", "Wexmoor Plastics Recycling"], 1),
    "fund_differs": (["Wexmoor Growth Fund", "Wexmoor Income Fund"], 1),
    "respaced": (["Wexmoor Plastics", "Wex Moor Plastics"], 1),
    "regrouped_digits": (["Wexmoor 1 23", "Wexmoor 123"], 1),
    "plural": (["Wexmoor Bakery", "Wexmoor Bakeries"], 1),
    "abbreviation": (["Wexmoor Refrig", "Wexmoor Refrigerators"], 1),
    "abbreviation_is_word": (["Wexmoor Car", "Wexmoor Carpets"], 1.5),
    "abbreviated_name": (["Wexmr Plastics", "Wexmoor Plastics"], 1.75),
    "acronym": (["Wexmoor Plastic Pipe Works", "Wexmoor PPW"], 1),
    "initial": (["Jasper Wexmoor Plastics", "J Wexmoor Plastics"], 1),
    "typo": (["Wexmoor Plastics", "Wexmoar Plastics"], 1),
    "typo_in_name": (["Wexmoor Plastics", "Wexmoar Plastics"], 1),
    "typo_short_token": (["Wexon Plastics", "Wexan Plastics"], 1),
    "typo_more_edits": (["Wexmoorland Plastics", "Waxmoorlend Plastics"], 1),
    "typo_two_real_words": (["Wexmoor Mining", "Wexmoor Dining"], 0.2),
    "truncated": (["Wexmoor Drayvik Kolbrin Refrig", "Wexmoor Drayvik Kolbrin Refrigerators Depot"], 1),
    "extra_tokens": (["Wexmoor Plastics", "Wexmoor Plastics Recycling"], 1),
    "extra_word_count": (["Wexmoor", "Wexmoor Plastic Pipe Recycling"], 3),
    "extra_idf_sum": (["Wexmoor Plastics", "Wexmoor Plastics Drayvik"], 10.5),
    "extra_at_start": (["Wexmoor Plastics", "Drayvik Wexmoor Plastics"], 1),
    "extra_inside": (["Wexmoor Plastics", "Wexmoor Drayvik Plastics"], 1),
    "extra_after_separator": (["Wexmoor Plastics", "Wexmoor Plastics - Drayvik"], 1),
    "extra_in_full_names": (["Wexmoor Ltd", "Wexmoor Plastics Ltd"], 1),
    "extra_without_legal_form": (["Wexmoor", "Wexmoor Plastics Ltd"], 1),
    "substituted_tokens": (["Wexmoor Plastics", "Wexmoor Glass"], 1),
    "generic_extra": (["Wexmoor Plastics", "Wexmoor Plastics Group"], 1),
    "generic_swapped": (["Wexmoor Group", "Wexmoor Plastics"], 1),
    "affiliate_token": (["Wexmoor Plastics", "Wexmoor Plastics Finance"], 1),
    "location_token": (["Wexmoor Plastics", "Wexmoor Canada Plastics"], 1),
    "short_token": (["Wexmoor Plastics", "Wexmoor ZQ Plastics"], 1),
    "cjk_character": (["青葉精密機械", "青葉精密化学"], 1),
    "function_word": (["Wexmoor Bank of Drayvik", "Wexmoor Bank Drayvik"], 1),
    "reordered": (["Wexmoor Drayvik Plastics", "Drayvik Wexmoor Plastics"], 1),
    "reordered_at_comma": (["Wexmoor, Bank of", "Bank of Wexmoor"], 1),
    "numbers_conflict": (["Wexmoor Fund II", "Wexmoor Fund III"], 1),
    "number_extra": (["Wexmoor Fund", "Wexmoor Fund II"], 1),
    "code_extra": (["Wexmoor Plastics", "480213 Wexmoor Plastics"], 1),
    "series_letter": (["Wexmoor Fund", "Wexmoor Fund B"], 1),
    "letter_extra": (["Jasper Wexmoor", "Jasper K Wexmoor"], 1),
    "regions_conflict": (["Wexmoor Corp /DE/", "Wexmoor Corp /NY/"], 1),
    "region_extra": (["Wexmoor Corp /DE/", "Wexmoor Corp"], 1),
    "same_legal_form": (["Wexmoor Plastics Ltd", "Wexmoor Glass Limited"], 1),
    "one_legal_form": (["Wexmoor Plastics Ltd", "Wexmoor Plastics"], 1),
    "compatible_forms": (["Wexmoor Plastics Inc", "Wexmoor Plastics Corp"], 1),
    "different_form_types": (["Wexmoor Plastics Inc", "Wexmoor Plastics LP"], 1),
    "different_jurisdiction_forms": (["Wexmoor Plastics Inc", "Wexmoor Plastics GmbH"], 1),
    "ambiguous_legal_form": (["PT Wexmoor Plastics", "Wexmoor Plastics"], 1),
    "misplaced_legal_form": (["GmbH Wexmoor", "Wexmoor"], 1),
    "alias": (["Drayvik Ltd dba Wexmoor Plastics", "Wexmoor Plastics"], 1),
    "former_name": (["Drayvik Ltd fka Wexmoor Plastics", "Wexmoor Plastics"], 1),
    "both_aliases": (["Drayvik Ltd dba Wexmoor Plastics", "Kolbrin Inc dba Wexmoor Plastics"], 1),
    "acronym_alias": (["Wexmoor Plastic Pipe Works (WPPW)", "Western Pulp Paper Wholesale (WPPW)"], 1),
    "equal_idf_sum": (["Wexmoor Glass", "Wexmoor Plastics"], math.log(50_003 / 2)),
    "equal_list_count": (FAMILY, 3),
    "min_unequal_count": (["Wexmoor Glass", "Wexmoar Glass Drayvik"], 1),
    "max_unequal_count": (["Wexmoor Glass", "Wexmoar Glass Drayvik"], 2),
    "min_unequal_idf": (["Wexmoor Drayvik", "Wexmoor Kolbrin"], 10.5),
    "match_count": (FAMILY, 2),
    "min_token_count": (FAMILY, 3),
    "min_length": (FAMILY, 19),
    "length_difference": (FAMILY, 10),
    "prefix_fraction": (FAMILY, 14 / 19),
    "string_similarity": (FAMILY, 2 * 18 / 48),
    "missing_bytes": (FAMILY, 1),
    "remainder_similarity": (FAMILY, 2 * 4 / 20),
    "remainder_containment": (FAMILY, 4 / 5),
    "remainder_length": (FAMILY, 5),
    "extra_at_end": (FAMILY, 2),
    "extra_max_list_count": (FAMILY, 2),
    "extra_min_list_count": (FAMILY, 1),
    "shared_list_count": (FAMILY, 3),
    "min_unmatched_count": (FAMILY, 1),
    "max_unmatched_count": (FAMILY, 2),
    "common_prefix_tokens": (FAMILY, 2),
    "first_token_count": (FAMILY, 4),
    "common_prefix_count": (FAMILY, 3),
    "min_continuation_count": (FAMILY, 1),
    "max_continuation_count": (FAMILY, 2),
    "shared_idf_sum": (["Wexmoor Glass", "Wexmoor Plastics"], math.log(50_003 / 2)),
    "min_unshared_idf": (["Wexmoor Drayvik", "Wexmoor Kolbrin"], 10.5),
    "only_shorter_has_form": (["Wexmoor Ltd", "Wexmoor Glass"], 1),
    "min_head_extra_count": (["Wexmoor Glass", "Wexmoor Drayvik Plastics"], 1),
    "max_head_extra_count": (["Wexmoor", "Wexmoor Drayvik Plastics - Kolbrin"], 2),
    "has_separator": (["Wexmoor Plastics", "Wexmoor Plastics - Drayvik"], 1),
    "suffix_fraction": (["Wexmoor Glass", "Drayvik Glass"], 5 / 12),
    "typo_max_list_count": (["Wexmoor Plastics", "Wexmoar Plastics", "Wexmoor Glass"], 2),
    "typo_of_frequent_token": (["Wexmoor Enginearing", "Wexmoor Engineering"], 1),
    "ignored_count": (["Wexmoor Glass Wexmoor", "Wexmoor Glass"], 1),
    "extra_legal_form": (["GmbH Wexmoor", "Wexmoor"], 1),
    "extra_form_prefix": (["Wexmoor Li", "Wexmoor Glass"], 1),
    "cjk_fraction": (["青葉精密機械", "青葉精密化学"], 1),
    "typo_max_frequency": (["Wexmoor Mining", "Wexmoor Dining"], get_log_frequency("mining")),
    "extra_max_frequency": (["Wexmoor Bank", "Wexmoor Bakery"], get_log_frequency("bank")),
    "extra_min_frequency": (["Wexmoor Bank", "Wexmoor Bakery"], get_log_frequency("bakery")),
    "shared_frequency": (["Bakery Bank Wexmoor", "Bakery Bank"], get_log_frequency("bakery")),
    "first_token_frequency": (["Bakery Wexmoor", "Bank Wexmoor"], get_log_frequency("bakery")),
    "transliterated": (["Вексмор Пластик", "Veksmor Plastik"], 1),
    "rarest_shared_idf": (["Wexmoor Bank Glass", "Wexmoor Bank"], math.log(50_003 / 2)),
    "longest_run_idf": (["Wexmoor Drayvik Glass Kolbrin", "Wexmoor Drayvik Kolbrin"], 2 * math.log(50_003 / 2)),
    "run_count": (["Wexmoor Drayvik Glass Kolbrin", "Wexmoor Drayvik Kolbrin"], 2),
    "remainder_stem_length": (["Wexmoor Plastering", "Wexmoor Plastics"], 5),
    "typo_length": (["Вексмор Пластик", "Вексмар Пластик"], 7),
    "typo_position": (["Wexmoor Plastics", "Wexmoar Plastics"], 5 / 7),
    "typo_length_difference": (["Вексмоор Пластик", "Вексмор Пластик"], 1),
    "translated": (["Stichting Wexmoor Glass", "Fundação Wexmoor Glass"], 1),
    "acronym_length": (["Вексмор Пластик Холдинг Драйвик", "ВПХ Драйвик"], 3),
    "extra_list_percent": (["Wexmoor Council", "Wexmoor", "Drayvik Council", "Kolbrin Council"], 100 * 3 // 24),
    "rarest_substituted_idf": (["Wexmoor Drayvik", "Wexmoor Kolbrin"], 10.5),
    "unshared_idf_excess": (["Wexmoor Drayvik", "Wexmoor"], 10.5 - math.log(50_003 / 2)),
    "leading_extra_count": (["Friends of Wexmoor Hospital", "Wexmoor Hospital"], 2),
    "leading_phrase": (["Friends of Wexmoor Hospital", "Wexmoor Hospital"], 1),
    "other_body": (["Freundeskreis Wexmoor Museum", "Wexmoor Museum"], 1),
    "person_against_company": (["Margaret Ellis", "Margaret Ltd"], 1),
    "person_count": (["Margaret Ellis", "Margaret Kowalski"], 2),
    "description_count": (["Dental Clinic", "Wexmoor Dental Clinic"], 1),
    "place_conflict": (["Bochum Plastics Works", "Bremen Plastics Works"], 1),
    "personal_name_conflict": (["Kowalski Plastics", "Hernandez Plastics"], 1),
    "distinctive_conflict": (["Wexmoor Plastics", "Drayvik Plastics"], 1),
    "type_conflict": (["Wexmoor School", "Wexmoor Library"], 1),
    "activity_conflict": (["Wexmoor Plumbing", "Wexmoor Catering"], 1),
    "distinctive_extra": (["Wexmoor Drayvik", "Wexmoor"], 1),
    "type_extra": (["Wexmoor School", "Wexmoor"], 1),
    "activity_extra": (["Wexmoor Plumbing", "Wexmoor"], 1),
    "place_extra": (["Wexmoor Bochum Plastics", "Wexmoor Plastics"], 1),
    "personal_name_extra": (["Wexmoor Kowalski Plastics", "Wexmoor Plastics"], 1),
    "first_identifying_unmatched": (["School of Wexmoor", "School of Drayvik"], 2),
    "min_distinctive_coverage": (["Wexmoor Drayvik Plumbing", "Wexmoor"], 1 / (1 + 10.5 / math.log(50_003 / 2))),
    "max_distinctive_coverage": (["Wexmoor Drayvik", "Wexmoor Plumbing"], 1),
    "shared_distinctive": (["Wexmoor Drayvik School", "Wexmoor Drayvik School Kolbrin"], 2),
    "shared_types": (["Wexmoor School", "Drayvik School"], 1),
    "shared_places": (["Bochum Plumbing", "Bochum Catering"], 1),
    "shared_personal_names": (["Margaret Kowalski Plumbing", "Margaret Kowalski Catering"], 2),
    "inexact_identifying": (["Wexmoor Plumbing", "Wexmoar Plumbng"], 1),
    "inexact_proper_nouns": (["Johnson Plumbing", "Johnston Plumbing"], 2),
    "inexact_first_token": (["Wexmoor Drayvik", "Wexmoar Drayvik"], 1),
    "inexact_place": (["Bochum Plumbing", "Bochom Plumbing"], 1),
    "shortened_identifying": (["Wexmoor Plumbing", "Wexmoorland Plumbing"], 1),
    "typo_common_words": (["Wexmoor Mining", "Wexmoor Dining"], 2),
    "removed_conflict": (["Wexmoor Market #12", "Wexmoor Market #31"], 1),
    "removed_extra": (["Wexmoor Market #12", "Wexmoor Market"], 1),
    "removed_number": (["Wexmoor Market #12", "Wexmoor Market"], 1),
    "removed_place": (["Wexmoor Market - Dallas", "Wexmoor Market"], 1),
    "removed_site_word": (["Wexmoor Market Store 12", "Wexmoor Market"], 1),
    "removed_other_word": (["Wexmoor Market, 14 Drayvik Road", "Wexmoor Market"], 1),
}
LINK_FEATURES = ("is_link", "query_extra_idf", "reference_extra_idf", "query_length_excess")


def build_scorer(raw_names):
    encoded = fit_transform_names(to_string_array(raw_names), Settings(), Workers())
    return build_name_scorer(
        encoded, encoded, build_dedupe_model(load_builtin_model())
    ), encoded.normalized.name_indices


def compute_features(raw_names, feature):
    """Return the features of the first two names, from the variant pair with the highest value of `feature`."""
    scorer, names = build_scorer(raw_names)
    zero = build_constant_tree(0)
    model = PairModel(zero, zero, (build_linear_correction(0, {feature: 1}, {}),), 0)
    scorer = scorer._replace(model=build_dedupe_model(model))
    return dict(zip(FEATURES, scorer.score_with_features(names[:1], names[1:2]).features[0], strict=True))


@pytest.mark.parametrize("feature", [name for name in FEATURES if name not in LINK_FEATURES])
def test_feature_has_expected_value(feature):
    raw_names, expected = FEATURE_CASES[feature]
    assert expected != 0
    assert compute_features(raw_names, feature)[feature] == pytest.approx(expected, abs=1e-4)


def test_equal_names_have_no_difference_features():
    features = compute_features(["Wexmoor Plastics Ltd", "Wexmoor Plastics Ltd"], "exact_match")
    assert features["exact_match"] == features["same_tokens"] == features["string_similarity"] == 1
    assert [name for name, value in features.items() if value and FEATURES[name].is_reason] == []


@pytest.mark.parametrize("chunk_rows", [1, 7])
def test_chunk_size_does_not_change_results(monkeypatch, chunk_rows):
    scorer, names = build_scorer([name for raw_names, _ in FEATURE_CASES.values() for name in raw_names])
    expected = scorer.score_with_features(names[:-1], names[1:])
    monkeypatch.setattr(extraction, "MAX_CHUNK_ROWS", chunk_rows)
    for actual_array, expected_array in zip(scorer.score_with_features(names[:-1], names[1:]), expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("is_link", [False, True])
def test_features_do_not_depend_on_the_previous_pair(is_link):
    random = np.random.default_rng(0)
    words = [
        "Wexmoor",
        "Wexmoar",
        "Wex",
        "Moor",
        "W",
        "of",
        "for",
        "City",
        "Kolbrin",
        "Plastics",
        "Plastic",
        "KP",
        "Ohio",
        "OH",
        "12",
        "Ltd",
        "004417",
    ]
    names = [" ".join(random.choice(words, random.integers(1, 7))) for _ in range(300)]
    encoded = fit_transform_names(to_string_array(names), Settings(), Workers())
    scorer = build_name_scorer(
        encoded, encoded, (build_link_model if is_link else build_dedupe_model)(load_builtin_model())
    )
    left, right = random.integers(len(encoded.names), size=(2, 20_000))
    order = random.permutation(len(left))
    expected = scorer.score_with_features(left, right).features[order]
    np.testing.assert_array_equal(scorer.score_with_features(left[order], right[order]).features, expected)


def test_screened_scores_equal_full_scores_except_for_vetoes():
    raw_names = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv").name.dropna().tolist()
    scorer, names = build_scorer(raw_names)
    names = np.array([name for _, name in sorted(zip(raw_names, names, strict=True)) if name >= 0])
    screened = scorer.compute_log_odds(names[:-1], names[1:])
    full = scorer.score_with_features(names[:-1], names[1:])
    assert 0.1 < (screened < GATE_LOG_ODDS).mean() < 0.9
    differs = screened != full.log_odds
    assert (screened[differs] < GATE_LOG_ODDS).all()
    assert (full.log_odds[differs] < screened[differs]).all()


def test_link_counts_the_query_as_dedupe_does():
    raw_names = ["Wexmoor Drayvik Glass", "Wexmoor Drayvik Plastics", "Wexmoor Kolbrin"]
    reference = fit_transform_names(to_string_array(raw_names[1:]), Settings(), Workers())
    queries = reference.encoder.transform(to_string_array(raw_names[:1]), Workers())
    scorer = build_name_scorer(queries, reference, build_link_model(load_builtin_model()))
    scored = scorer.score_with_features(np.array([0]), reference.normalized.name_indices[:1])
    link_features = dict(zip(FEATURES, scored.features[0], strict=True))
    dedupe_features = compute_features(raw_names, "is_link")
    assert (link_features["is_link"], dedupe_features["is_link"]) == (1, 0)
    assert link_features["query_length_excess"] == len("Glass") - len("Plastics")
    assert link_features["query_extra_idf"] + link_features["reference_extra_idf"] == link_features["extra_idf_sum"]
    counts = [name for name in FEATURES if name.endswith("_count")]
    assert [link_features[name] for name in counts] == [dedupe_features[name] for name in counts]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text("qzj", min_size=5, max_size=60), st.text("qzj", min_size=5, max_size=60))
def test_string_similarity_agrees_with_rapidfuzz(left, right):
    features = compute_features([left, right], "string_similarity")
    assert features["string_similarity"] == pytest.approx(Indel.normalized_similarity(left, right))


@kernel
def run_edit_distance(pair, middle, stop):
    return compute_edit_distance(pair[0], 0, middle, middle, stop)[0]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab", min_size=4, max_size=15), st.text("ab", min_size=4, max_size=15))
def test_edit_distance_agrees_with_rapidfuzz(left, right):
    length = max(len(left), len(right))
    max_distance = 1 + (length >= 8) + (length >= 13)
    distance = OSA.distance(left, right)
    pair = np.zeros(1, PAIR_DTYPE)
    pair["text"][0, : len(left + right)] = list((left + right).encode())
    expected = distance if distance <= max_distance else DISTANCE_OVER_LIMIT
    assert run_edit_distance(pair, len(left), len(left + right)) == expected
