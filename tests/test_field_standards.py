"""Identifiers, domains, countries, postcodes and phone lists, as their standards define them."""

import numpy as np
import pandas as pd
import pycountry
import pytest
from helpers import cluster_rows, score_first_pair
from stdnum import luhn

import matcher
from matcher.fields.type_inference import infer_field_type
from matcher.fields.types import FIELD_TYPES
from matcher.fields.types.identifier import check_number, load_identifier_rules
from matcher.fields.values import ValuePairs
from matcher.runtime.arrays import to_string_array

NO_PLACEHOLDERS = to_string_array([])
UNRELATED = ["Tessel Freight", "Ormvale Bakery"]


def clean_column(type_name, strings, header="c"):
    field_type = FIELD_TYPES[infer_field_type(header, to_string_array(strings), type_name, NO_PLACEHOLDERS)]
    return field_type.clean_values(to_string_array(strings), NO_PLACEHOLDERS)


def compare_first_pair(type_name, strings, header="c", is_site_level=False):
    field_type = FIELD_TYPES[type_name]
    values = field_type.parse_values(clean_column(type_name, strings, header))
    return field_type.compute_similarity(ValuePairs(values, values, np.array([0]), np.array([1]), is_site_level))[0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("11.222.333/0001-81", "11.222.333/0002-62"),
        ("CNPJ/MF: 11222333000181", "11222333000262"),
        ("00.000.000/0001-91", "00000000000272"),
        ("07.526.557/0001-00", "7526557000100"),
        ("73282932000074", "732 829 320"),
        ("SIRET 732 829 320 00074", "FR 44 732829320"),
        ("N° TVA FR44732829320", "44732829320"),
        ("27AAPFU0939F1ZV", "29AAPFU0939F1ZR"),
        ("GSTIN: 27AAPFU0939F1ZV", "AAPFU0939F"),
        ("A.B.N. 53 004 085 616", "ACN 004 085 616"),
        ("53004085616", "4085616"),
        ("ABN 53 004 085 616 001", "004 085 616"),
        ("CHE-107.787.577 MWST", "CHE-107.787.577"),
        ("CHE107787577 TVA", "107787577"),
        ("NO 995 525 828 MVA", "Org.nr. 995525828"),
        ("NIP 123-456-32-18", "PL1234563218"),
        ("NIP1234563218", "1234563218"),
        ("P.IVA 00743110157", "IT00743110157"),
        ("Partita IVA: 00743110157", "743110157"),
        ("USt-IdNr.: DE136695976", "DE 136 695 976"),
        ("SE556012579001", "556012-5790"),
        ("NL004495445B01", "NL004495445B02"),
        ("123026635RC0001", "12302 6635 RT 0002"),
        ("EL094259216", "GR094259216"),
        ("RO160796", "CUI 160796"),
        ("GB 980 7806 84 001", "GB980780684"),
        ("12892312-2-42", "HU12892312"),
        ("RCS Paris 732 829 320", "732829320 (SIREN)"),
        ("ИНН 7707083893", "7707083893"),
    ],
)
def test_two_forms_of_one_company_identifier_agree(left, right):
    assert compare_first_pair("identifier", [left, right]) == 1


@pytest.mark.parametrize(
    "strings",
    [
        ["11.222.333/0001-81", "07.526.557/0001-00"],
        ["73282932000074", "552 100 554"],
        ["DE136695976", "DE811569869"],
        ["PANCS1234A", "CS1234A"],
        ["17-7828845", "17-7828846"],
        ["DE003845834", "DE003845835"],  # none is valid, so these are not VAT numbers
    ],
)
def test_identifiers_of_two_companies_conflict(strings):
    assert compare_first_pair("identifier", strings) == 0


@pytest.mark.parametrize(
    ("header", "strings"),
    [
        ("c", ["DE136695976", "DE136695967"]),
        ("c", ["CHE-107.787.577", "CHE-107.787.578"]),
        ("c", ["11.222.333/0001-81", "11.222.338/0001-81"]),
        ("c", ["NIP 1234563218", "NIP 123456321"]),
        ("Supplier ABN", ["53004085616", "53004085661"]),
        ("c", ["732829321", *(f"{n}{luhn.calc_check_digit(str(n))}" for n in range(73282932, 73282952))]),
    ],
)
def test_a_failed_check_digit_is_not_a_conflict(header, strings):
    assert np.isnan(compare_first_pair("identifier", strings, header))
    assert cluster_rows(["Tessel Freight"] * 2 + [""] * (len(strings) - 2), **{f"{header} tax id": strings})[:2] == [
        0,
        0,
    ]


def test_serial_numbers_that_validate_by_chance_keep_all_their_digits():
    serials = [str(20240101000000 + index) for index in range(1000)]
    assert sum(check_number(serial, "br") for serial in serials) > 2
    assert clean_column("identifier", serials).to_pylist() == serials


def test_check_digits_distinguish_identifiers_from_phone_numbers():
    payloads = [str(4025550001 + index) for index in range(20)]
    valid = to_string_array([payload + luhn.calc_check_digit(payload) for payload in payloads])
    assert infer_field_type("c", to_string_array(payloads), None, NO_PLACEHOLDERS) == "phone"
    assert infer_field_type("c", valid, None, NO_PLACEHOLDERS) == "identifier/it"


def test_every_format_names_a_validator():
    for country, entry in load_identifier_rules()["countries"].items():
        for lengths in entry["formats"].values():
            assert check_number("?" * lengths[0], country) is False


@pytest.mark.parametrize(("level", "expected"), [("company", [0, 0, 0]), ("site", [0, 1, 0])])
def test_a_branch_number_separates_sites_only(level, expected):
    numbers = ["11.222.333/0001-81", "11.222.333/0002-62", "11222333000181"]
    assert cluster_rows(["Tessel Ltda", "Tessel Ltda", "Tessel"], level, cnpj=numbers) == expected


def test_a_query_siret_links_to_a_reference_siren():
    reference = pd.DataFrame({"name": ["Tessel SA"] * 2, "siren": ["552100554", "732829320"]})
    queries = pd.DataFrame({"name": ["Tessel"], "siren": ["732 829 320 00074"]})
    assert matcher.link(queries, reference, "name", compare="siren").ref_siren.tolist() == ["732829320"]


@pytest.mark.parametrize(
    ("type_name", "left", "right", "is_agreement"),
    [
        ("website", "tessel.ind.br", "orm.ind.br", False),
        ("website", "tessel.on.ca", "orm.on.ca", False),
        ("website", "tessel.wordpress.com", "orm.wordpress.com", False),
        ("website", "shop.tessel.ind.br", "tessel.ind.br", True),
        ("email", "tessel@pec.it", "orm@pec.it", False),
        ("email", "tessel@cert.legalmail.it", "orm@cert.legalmail.it", False),
        ("email", "info@pec.tessel.it", "jo@tessel.it", True),
        ("email", "jo@tessel.k12.ca.us", "jo@orm.k12.ca.us", False),
        ("postcode", "20040020", "20040-020", True),
        ("postcode", "20040020", "20041020", False),
        ("postcode", "CEP 01310-100", "1310100", True),
        ("postcode", "21461234", "02146", True),
        ("region", "São Paulo", "SP", True),
        ("country", "Republic of Korea", "KOR", True),
        ("country", "Allemagne", "276", True),
        ("town", "Þórshöfn", "Thorshofn", True),
    ],
)
def test_values_agree_as_their_standard_defines(type_name, left, right, is_agreement):
    assert (compare_first_pair(type_name, [left, right]) >= 0.9) == is_agreement


@pytest.mark.parametrize("attribute", ["alpha_3", "name"])
def test_every_iso_country_is_recognized(attribute):
    codes = clean_column("country", [getattr(country, attribute) for country in pycountry.countries]).to_pylist()
    assert codes == [country.alpha_2.lower() for country in pycountry.countries]


def test_symbols_are_distinct_partitions():
    frame = pd.DataFrame({"name": "Tessel", "currency": ["€", "£", ""]})
    assert matcher.dedupe(frame, "name", within="currency").cluster_id.nunique() == 3


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("402-555-0184 / 303-555-0139", "4025550184 3035550139"),
        ("402/555-0184/303/555-0139", "4025550184 3035550139"),
        ("402 555 0184 303 555 0139 813 555 0112", "4025550184 3035550139 8135550112"),
        ("Tel (402) 555-0184 x12; Fax (303) 555-0139", "4025550184 3035550139"),
        ("555 0184 or 555 0139", "5550184 5550139"),
        ("+44 117 496 0422 +44 117 496 0433", "441174960422 441174960433"),
        ("+49 (0)2151/1234568", "4921511234568"),
        ("402-555-0184/0185", "4025550184"),
        ("0044 117 496 0422", "441174960422"),
        ("+1 402 555 0184 ext. 1234", "14025550184"),
    ],
)
def test_all_phone_numbers_of_a_cell_are_read(cell, expected):
    assert clean_column("phone", [cell])[0].as_py() == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"phone": ["402 555 0184", ""], "mobile": ["", "402 555 0184"]},
        {"phone": ["303 555 0139 / 402 555 0184", "813 555 0112; 402 555 0184"]},
        {"phone": ["402 555 0184", "813 555 0112"], "fax": ["303 555 0139", "402 555 0184"]},
    ],
)
def test_a_phone_number_counts_in_any_position(columns):
    assert score_first_pair(UNRELATED, **columns) == score_first_pair(UNRELATED, phone=["402 555 0184"] * 2) > 0


def test_an_email_address_counts_in_any_position():
    expected = score_first_pair(UNRELATED, email=["jo@gmail.com"] * 2)
    assert (
        score_first_pair(UNRELATED, email=["al@gmail.com, Jo <jo@gmail.com>", ""], email2=["", "jo@gmail.com"])
        == expected
        > 0
    )


def test_a_phone_that_differs_from_a_fax_is_not_evidence():
    names = ["Tessel Freight", "Tessel Freight Lines"]
    score = score_first_pair(names, phone=["402 555 0184", ""], fax=["", "303 555 0139"])
    assert score == score_first_pair(names, phone=["", ""])


def test_a_second_number_that_many_share_counts_little():
    names = [*UNRELATED, *(f"{word} Works" for word in ["Quillon", "Harnby", "Velmora", "Dunstrake"])]
    phones = [f"402 555 01{index}4 / 800 555 0139" for index in range(len(names))]
    assert score_first_pair(names, phone=phones) < score_first_pair(UNRELATED, phone=phones[:2])
