"""The effect of compared columns on clusters and links."""

import subprocess
import sys
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
from helpers import cluster_rows, read_sample, score_first_pair
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from retraining.location_weights import build_labeled_records, fit_location_weights

FIELDS = ["address", "city", "postcode", "phone", "tax_id"]
UNRELATED = ["Tessel Freight", "Ormvale Bakery", "Quillon Optics", "Harnby Steel", "Velmora Labs", "Dunstrake Marine"]
seeded = settings(derandomize=True, deadline=None, max_examples=25)


def test_a_shared_identifier_merges_names_with_no_common_token():
    assert cluster_rows(UNRELATED[:3], tax_id=["17-7828845", "177828845", "07-6676884"]) == [0, 0, 1]


@pytest.mark.parametrize("filler", ["000000000", "7.73E+16", "123456789", "N/A", ""])
def test_a_filler_identifier_merges_nothing(filler):
    assert cluster_rows(UNRELATED[:2], tax_id=[filler] * 2) == [0, 1]


def test_a_frequent_identifier_neither_merges_nor_separates():
    assert cluster_rows([*UNRELATED, UNRELATED[0]], tax_id=["17-7828845"] * 6 + ["07-6676884"]) == [0, 1, 2, 3, 4, 5, 0]


def test_a_row_without_an_identifier_does_not_merge_two_identifiers():
    names = ["Tessel Freight Inc", "Tessel Freight", "Tessel Freight Incorporated"]
    result = cluster_rows(names, tax_id=["17-7828845", "", "07-6676884"], phone=["402 555 0184"] * 3)
    assert result[0] != result[2]
    assert result[1] in (result[0], result[2])


@pytest.mark.parametrize("column", [{"phone": ["402 555 0184"] * 2}, {"website": ["tf.example", "www.tf.example"]}])
def test_a_shared_rare_value_generates_a_candidate_without_merging_it(column):
    assert 0.1 < score_first_pair(UNRELATED[:2], **column) < 0.5


def test_agreement_weight_decreases_with_value_frequency():
    names = ["Tessel Freight", "Tessel Freight Lines", *(f"{name} {name[::-1]}" for name in UNRELATED[1:])]
    other_phones = [f"303 555 01{number}0" for number in range(5)]
    rare, common = (
        score_first_pair(names, phone=["402 555 0184"] * 2 + phones) for phones in (other_phones, ["402 555 0184"] * 5)
    )
    assert rare > common > score_first_pair(names, phone=[""] * 7)


def test_a_high_disagreement_rate_reduces_the_penalty():
    duplicated_names = [
        f"{name} {word}" for name in UNRELATED for word in ("North", "Supply", "Rentals", "Digital")
    ] * 2
    names = ["Wendmoor Tooling", "Wendmore Tooling", *duplicated_names]
    count = len(duplicated_names)

    def score_with_buyers(buyers):
        return score_first_pair(
            names, buyer=["Ada", "Lin", *buyers], email=["", "", *(f"a{n}@gmail.com" for n in range(count))]
        )

    constant, changing = (
        [ascii_lowercase[n % 24] + ascii_lowercase[n // 24 * step] for n in range(count)] for step in (0, 1)
    )
    assert 0 < score_with_buyers(constant) < score_with_buyers(changing)


def test_blank_columns_change_no_score():
    vendors = read_sample("vendors.csv").assign(phone="", address="n/a")
    pd.testing.assert_frame_equal(
        matcher.dedupe(vendors, "name", compare=["phone", "address"]), matcher.dedupe(vendors, "name")
    )


@pytest.mark.parametrize(("level", "expected"), [("company", [0, 0, 0]), ("site", [0, 0, 1])])
def test_level_determines_whether_two_addresses_are_one_entity(level, expected):
    result = cluster_rows(
        ["Tessel Freight, LLC", "TESSEL FREIGHT LLC", "Tessel Freight"],
        address=["12 Alder Road", "12 Alder Rd.", "PO Box 4410"],
        city=["Omaha", "Omaha", "Tampa"],
        phone=["402 555 0184", "", "813 555 0139"],
        level=level,
    )
    assert result == expected


def test_sites_that_differ_only_in_address_are_not_merged():
    shared = {"tax_id": ["17-7828845"] * 2, "website": ["tf.example"] * 2, "phone": ["800 555 0184"] * 2}
    assert cluster_rows(["Tessel Freight"] * 2, address=["12 Alder Rd", "9 Heron St"], level="site", **shared) == [0, 1]


def test_rows_without_a_location_do_not_merge_two_sites():
    names = ["Tessel Freight Inc", "Tessel Freight", "Tessel Freight Co", "Tessel Freight Corp", "Tessel Freights Inc"]
    result = cluster_rows(names, address=["12 Alder Rd", "", "", "", "9 Heron St"], level="site")
    assert result[0] != result[4]


@pytest.mark.parametrize(("street", "expected"), [("12 Main St", [0, 1]), ("12 Alder Gate Rd", [0, 0])])
def test_another_town_separates_sites_only_on_a_common_street(street, expected):
    assert (
        cluster_rows(["Tessel Cafe"] * 2, address=[street] * 2, city=["Hollywood", "Los Angeles"], level="site")
        == expected
    )


def test_another_town_splits_a_common_name_only():
    names = ["First Baptist Church"] * 3 + ["Tessel Freight", "General Electric"] * 2
    towns = ["Omaha", "Tampa", "OMAHA", "Omaha", "Omaha", "Tampa", "Tampa"]
    assert cluster_rows(names, city=towns) == [0, 1, 0, 2, 3, 2, 3]


def test_another_state_splits_a_common_name_in_one_country():
    assert cluster_rows(["First Baptist Church"] * 3, state=["TX", "NV", "Texas"], country=["US"] * 3) == [0, 1, 0]


def test_affiliates_in_one_office_are_not_merged():
    office = {"address": ["12 Alder Rd"] * 4, "phone": ["402 555 0184"] * 4, "website": ["tf.example"] * 4}
    names = ["Tessel Fund II LP", "Tessel Fund III LP", "Tessel Freight Ltd", "Tessel Freight (Ireland) Ltd"]
    assert cluster_rows(names, **office) == [0, 1, 2, 3]


def test_a_trading_name_matches_another_rows_name():
    assert cluster_rows(["Harnby Holdings", "Quillon Optics", "Dunstrake Marine"], dba=["Quillon Optics", "", ""]) == [
        0,
        0,
        1,
    ]


def test_within_matches_only_inside_a_partition():
    countries = ["US", "United States", "Canada", "", ""]
    assert cluster_rows(["Tessel Inc", "TESSEL"] * 2 + ["Tessel Inc"], country=countries, within="country") == [
        0,
        0,
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(("level", "entity_count"), [("company", 1), ("site", 2000)])
def test_a_chain_gives_pairs_in_proportion_to_its_branches(level, entity_count):
    branches = [f"{number} {street} Road" for number in range(1, 501) for street in ("Alder", "Heron", "Kiln", "Wharf")]
    frame = pd.DataFrame({"name": "Tessel Coffee", "address": branches + [f"{branch}, Omaha" for branch in branches]})
    matches = matcher.Matches(frame, "name", compare="address", level=level)
    assert len(matches.scored.graph.left) < 10 * len(frame)
    assert matches.dedupe().cluster_id.nunique() == entity_count


def test_sample_vendor_clusters_have_high_precision_and_recall():
    result = matcher.dedupe(read_sample("vendors.csv"), "name", compare=FIELDS)
    true_positives, predicted, actual = (
        (result.groupby(keys).name.transform("size") - 1).sum()
        for keys in (["cluster_id", "true_company"], "cluster_id", "true_company")
    )
    assert true_positives / predicted > 0.99
    assert true_positives / actual > 0.97


@pytest.mark.parametrize("level", ["company", "site"])
def test_order_of_rows_and_columns_changes_nothing(level):
    vendors = read_sample("vendors.csv")
    first = matcher.dedupe(vendors, "name", compare=FIELDS, level=level)
    shuffled = matcher.dedupe(vendors.sample(frac=1, random_state=1), "name", compare=FIELDS[::-1], level=level)
    has_name = first.match_score.notna()
    pd.testing.assert_frame_equal(first[has_name], shuffled.sort_index()[has_name])


def test_threads_change_nothing():
    vendors = read_sample("vendors.csv")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({column: rng.choice(vendors[column], 10_000) for column in ("name", "address", "phone")})
    serial, parallel = (matcher.dedupe(frame, "name", compare=["address", "phone"], threads=count) for count in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel)


ROWS = st.lists(
    st.tuples(
        st.sampled_from(["Tessel Freight", "Tessel Freight Inc", "Tesel Freight", "Ormvale Bakery", "N/A"]),
        st.sampled_from(["", "17-7828845", "07-6676884", "09-6094801"]),
        st.sampled_from(["", "12 Alder Rd", "9 Heron St"]),
        st.sampled_from(["", "Ormvale Bakery"]),
        st.sampled_from(["", "a", "b"]),
    ),
    max_size=25,
).map(lambda rows: pd.DataFrame(rows, columns=["name", "tax_id", "address", "dba", "unit"]))
OPTIONS = {"compare": ["tax_id", "address", "dba"], "within": "unit"}


@seeded
@given(ROWS, st.sampled_from(["company", "site"]))
def test_no_cluster_contains_two_identifiers_or_two_partitions(frame, level):
    result = matcher.dedupe(frame, "name", level=level, **OPTIONS)
    assert (result[result.tax_id != ""].groupby("cluster_id").tax_id.nunique() == 1).all()
    assert (result.groupby("cluster_id").unit.nunique() == 1).all()


@seeded
@given(ROWS, ROWS, st.sampled_from(["company", "site"]))
def test_a_link_is_independent_of_other_queries(queries, reference_frame, level):
    reference = matcher.Reference(reference_frame, "name", level=level, **OPTIONS)
    batch_result, single_result = reference.link(queries), reference.link(queries[:1])
    pd.testing.assert_frame_equal(batch_result[:1], single_result, check_dtype=False)
    matched = batch_result[batch_result.match_status == "match"]
    assert (matched.unit == matched.ref_unit).all()


def test_link_maps_column_names_and_selects_the_branch():
    reference_frame = pd.DataFrame(
        {"name": "Tessel Coffee", "street": [f"{number} Alder Road" for number in range(1, 300)]}
    )
    queries = pd.DataFrame({"name": "TESSEL COFFEE INC", "where": ["77 Alder Rd.", "9 Heron St", ""]})
    result = matcher.link(queries, reference_frame, "name", compare="where=street", level="site")
    assert result.match_status.tolist() == ["match", "none", "ambiguous"]
    assert result.ref_street[0] == "77 Alder Road"


def test_the_sample_vendors_link_to_the_register():
    vendors, register = read_sample("vendors.csv"), read_sample("register.csv")
    result = matcher.link(vendors, register, "name", compare=FIELDS)
    matched = result[result.match_status == "match"]
    assert (matched.ref_company_id == matched.true_company).all()
    assert len(matched) > 0.98 * vendors.true_company.isin(register.company_id).sum()


def test_notes_and_reasons_describe_the_compared_columns():
    frame = pd.DataFrame({"name": "Tessel", "c1": ["402 555 0184", "4025550184"], "c2": ["12 Alder Rd", "9 Heron St"]})
    scored = matcher.Matches(frame, "name", compare=["c1", "c2"]).scored
    assert [note.partition(":")[0] for note in scored.notes] == ["Compared 'c1' as phone", "Compared 'c2' as address"]
    reasons = scored.scorer.describe_pairs(np.array([0]), np.array([1]))
    assert reasons == ["the same words; same c1; different c2"]


def test_a_run_without_compared_columns_does_not_import_field_types():
    code = "import sys, matcher; matcher.dedupe(['a b']); print(*sorted(m for m in sys.modules if '.fields.' in m))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.split() == ["matcher.fields.columns", "matcher.fields.table_encoder"]


def test_contractors_do_not_merge_on_a_client_in_the_alias_column():
    names = ["Harnby Consulting", "Dunstrake Consulting", "Quillon Optics"]
    assert cluster_rows(names, dba=["Quillon Optics", "Quillon Optics", ""]) == [0, 1, 2]
    addresses = ["12 Alder Rd", "9 Heron St"]
    assert cluster_rows(names[1:], dba=["Quillon Optics", ""], address=addresses) == [0, 1]
    assert cluster_rows(names[:2], dba=["Quillon Optics"] * 2, address=addresses[:1] * 2) == [0, 1]


def test_an_alias_matches_a_company_that_repeats_its_own_name():
    assert cluster_rows(["Harnby Holdings", "Quillon Optics"], dba=["Quillon Optics"] * 2) == [0, 0]


@pytest.mark.parametrize(
    "names",
    [
        ["Tessel Dental Care", "Ormvale Dental Care"],
        ["Harnby Insurance Brokers Ltd", "Quillon Insurance Brokers Ltd"],
        ["Velmora Retail Ltd", "Velmora Logistics Ltd"],
        ["Velmora Ltd", "Velmora Property Ltd"],
        ["Dunstrake Care Homes Ltd", "Dunstrake Foundation"],
    ],
)
def test_competitors_and_affiliates_do_not_merge_on_an_address(names):
    assert cluster_rows(names, address=["12 Alder Rd"] * 2, postcode=["BS14 6BB"] * 2, city=["Bristol"] * 2) == [0, 1]


@pytest.mark.parametrize("name", ["Tessel Freight Inc", "American Express", "United Parcel Service", "Bank of America"])
def test_one_name_in_several_towns_is_one_company(name):
    assert cluster_rows([name] * 3, city=["Omaha", "Tampa", "Reno"], postcode=["68102", "33602", "89501"]) == [0] * 3


def test_training_raises_the_penalty_if_another_address_means_another_company():
    brands = [start + end for start in ("Tes", "Orm", "Quil", "Harn") for end in ("sel", "vale", "by")]
    suffixes = ["Lines", "Services", "Systems", "Logistics", "Express", "Solutions"] * 2
    names = [f"{brand} Freight {word}" for brand, suffix in zip(brands, suffixes, strict=True) for word in ("", suffix)]
    rows = pd.DataFrame({"id": 0, "name": names, "address": [f"{index + 1} Alder Rd" for index in range(len(names))]})
    distinct, duplicated = (
        fit_location_weights([build_labeled_records(rows.assign(entity=entities))])
        for entities in (names, np.repeat(brands, 2))
    )
    assert duplicated.disagreement_factor < 0.5
    assert distinct.disagreement_factor > 1.2
