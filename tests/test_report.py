"""The report's data and limits, which need no browser."""

import base64
import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from matcher.report import cluster_data, row_data
from matcher.report.row_data import build_histogram
from matcher.scoring.scale import SCORE_SCALE

NAMES = ["Tessel Freight Ltd", "TESSEL FREIGHT LIMITED", "Tessel Frieght", "Orvane <Dairy> AB", "Kélp Co", ""]


def extract_data(page):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])
    return json.loads(gzip.decompress(base64.b64decode(data))) if isinstance(data, str) else data


def decode_column(table, key):
    column = next(column for column in table["columns"] if column["key"] == key)
    return [column["values"][code] for code in column["codes"]] if "codes" in column else column["values"]


def list_cluster_ids(data):
    return [data["clusters"]["ids"][cluster] for cluster in data["clusters"]["ofRow"]]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.sampled_from(NAMES), max_size=12))
def test_every_row_is_embedded_in_its_cluster(names):
    frame = pd.DataFrame({"name": names, "id": [f"R{index}" for index in range(len(names))]}, dtype="str")
    matches = matcher.Matches(frame, "name", id="id")
    result = matches.dedupe()
    data = extract_data(matches.report())

    table = data["tables"][0]
    actual = zip(decode_column(table, "id"), decode_column(table, "name"), list_cluster_ids(data), strict=True)
    assert sorted(actual) == sorted(zip(result["id"], result["name"], result["cluster_id"], strict=True))
    sizes = result["cluster_id"].value_counts()
    assert (data["counts"]["rowCount"], data["counts"]["clusterCount"]) == (len(names), len(sizes))
    clusters = data["clusters"]
    assert clusters["sizes"] == sizes[clusters["ids"]].tolist()
    representative_names = [decode_column(table, "name")[row] for row in clusters["representatives"]]
    assert representative_names == result.groupby("cluster_id")["canonical_name"].first()[clusters["ids"]].tolist()


def test_histogram_bins_include_their_lower_edge_and_split_at_the_threshold():
    scores = build_histogram(np.rint(np.array([0, 0.58, 0.589, 0.59, 1]) * SCORE_SCALE).astype(np.int32), 0.59)
    assert {index: count for index, count in enumerate(scores["below"]) if count} == {0: 1, 29: 2}
    assert {index: count for index, count in enumerate(scores["above"]) if count} == {29: 1, 49: 1}


def test_counts_ignore_the_limits_and_the_rows_of_questions_are_embedded_first(monkeypatch, vendors):
    monkeypatch.setattr(row_data, "MAX_ROWS", 50)
    monkeypatch.setattr(cluster_data, "MAX_REVIEW_PAIRS", 3)
    matches = matcher.Matches(vendors, "name", id="vendor_id")
    review = matches.review(0.9, limit=None)
    data = extract_data(matches.report(0.9))

    ids = decode_column(data["tables"][0], "id")
    assert len(ids) == 50
    assert data["counts"]["questionCount"] == len(review) > 3
    assert data["counts"]["uncertainMergeCount"] == (review["merged"] == "yes").sum()
    actual = [[ids[question["left"]], ids[question["right"]]] for question in data["questions"]]
    assert actual == review[["left_id", "right_id"]].head(3).to_numpy().tolist()


def test_long_values_are_complete_or_omitted(monkeypatch):
    monkeypatch.setattr(row_data, "MAX_BYTES", 25_000)
    names = [letter * 10_000 for letter in "abcd"]
    embedded = decode_column(extract_data(matcher.Matches(names).report())["tables"][0], "name")
    assert len(embedded) == 2
    assert set(embedded) < set(names)


@pytest.mark.parametrize("column", ["vendor", 0, "canonical_name"])
def test_names_are_embedded_for_any_column_name_and_index(column):
    names = ["Tessel Freight Ltd", "TESSEL FREIGHT LIMITED", None, "Half \ud800 pair"]
    frame = pd.DataFrame({column: pd.Series(names, dtype=object)}).set_axis([7, 7, 3, 1])
    page = matcher.Matches(frame, column).report(title="\udce9.csv")
    embedded = decode_column(extract_data(page.encode().decode())["tables"][0], "name")
    assert sorted(embedded) == sorted([*names[:2], "", "Half \ufffd pair"])


def test_link_candidates_equal_the_top_ranks(vendors, register):
    links = matcher.Reference(register, id="company_id").score(vendors, id="vendor_id")
    data = extract_data(links.report())

    query_ids, reference_ids = (decode_column(table, "id") for table in data["tables"])
    owners = np.repeat(query_ids, np.diff(data["candidates"]["offsets"]))
    actual = pd.Series([reference_ids[row] for row in data["candidates"]["rows"]]).groupby(owners).agg(list)
    expected = links.link(top=4).dropna(subset="match_rank").groupby("vendor_id")["ref_company_id"].agg(list)
    assert actual.to_dict() == expected.to_dict()
    question_ids = [query_ids[question["row"]] for question in data["questions"]]
    assert question_ids == links.review()["left_id"].drop_duplicates().tolist()
    assert data["candidates"]["statuses"] == links.link().set_index("vendor_id")["match_status"][query_ids].tolist()


def test_a_limited_page_has_the_largest_group_whole(monkeypatch):
    monkeypatch.setattr(row_data, "MAX_ROWS", 2)
    names = ["Orvane Dairy AB", "Tessel Freight Ltd", "Quillon Forge Inc"]
    parents = pd.DataFrame({"name": names[1:], "parent": "Bramble Holdings"})
    matches = matcher.Matches(pd.DataFrame({"name": names, "paid": [50, 40, 30]}), amount="paid", parents=parents)
    data = extract_data(matches.report())
    assert (decode_column(data["tables"][0], "name"), data["amounts"]["total"]) == (names[1:], 120)


def test_amounts_keep_their_sign_and_by_values_and_are_omitted_in_several_currencies():
    frame = pd.DataFrame({"name": NAMES[:2], "paid": [-5, -6], "year": [2025, 2026], "currency": ["EUR", "USD"]})
    amounts = extract_data(matcher.Matches(frame.drop(columns="currency"), amount="paid", by="year").report())[
        "amounts"
    ]
    assert (amounts["sign"], amounts["total"], amounts["breakdowns"][0]["values"]) == (-1, 11, ["2025", "2026"])
    assert extract_data(matcher.Matches(frame, amount="paid", by="currency").report())["amounts"] is None


def test_other_reference_columns_are_embedded_only_for_namesakes():
    reference = pd.DataFrame({"id": ["1", "2", "3"], "name": [NAMES[0], NAMES[0], NAMES[4]], "town": list("ABC")})
    data = extract_data(matcher.Reference(reference, "name", id="id").score([NAMES[0]]).report())
    assert data["register"]["namesakeColumns"] == [{"label": "town", "values": ["A", "B", ""]}]


def test_a_question_shows_the_judgment_and_its_reason(vendors):
    pair = matcher.Matches(vendors, "name").review(0.9)[["left_name", "right_name"]].head(1)
    judgments = pair.assign(probability=0.51, reason="a trade name")
    questions = extract_data(matcher.Matches(vendors, "name", judgments=judgments).report(0.9))["questions"]
    assert any("judged same" in question["reason"] and "a trade name" in question["reason"] for question in questions)
