"""Stable cluster ids across runs, and the table of changes."""

import pandas as pd
import pytest
from helpers import read_sample
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError

VENDORS = read_sample("vendors.csv")
FORGE = "Quillon Forge Inc"
DAIRY = "Bramble Dairy Ltd"
AIR = "Zephyr Air"


def build_frame(**names):
    return pd.DataFrame({"id": list(names), "name": list(names.values())})


def build_previous_result(frame, *ids):
    return frame.assign(cluster_id=ids).assign(canonical_name=lambda f: f.groupby("cluster_id").name.transform("first"))


def build_decisions(*rows):
    return pd.DataFrame(rows, columns=["decision", "left_id", "right_id"])


def list_changes(matches):
    return matches.changes().fillna("")[["change", "cluster_id", "previous_cluster_id", "rows"]].values.tolist()


@pytest.mark.parametrize("id_column", [None, "id"])
def test_previous_rows_keep_their_clusters(id_column):
    old = build_frame(a=FORGE, b="Quillon Forge", c=DAIRY, d=AIR)
    current = pd.concat([build_frame(e="Yarrow Inn"), old])
    result = matcher.dedupe(current, id=id_column, previous=build_previous_result(old, "K1", "K2", "K3", "K3"))
    assert result.cluster_id.tolist()[1:] == ["K1", "K2", "K3", "K3"]


def test_new_row_joins_manually_created_cluster():
    old = build_frame(a=FORGE, b=DAIRY, c="Bramble Dairy", d=AIR)
    current = pd.concat([old, build_frame(e=FORGE, f="Quillon Forge", g="Yarrow Inn")])
    matches = matcher.Matches(current, id="id", previous=build_previous_result(old, *["K1"] * 4))
    ids = matches.dedupe().cluster_id.tolist()
    assert ids[:6] == ["K1"] * 6
    assert list_changes(matches) == [["joined", "K1", "", 2], ["new", ids[6], "", 1]]


def test_larger_part_keeps_id_in_merge_and_split():
    frame = build_frame(a=FORGE, b=DAIRY, c=DAIRY, d=AIR)
    previous = build_previous_result(frame, "K1", "K2", "K2", "K3")
    merging = matcher.Matches(frame[:3], id="id", previous=previous, decisions=build_decisions(("yes", "a", "b")))
    assert merging.dedupe().canonical_name.tolist() == [DAIRY] * 3
    assert list_changes(merging) == [["merged", "K2", "K1", 1], ["gone", "", "K3", 1]]
    splitting = matcher.Matches(
        frame[:3], id="id", previous=merging.dedupe(), decisions=build_decisions(("no", "a", "b"))
    )
    new_id, *kept_ids = splitting.dedupe().cluster_id
    assert kept_ids == ["K2", "K2"] and new_id not in ("K1", "K2", "K3")
    assert list_changes(splitting) == [["split", new_id, "K2", 1]]


def test_changed_row_leaves_and_unchanged_row_keeps_id():
    previous = build_previous_result(build_frame(a=FORGE, b="Quillon Forge"), "K1", "K1")
    result = matcher.dedupe(build_frame(a=AIR, b="Quillon Forge"), id="id", previous=previous)
    assert result.cluster_id[1] == "K1" != result.cluster_id[0]
    assert result.canonical_name.tolist() == [AIR, "Quillon Forge"]


def test_retired_id_is_not_reused():
    months = [build_frame(a=FORGE, b=DAIRY), build_frame(b=DAIRY), build_frame(b=DAIRY, c=FORGE)]
    results = [matcher.dedupe(months[0], id="id")]
    for month in months[1:]:
        results.append(matcher.dedupe(month, id="id", previous=results[-1]))
    assert results[2].cluster_id[1] not in set(results[0].cluster_id)


def test_canonical_names_persist_and_can_be_edited():
    old = build_frame(a="QUILLON FORGE", b=DAIRY, c="Bramble Dairy")
    previous = matcher.dedupe(old, id="id")
    previous.loc[2, "canonical_name"] = "Bramble (preferred)"
    result = matcher.dedupe(pd.concat([old, build_frame(d=FORGE, e=FORGE)]), id="id", previous=previous)
    assert result.canonical_name.tolist() == ["QUILLON FORGE", *["Bramble (preferred)"] * 2, *["QUILLON FORGE"] * 2]


def test_previous_result_after_spreadsheet_round_trip():
    frame = build_frame(**{"007": "=Plus Ltd", "7": DAIRY, "012": AIR})
    previous = build_previous_result(frame, "K1", "K2", "K3").assign(
        id=["007", "7", "12"], name=["'=Plus Ltd", DAIRY, AIR]
    )
    assert matcher.dedupe(frame, id="id", previous=previous).cluster_id.tolist() == ["K1", "K2", "K3"]
    with pytest.raises(MatcherError, match=r"rounded 'id' .* 1.23E\+17 on line 4"):
        matcher.dedupe(frame, id="id", previous=previous.assign(id=["007", "7", "1.23E+17"]))
    with pytest.raises(MatcherError, match="contains '7' 2 times"):
        matcher.dedupe(frame, id="id", previous=previous.assign(id=["7", "7", "12"]))


def test_previous_result_with_float_ids_and_retyped_column_names():
    frame = build_frame(**{"1": FORGE, "2": DAIRY})
    previous = build_previous_result(frame, "K1", "K2").assign(id=["1.0", "2.0"])
    previous = previous.rename(columns={"cluster_id": "Cluster Id"})
    result = matcher.dedupe(frame[1:], id="id", previous=previous, append=True)
    assert result.cluster_id.tolist() == ["K1", "K2"] and "Cluster Id" not in result


def test_indistinguishable_rows_in_different_clusters_raise():
    frame = build_frame(a=FORGE, b=FORGE)
    with pytest.raises(MatcherError, match="`id`"):
        matcher.dedupe(frame, previous=build_previous_result(frame, "K1", "K2"))


def test_changes_require_previous_result():
    with pytest.raises(MatcherError, match="`previous`"):
        matcher.Matches([FORGE]).changes()


@settings(derandomize=True, max_examples=6, deadline=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from([{}, {"id": "vendor_id"}, {"compare": ["postcode", "tax_id"]}]))
def test_cluster_changes_only_through_new_row(seed, options):
    old = VENDORS.sample(frac=0.7, random_state=seed)
    current = VENDORS.sample(frac=0.8, random_state=seed // 2)
    previous = matcher.dedupe(old, **options)
    matches = matcher.Matches(current, previous=previous, **options)
    result = matches.dedupe().assign(previous_id=previous.cluster_id)
    assert (result.dropna(subset="previous_id").groupby("previous_id").cluster_id.nunique() == 1).all()
    only_old = result[result.previous_id.notna().groupby(result.cluster_id).transform("all")]
    assert len(only_old) > 100 and only_old.cluster_id.equals(only_old.previous_id)
    reordered = matcher.Matches(current[::-1], previous=previous[::-1], **options)
    assert_frame_equal(reordered.dedupe()[::-1], matches.dedupe())
    assert_frame_equal(reordered.changes(), matches.changes())
    assert_frame_equal(reordered.golden()[::-1], matches.golden())


@pytest.mark.parametrize("id_column", [None, "vendor_id"])
@pytest.mark.parametrize("row_count", [0, 300])
def test_truncated_input_is_rejected(id_column, row_count):
    previous = matcher.dedupe(VENDORS, id=id_column)
    with pytest.raises(MatcherError, match="are gone.*max_change"):
        matcher.dedupe(VENDORS[:row_count], "name", id=id_column, previous=previous)
    assert len(matcher.dedupe(VENDORS[:row_count], "name", id=id_column, previous=previous, max_change=1)) == row_count


def test_change_limit_needs_more_than_twenty_rows():
    previous = matcher.dedupe(VENDORS[:30], id="vendor_id")
    assert len(matcher.dedupe(VENDORS[:10], id="vendor_id", previous=previous)) == 10
    with pytest.raises(MatcherError, match="Of the 30 previous rows, 21 are gone"):
        matcher.dedupe(VENDORS[:9], id="vendor_id", previous=previous)


def test_row_numbers_as_ids_are_rejected_but_respellings_are_not():
    names = sorted(set(VENDORS.name))
    previous = matcher.dedupe(pd.DataFrame({"name": names}).reset_index(), "name", id="index")
    with pytest.raises(MatcherError, match="unrelated name.*row number"):
        matcher.dedupe(
            pd.DataFrame({"name": names[9:] + names[:9]}).reset_index(), "name", id="index", previous=previous
        )
    respelled = pd.DataFrame({"name": [name.upper().removesuffix(" INC") for name in names]}).reset_index()
    assert not matcher.Matches(respelled, "name", id="index", previous=previous).warnings


@pytest.mark.parametrize("options", [{"compare": "tax_id"}, {"within": "tax_id"}])
def test_new_conflicts_split_a_previous_cluster(options):
    frame = build_frame(a=FORGE, b=DAIRY, c=FORGE).assign(tax_id=["17-7828845", "17-7828845", "19-9279588"])
    previous = build_previous_result(frame, "K1", "K1", "K1")
    matches = matcher.Matches(frame, id="id", previous=previous, **options)
    ids = matches.dedupe().cluster_id.tolist()
    assert ids[:2] == ["K1", "K1"] and list_changes(matches) == [["split", ids[2], "K1", 1]]
    confirmed = matcher.dedupe(
        frame, id="id", previous=previous, decisions=build_decisions(("yes", "a", "c")), **options
    )
    assert set(confirmed.cluster_id) == {"K1"}


def test_new_row_does_not_bring_a_second_identifier_into_a_previous_cluster():
    frame = build_frame(a=FORGE, b=DAIRY, c=DAIRY).assign(tax_id=["17-7828845", "", "19-9279588"])
    result = matcher.dedupe(frame, id="id", compare="tax_id", previous=build_previous_result(frame[:2], "K1", "K1"))
    assert (result.cluster_id == "K1").tolist() == [True, True, False]


@pytest.mark.parametrize("options", [{}, {"compare": ["postcode", "tax_id"]}])
def test_append_gives_the_clusters_of_a_run_on_all_rows(options):
    options = {"id": "vendor_id", "previous": matcher.dedupe(VENDORS[:450], id="vendor_id", threshold=0.95), **options}
    expected = matcher.dedupe(VENDORS, **options).drop(columns="match_score")
    assert_frame_equal(matcher.dedupe(VENDORS[450:], append=True, **options).drop(columns="match_score"), expected)


def test_review_lists_pairs_with_new_rows_first():
    current = VENDORS[~matcher.normalize(VENDORS).normalized.duplicated()]
    old = current.sample(frac=0.8, random_state=0)
    review = matcher.Matches(current, id="vendor_id", previous=matcher.dedupe(old, id="vendor_id")).review(0.97)
    is_old = review.left_id.isin(old.vendor_id) & review.right_id.isin(old.vendor_id)
    assert is_old.is_monotonic_increasing and is_old.nunique() == 2
