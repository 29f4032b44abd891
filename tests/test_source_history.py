"""Decisions, previous results, distinct sources and appended rows with several inputs."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_cluster_labels
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError
from matcher.cli import run_command

FORGE = "Quillon Forge Inc"
DAIRY = "Bramble Dairy Ltd"
AIR = "Zephyr Air"


def build_frame(*names, first_id=1):
    return pd.DataFrame({"id": [str(first_id + index) for index in range(len(names))], "name": names})


def build_decisions(*rows):
    return pd.DataFrame(rows, columns=["decision", "left_source", "left_id", "right_source", "right_id"])


SOURCES = {"erp": build_frame(FORGE, DAIRY), "crm": build_frame(AIR, "Quillon Forge")}


def test_decisions_identify_rows_by_source_and_id():
    decisions = build_decisions(("yes", "erp", "2", "crm", "1"))
    assert get_cluster_labels(matcher.dedupe(SOURCES, id="id", decisions=decisions)) == [0, 1, 1, 0]
    matches = matcher.Matches(SOURCES, id="id", decisions=decisions[["decision", "left_id", "right_id"]])
    assert get_cluster_labels(matches.dedupe()) == [0, 1, 2, 0] and "several sources" in matches.warnings[0]
    with pytest.raises(MatcherError, match="several inputs"):
        matcher.dedupe(SOURCES["erp"], id="id", decisions=[pd.concat([decisions, decisions.assign(left_source="crm")])])


@pytest.mark.parametrize("id_column", [None, "id"])
def test_review_table_names_sources_and_round_trips(id_column):
    review = matcher.Matches(SOURCES, id=id_column).review(1)
    assert {review.left_source.item(), review.right_source.item()} == {"erp", "crm"}
    assert get_cluster_labels(matcher.dedupe(SOURCES, id=id_column, decisions=review.assign(decision="no"))) == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("id_column", [None, "id"])
def test_previous_ids_are_kept_by_source(id_column):
    previous = matcher.dedupe(SOURCES, id=id_column).assign(cluster_id=["K1", "K2", "K3", "K4"])
    result = matcher.dedupe(dict(reversed(SOURCES.items())), id=id_column, previous=previous)
    assert result.cluster_id.tolist() == ["K3", "K4", "K1", "K2"]


def test_result_of_one_input_is_previous_result_of_several():
    previous = matcher.dedupe(SOURCES["erp"], id="id").assign(cluster_id=["K1", "K2"])
    ids = matcher.dedupe(SOURCES, id="id", previous=previous).cluster_id.tolist()
    assert ids[:2] + ids[3:] == ["K1", "K2", "K1"] and ids[2] not in ("K1", "K2")


@pytest.mark.parametrize("seed", range(5))
def test_distinct_source_has_one_row_in_each_cluster_in_any_order(seed):
    random = np.random.default_rng(seed)
    names = [FORGE, "Quillon Forge", DAIRY, "Bramble Dairy", AIR, ""]
    sources = {source: build_frame(*random.choice(names, 12).tolist()) for source in ("register", "ledger")}
    for previous in (None, matcher.dedupe(sources, id="id")):
        options = {"id": "id", "distinct": "register", "previous": previous}
        result = matcher.dedupe(sources, **options)
        assert result[result.source == "register"].cluster_id.is_unique and result.cluster_size.max() > 1
        reordered = matcher.dedupe({source: frame[::-1] for source, frame in reversed(sources.items())}, **options)
        assert_frame_equal(reordered[::-1].reset_index(drop=True), result)


def test_distinct_source_under_decisions():
    sources = {"register": build_frame(FORGE, DAIRY), "ledger": build_frame("Quillon Forge")}
    options = {"id": "id", "distinct": ["register"]}
    moved = build_decisions(("yes", "ledger", "1", "register", "2"))
    assert get_cluster_labels(matcher.dedupe(sources, decisions=moved, **options)) == [0, 1, 1]
    with pytest.raises(MatcherError, match="keeps the rows of their source apart"):
        matcher.dedupe(sources, decisions=build_decisions(("yes", "register", "1", "register", "2")), **options)
    with pytest.raises(MatcherError, match="must be one of register, ledger"):
        matcher.dedupe(sources, distinct="regster")


def test_append_adds_new_rows_and_replaces_changed_ones():
    previous = matcher.dedupe(build_frame(FORGE, DAIRY), id="id").assign(cluster_id=["K1", "K2"])
    new_rows = build_frame("BRAMBLE DAIRY", "Quillon Forge", AIR, "Zephyr Air Inc", first_id=2).rename(
        columns=str.upper
    )
    result = matcher.dedupe(new_rows, id="id", previous=previous, append=True)
    assert list(result) == list(previous) and result.id.tolist() == list("12345")
    assert result.name[1] == "BRAMBLE DAIRY" and result.cluster_id.tolist()[:3] == ["K1", "K2", "K1"]
    assert get_cluster_labels(result) == [0, 1, 0, 2, 2]
    assert len(matcher.dedupe(new_rows, previous=previous.drop(columns="survivor_id"), append=True)) == 6
    assert_frame_equal(matcher.dedupe(new_rows[:0], "name", id="id", previous=previous, append=True), previous)


def test_appended_row_keeps_the_columns_that_the_input_lacks():
    previous = matcher.dedupe(build_frame(FORGE, DAIRY).assign(city=["Leeds", "York"]), id="id")
    result = matcher.dedupe(build_frame("Bramble Dairy", AIR, first_id=2), id="id", previous=previous, append=True)
    assert result.city.fillna("").tolist() == ["Leeds", "York", ""]


def test_append_command_keeps_sources_and_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_frame(FORGE, "=Plus Ltd").to_csv("erp.csv", index=False)
    build_frame(AIR).to_csv("crm.csv", index=False)
    assert run_command(["dedupe", "erp.csv", "crm.csv", "--id", "id", "-o", "first.csv", "-q"]) == 0
    build_frame("Quillon Forge", first_id=2).to_csv("crm.csv", index=False)
    assert (
        run_command(
            ["dedupe", "crm.csv", "--id", "id", "--previous", "first.csv", "--append", "-o", "second.csv", "-q"]
        )
        == 0
    )
    first, second = pd.read_csv("first.csv"), pd.read_csv("second.csv")
    assert_frame_equal(
        second[["id", "name", "source", "cluster_id"]][:3], first[["id", "name", "source", "cluster_id"]]
    )
    assert second.iloc[3][["source", "cluster_id"]].tolist() == ["crm", first.cluster_id[0]]


@pytest.mark.parametrize("id_column", [None, "id"])
@pytest.mark.parametrize("column_name", ["source", "Source"])
def test_ids_survive_stacking_a_list_that_has_its_own_source_column(id_column, column_name):
    vendors = build_frame(FORGE, DAIRY).assign(**{column_name: ["web", "fair"]})
    previous = matcher.dedupe(vendors, id=id_column).assign(cluster_id=["K1", "K2"])
    result = matcher.dedupe({"erp": vendors, "crm": build_frame(AIR)}, id=id_column, previous=previous)
    assert result.cluster_id.tolist()[:2] == ["K1", "K2"]


def test_append_without_ids_leaves_the_lists_own_source_column_blank():
    vendors = pd.DataFrame({"name": [FORGE, DAIRY], "source": ["web", "fair"], "city": ["Leeds", ""]})
    previous = matcher.dedupe(pd.concat([vendors, vendors.assign(city="York")]))
    result = matcher.dedupe([AIR], previous=previous, append=True)
    assert result.source.fillna("").tolist() == ["web", "fair", "web", "fair", ""]


def test_append_keeps_the_added_source_column_after_an_input_adds_columns():
    result = matcher.dedupe(SOURCES)
    for source in ("march", "april"):
        result = matcher.dedupe({source: build_frame(AIR).assign(city="York")}, previous=result, append=True)
    assert result.source.tolist() == ["erp", "erp", "crm", "crm", "march", "april"]


def test_payments_that_differ_in_the_lists_own_source_column_are_not_repeats():
    payments = pd.DataFrame({"name": [FORGE], "paid": [10], "date": ["2025-01-31"], "source": ["card"]})
    options = {"amount": "paid", "previous": matcher.dedupe(payments), "append": True, "repeated_rows": "drop"}
    assert matcher.dedupe(payments.assign(source="cash"), **options).source.tolist() == ["card", "cash"]
    assert matcher.dedupe(payments, **options).source.tolist() == ["card"]


def test_previous_result_with_another_name_column_suggests_rename_and_append():
    with pytest.raises(MatcherError, match="no column 'vendor'.*rename.*append"):
        matcher.dedupe(pd.DataFrame({"vendor": [AIR]}), previous=matcher.dedupe(build_frame(FORGE)))


def test_appended_rows_join_unchanged_singletons():
    generator = np.random.default_rng(0)
    words = ["".join(letters) for letters in generator.choice(list("bdklmnrstaeiou"), (400, 8))]
    names = [f"{first} {second} Inc" for first, second in zip(words[:200], words[200:], strict=True)]
    reordered = [f"{second} {first} Inc" for first, second in zip(words[:20], words[200:220], strict=True)]
    previous = matcher.dedupe(names + reordered[:10], threshold=0.1)
    result = matcher.dedupe(reordered[10:], previous=previous, append=True, threshold=0.1)
    assert result.cluster_id[200:].tolist() == result.cluster_id[:20].tolist()
    assert result.match_score.notna().sum() == 40
