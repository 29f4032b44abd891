"""Link results: statuses, entities with several names, top k, one-to-one, review and decisions."""

import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError

FORGE, DAIRY, AIR = "Quillon Forge Inc", "Bramble Dairy Ltd", "Zephyr Air"
REGISTER = pd.DataFrame({"number": [1, 2, 3, 4], "name": [FORGE, DAIRY, DAIRY, AIR]})


def get_outcomes(result):
    return list(zip(result.match_status, result.ref_number.fillna(0), strict=True))


def build_decisions(*rows, **columns):
    return pd.DataFrame(rows, columns=["decision", "left_name", "right_name"]).assign(**columns)


def test_match_ambiguous_and_none():
    result = matcher.link(["QUILLON FORGE", DAIRY, "Yarrow Inn", ""], REGISTER)
    assert get_outcomes(result) == [("match", 1), ("ambiguous", 0), ("none", 0), ("none", 0)]
    assert list(result) == ["name", "match_status", "match_score", "ref_number", "ref_name"]
    assert result.ref_number.dtype == "Int64"


def test_a_row_repeated_in_every_column_is_one_entity():
    assert get_outcomes(matcher.link([FORGE], pd.concat([REGISTER, REGISTER]))) == [("match", 1)]


def test_several_names_for_one_id():
    register = pd.DataFrame(
        {"number": [1, 1, 1], "title": [FORGE, "Quillon Forge Incorporated", AIR], "x": list("abc")}
    )
    assert get_outcomes(matcher.link([f"{FORGE}."], register, ref_name="title")) == [("ambiguous", 0)]
    result = matcher.link([FORGE, AIR], register, ref_name="title", ref_id="number", top=3)
    assert get_outcomes(result) == [("match", 1), ("match", 1)] and result.ref_title.iloc[1] == AIR


def test_blank_reference_ids_are_not_one_entity():
    register = pd.DataFrame({"number": [None, None], "name": DAIRY, "town": ["Leeds", "York"]})
    assert matcher.link([DAIRY], register, ref_id="number").match_status.tolist() == ["ambiguous"]


def test_top_lists_the_best_candidates():
    result = matcher.link([DAIRY, "Yarrow Inn", FORGE], REGISTER, top=5)
    assert result.index.tolist() == [0, 0, 1, 2]
    assert result.match_rank.fillna(0).tolist() == [1, 2, 0, 1]
    assert sorted(get_outcomes(result)) == [("ambiguous", 2), ("ambiguous", 3), ("match", 1), ("none", 0)]
    with pytest.raises(MatcherError, match="at most 20"):
        matcher.link([DAIRY], REGISTER, top=21)


def test_one_to_one_gives_an_entity_to_its_best_query():
    queries = ["Quillon Forge", FORGE, AIR]
    assert get_outcomes(matcher.link(queries, REGISTER)) == [("match", 1), ("match", 1), ("match", 4)]
    assert get_outcomes(matcher.link(queries, REGISTER, one_to_one=True)) == [("none", 0), ("match", 1), ("match", 4)]


def test_one_to_one_on_the_samples_in_any_order():
    vendors, register = (pd.read_csv(SAMPLE_DIRECTORY / name, dtype=str) for name in ("vendors.csv", "register.csv"))
    result = matcher.link(vendors, register, one_to_one=True)
    assert result.ref_company_id.dropna().is_unique
    assert set(result.ref_company_id.dropna()) >= set(matcher.link(vendors, register).ref_company_id.dropna())
    assert_frame_equal(matcher.link(vendors[::-1], register[::-1], one_to_one=True)[::-1], result)


@pytest.mark.parametrize("ref_id", [None, "number"])
@pytest.mark.parametrize("answers", [["yes", ""], ["", "no"], ["yes", "no"]])
def test_review_resolves_an_ambiguous_query(ref_id, answers):
    reference = matcher.Reference(REGISTER, id=ref_id)
    review = reference.score([FORGE, DAIRY, DAIRY]).review()
    numbers = review["right_id" if ref_id else "right_number"].tolist()
    assert sorted(numbers) == [2, 3] and review.left_name.tolist() == [DAIRY, DAIRY]
    links = reference.score([DAIRY, FORGE], decisions=review.assign(decision=answers))
    assert get_outcomes(links.link()) == [("match", numbers[0]), ("match", 1)]
    assert links.review().empty


def test_cannot_link_excludes_every_name_of_the_entity():
    register = pd.DataFrame({"number": [1, 1], "name": [FORGE, "Quillon Forge"]})
    result = matcher.link(
        [FORGE, "Quillon Forge"], register, ref_id="number", decisions=build_decisions(("no", FORGE, FORGE))
    )
    assert get_outcomes(result) == [("none", 0), ("match", 1)]


def test_decision_without_a_reference_leaves_a_query_unmatched():
    assert get_outcomes(matcher.link([FORGE], REGISTER, decisions=build_decisions(("no", FORGE, "")))) == [("none", 0)]
    marked = matcher.link([FORGE, AIR], REGISTER).assign(decision=["no", ""])
    assert get_outcomes(matcher.link([FORGE, AIR], REGISTER, decisions=marked)) == [("none", 0), ("match", 4)]


def test_aliases_work_in_both_directions():
    aliases = pd.DataFrame({"one": ["Old Smithy", AIR], "other": [FORGE, "Breeze Lines"]})
    result = matcher.link(["OLD SMITHY", "Breeze Lines", AIR], REGISTER, decisions=aliases)
    assert get_outcomes(result) == [("match", 1), ("match", 4), ("match", 4)] and result.match_score[0] == 1


def test_must_link_keeps_its_entity_in_one_to_one():
    result = matcher.link(
        [FORGE, "Old Smithy"], REGISTER, one_to_one=True, decisions=build_decisions(("yes", "Old Smithy", FORGE))
    )
    assert get_outcomes(result) == [("none", 0), ("match", 1)]


@pytest.mark.parametrize("second", [("no", "Old Smithy", FORGE), ("yes", "Old Smithy", AIR)])
def test_contradictions_are_reported_by_line(second):
    with pytest.raises(MatcherError, match="line 2 of .* and line 3 of"):
        matcher.link(["Old Smithy"], REGISTER, decisions=build_decisions(("yes", "Old Smithy", FORGE), second))


def test_columns_with_other_names_on_the_two_sides():
    register = pd.DataFrame({"number": [2, 3], "Firm": DAIRY, "land": ["GB", "IE"]})
    queries = pd.DataFrame({"who": [DAIRY], "country": ["IE"], "city": ["Cork"]})
    assert get_outcomes(matcher.link(queries, register, "who", within="country=land")) == [("match", 3)]
    aliased = matcher.link(
        queries.assign(who=AIR), register, "who", within="country=land", decisions=build_decisions(("y", AIR, DAIRY))
    )
    assert get_outcomes(aliased) == [("match", 3)]


@pytest.mark.parametrize("one_to_one", [False, True])
def test_equal_reference_name_beats_other_spellings(one_to_one):
    names = [f"Quillon{' ' * count}Forge Inc" for count in range(1, 30)] + ["QUILLON FORGE, INCORPORATED"]
    reference = pd.DataFrame({"id": range(len(names)), "name": names})
    result = matcher.link(names, reference, "name", ref_id="id", one_to_one=one_to_one)
    assert result.ref_id.tolist() == list(range(len(names))) and result.match_score.min() > 0.9


def test_equal_name_ignores_case_only_if_no_name_is_identical():
    reference = pd.DataFrame({"id": list("abcd"), "name": ["Harrow Ltd", "HARROW LTD", "Harrow Limited", "Harrow Ltd"]})
    result = matcher.link(["HARROW LTD", "harrow limited", "Harrow Ltd", "Harrow, Ltd."], reference, "name")
    assert result.ref_id[:2].tolist() == ["b", "c"] and result.match_status[2:].tolist() == ["ambiguous"] * 2


def test_compared_column_outweighs_an_equal_name():
    reference = pd.DataFrame(
        {"name": ["Harrow Mills Ltd", "HARROW MILLS LIMITED"], "phone": ["0161 496 0416", "0113 496 0777"]}
    )
    queries = pd.DataFrame({"name": ["Harrow Mills Ltd"], "phone": ["0113 496 0777"]})
    assert matcher.link(queries, reference, "name", compare=["phone"]).ref_name.tolist() == ["HARROW MILLS LIMITED"]
