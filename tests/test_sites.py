"""Site designators, transaction text, and the affixes that are learned from a list."""

import random
import string

import numpy as np
import pandas as pd
import pytest
from helpers import compute_labels, get_cluster_labels

import matcher
from matcher.names.normalization import learned_affixes
from matcher.names.normalization.normalizer import fit_normalize_rows, normalize_chunk, normalize_rows
from matcher.names.normalization.rule_compiler import compile_rules, load_rules
from matcher.names.normalization.rule_loader import load_builtin_rules
from matcher.names.vocabulary.tokens import load_priors
from matcher.resolution.clustering.canonical_name import remove_store_numbers
from matcher.runtime.arrays import to_string_array
from matcher.runtime.parallel import Workers
from matcher.settings import Settings


def fit_names(names):
    return fit_normalize_rows(to_string_array(names), compile_rules(), Workers(), load_priors(True).lookup_counts)


def normalize_name(name, **options):
    return matcher.normalize([name], **options).normalized[0]


@pytest.mark.parametrize(
    "raw_name",
    [
        "Quillmart #4368",
        "Quillmart Store 7",
        "QUILLMART, INC.-STORE NO. 2198",
        "Quillmart #79 Grapevine",
        "Quillmart (731)",
        "Quillmart - 0308",
        "Quillmart - RDU12",
        "Quillmart (PDX4 Facility)",
        "Quillmart LGB8",
        "Quillmart - Houston",
        "Quillmart (Lewisville)",
        "Quillmart, Lewisville, TX",
        "Quillmart 3308 Apeldoorn NLD",
        "Quillmart 800-555-0142 CA",
        "Quillmart 00871",
        "QUILLMART LEWISVILLE TX",
        "Quillmart (DC-12)",
        "Quillmart Inc Plant 2",
        "Quillmart Singapore Branch",
        "Quillmart Agence de Lyon",
        "Quillmart AB Storgatan 5",
        "Quillmart [64]",
        "V10023 - Quillmart",
        "(134) Quillmart",
        "POS 4412 QUILLMART AUTOPAY",
        "Quillmart Inc. Class A",
        "www.quillmart.xyz",
        "Quillmart 0519 Fargo ND",
        "Quillmart 5120 Denver CO",
        "Quillmart LLC - Eastvale",
        "Quillmart Corp. (Night Shift)",
        "Quillmart at Fenwold University",
        "Quillmart Inc @ Pier Market",
        "Quillmart - Laredo Warehouse",
        "Quillmart London Branch",
        "Quillmart AG, Zweigniederlassung Aarau",
        "Quillmart Sucursal en España",
        "Quillmart Oddział w Radomiu",
        "Quillmart SRL Pascani",
        "Quillmart (22 W. Harbor Ave.)",
        "Quillmart GmbH Birkenweg 9",
        "Quillmart, Lindenstraße 4",
        "Quillmart - Via Tortona 31",
        "Quillmart GmbH i.L.",
        "Quillmart d.o.o. u stečaju",
        "TST* Quillmart",
        "SUMUP *QUILLMART",
        "CHECKCARD 0412 QUILLMART",
        "PURCHASE AUTHORIZED ON 03/14 QUILLMART",
        "SEPA-Lastschrift Quillmart",
        "VIR SEPA QUILLMART",
        "2024-03-01 Quillmart",
        "Quillmart 14.03.2024",
        "Quillmart 03/14",
        "INV-20417 Quillmart",
        "Quillmart Invoice No. 88213",
        "Quillmart Ltd Tel. 555 0188",
        "QUILLMART*4KD92LQ7",
        "Quillmart R7T2B9XA",
        "NO-FAKT5521 QUILLMART",
        "Quillmart Class B Ordinary Shares",
        "Quillmart plc Sponsored ADR",
        "https://www.quillmart.co.uk/about",
        "QUILLMART $42.17",
        "QUILLMART 18,90 EUR",
        "QUILLMART,7.20 GBP, RATE 1.00/GBP",
        "QUILLMART*4KD92LQ7 quill.com/bill WA",
        "QUILLMART +44 20 7946 0123",
        "QUILLMART 877-555-0119 WA MAR 12",
        "QUILLMART 03/14 PURCHASE DAYTON OH",
        "QUILLMART 42.17 03/14",
        "ZPL* QUILLMART.COM/BILL (877) 555-0119 WA",
        "PAYPAL *QUILLMART K2D8W3R6T1 40255500938",
        "STORE #5120 QUILLMART",
        "T/A Quillmart",
        "Trading as Quillmart",
        "DBA: Quillmart",
        "Norland as reprsented by Quillmart",
        "Norland on behlaf of Quillmart",
    ],
)
def test_surrounding_text_is_removed(raw_name):
    assert normalize_name(raw_name) == "quillmart"


@pytest.mark.parametrize(
    ("raw_name", "expected_part"),
    [
        ("Quillmart Fund II", "2"),
        ("Quillmart LP II", "2"),
        ("Quillmart LLC - Series B", "series b"),
        ("Quillmart Inc. Pension Plan", "pension"),
        ("Quillmart MSN 5230 Ltd", "5230"),
        ("Quillmart #12 LLC", "12"),
        ("Quillmart - Enterprise", "enterprise"),
        ("Quillmart, Carrollton", "carrollton"),
        ("Electronic Payment Systems LLC", "electronic"),
        ("Quillmart NV - Active Control 4", "4"),
        ("Hale - St Orne Mills Inc 519 Main St", "mills"),
        ("Quillmart 10000", "10000"),
        ("Quillmart Birkenweg 9 GmbH", "birkenweg 9"),
        ("Quillmart (2004)", "2004"),
        ("Quillmart (Canada)", "canada"),
        ("Quillmart Trust 2005-AR13", "13"),
        ("Quillmart SICAV - Global Growth", "growth"),
        ("Quillmart Common Stock Fund", "stock"),
        ("Quillmart Company of Ohio", "ohio"),
        ("Quillmart Trust dated 01/02/2003", "2003"),
        ("Roofers Local #308", "308"),
        ("Roofers Local 308 Akron OH", "308"),
        ("Loyal Order of Otters #1180", "1180"),
        ("University of Norland - Houston", "houston"),
        ("Villas at Fenwold College", "fenwold"),
        ("Comunidad de Propietarios, Calle Mayor 8", "8"),
        ("Société SARL Quillmart", "quillmart"),
        ("Studio2000 Design", "2000"),
        ("Vision 20/20", "20 20"),
        ("UBEX *TRIP", "ubex"),
        ("DBA Quillmart", "dba"),
        ("TA Quillmart", "ta"),
        ("El Segundo Marine", "segundo"),
        ("Segundo Fondo Quillmart", "2"),
        ("Quillmart Condominium Corporation No. 871", "871"),
        ("Body Corporate 730415", "730415"),
        ("Fenwold ISD #204", "204"),
        ("Школа №1234", "1234"),
        ("Quillmart Inc Political Action Committee", "pac"),
        ("Virgen del Mar 16", "mar 16"),
        ("Quillmart Depot No. 4 Trust", "4"),
        ("Quillmart Corporation 4th Circuit", "4"),
        ("Quillmart LLC 403(b) Plan", "plan"),
        ("Quillmart Ltd - Orbel Joint Venture", "orbel jv"),
        ("Transit Authority - Houston", "houston"),
        ("Stadtwerke (Kassel)", "kassel"),
    ],
)
def test_distinguishing_text_is_kept(raw_name, expected_part):
    assert f" {expected_part} " in f" {normalize_name(raw_name)} "


@pytest.mark.parametrize(
    ("key", "template"),
    [("facilities", "Zorvane {} #417"), ("branches", "Zorvane - {} Qux"), ("venues", "Zorvane at Qux {}")],
)
def test_every_site_rule_applies(key, template):
    phrases = load_builtin_rules()["sites"][key]
    results = matcher.normalize([template.format(phrase) for phrase in phrases]).normalized
    assert [phrase for phrase, result in zip(phrases, results, strict=True) if result != "zorvane"] == []


def test_level_decides_whether_sites_are_one_entity():
    names = ["Quillmart #417", "QUILLMART STORE 417", "Quillmart #522", "Quillmart Inc - Dallas", "Quillmart - Houston"]
    assert compute_labels(names) == [0, 0, 0, 0, 0]
    assert compute_labels(names, level="site") == [0, 0, 1, 2, 3]


def test_a_web_address_matches_the_name_with_or_without_its_domain():
    assert compute_labels(["quillmart.com", "Quillmart Inc"]) == [0, 0]
    assert compute_labels(["quillmart.com", "Quillmart.com, Inc."]) == [0, 0]


def test_many_store_numbers_collapse_to_one_name():
    raw_names = [f"QUILLMART #{number}" for number in range(1, 20_000)]
    assert fit_names(raw_names)[0].names.strings.to_pylist() == ["quillmart"]


def test_store_numbers_collapse_without_learning():
    assert set(compute_labels([f"QUILLMART #{number}" for number in range(10, 3000)], synonym_measure="none")) == {0}


def test_the_town_of_a_national_bank_is_a_site():
    assert normalize_name("Bank of America - Dallas") == "bank of america"


def test_spacing_changes_no_normalized_name():
    names = ["Quillmart Industrial Fastener", "Société Fenwold - Lyon", "Orbel Ltd 14.03.2024"]
    respaced = [f" {name.replace(' ', spaces)}\t" for spaces in ("  ", "\t") for name in names]
    assert fit_names([*names, *respaced])[0].name_indices.tolist() == 3 * fit_names(names)[0].name_indices.tolist()


@pytest.mark.parametrize(
    ("raw_name", "expected"),
    [
        ("Quillmart Store #12 Dayton OH", "Quillmart"),
        ("The Quillmart Co., Inc. (0417)", "The Quillmart Co., Inc."),
        ("STORE #5120 QUILL-MART", "QUILL-MART"),
        ("7-Quill#4410", "7-Quill"),
        ("Quillmart Fund 2", "Quillmart Fund 2"),
        ("Quillmart - Houston", "Quillmart - Houston"),
    ],
)
def test_a_canonical_name_loses_its_store_number(raw_name, expected):
    names = to_string_array([raw_name, raw_name])
    assert remove_store_numbers(names, np.array([True, False]), compile_rules()).to_pylist() == [expected, raw_name]


def test_names_that_lose_different_text_stay_distinct():
    raw_names = ["Quillmart #12", "QUILLMART STORE NO. 012", "Quillmart #31", "Quillmart - Houston", "Quillmart"]
    normalized = fit_names(raw_names)[0]
    assert set(normalized.names.strings.to_pylist()) == {"quillmart"}
    assert len(set(normalized.names.variants["removed_hash"])) == 4
    hashes = normalized.names.variants["removed_hash"][normalized.name_indices]
    assert hashes[0] == hashes[1] and hashes[4] == 0


def test_a_surname_or_a_type_of_body_is_not_a_chain():
    towns = ["Austin", "Charlotte", "Houston", "Dallas", "Tulsa"]
    assert fit_affixes(["Transit Authority", *(f"Transit Authority - {town}" for town in towns)]) == set()
    assert fit_affixes(["Nowak", *(f"Nowak, {given}" for given in ["Austin", "Charlotte", "Mary", "John"])]) == set()


def generate_stems(count, seed=0):
    generator = random.Random(seed)
    return [" ".join("".join(generator.choices(string.ascii_lowercase, k=7)) for _ in "12") for _ in range(count)]


CHAIN_NAMES = [
    "Quillmart",
    *(f"Quillmart-{site}" for site in ["Dallas", "Tulsa", "Lamesa", "Frisco", "Bryan"]),
]
STEMS = generate_stems(12)
AFFIXED_NAMES = [
    *CHAIN_NAMES,
    *STEMS,
    *(f"Zedpay Online {stem}" for stem in STEMS[:6]),
    *(f"{stem} migrated" for stem in STEMS[6:]),
]


def fit_affixes(names):
    rules = fit_names(names)[1]
    return {(affix.kind, affix.text) for affix in rules.affixes}


def test_affixes_are_learned_and_reported():
    matches = matcher.Matches(AFFIXED_NAMES)
    partition = get_cluster_labels(matcher.dedupe(AFFIXED_NAMES))
    assert partition == [0] * len(CHAIN_NAMES) + 2 * list(range(1, len(STEMS) + 1))
    assert matches.synonyms().to_numpy().tolist() == [
        ["zedpay online", "", "prefix", 6],
        ["migrated", "", "suffix", 6],
        ["quillmart", "quillmart", "chain", 5],
    ]
    explanation = str(matcher.explain("Quillmart-Lamesa", f"Zedpay Online {STEMS[0]}", among=AFFIXED_NAMES))
    assert "'quillmart' is a chain" in explanation and "'zedpay online' is a recurring prefix" in explanation


def test_suggested_affixes_apply_without_the_list(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(matcher.terms.suggest_rules(AFFIXED_NAMES).to_toml(), "utf-8")
    assert normalize_name("Quillmart-Elsewhere", rules=path) == "quillmart"
    assert normalize_name("Zedpay Online Harbor Foods", rules=path) == "harbor foods"


def test_queries_use_the_affixes_of_the_reference():
    links = matcher.link(["Zedpay Online Harbor Foods", "Harbor Foods"], [*AFFIXED_NAMES, "Harbor Foods Ltd"])
    assert links.match_status.tolist() == ["match", "match"]
    assert links.ref_name.tolist() == ["Harbor Foods Ltd"] * 2


@pytest.mark.parametrize(
    "template",
    [
        "{} Foundation",
        "{} Canada",
        "{} Holdings",
        "{} II",
        "{} Qixvo Ltd",
        "{} Garage",
        "{} Real Estate",
        "North {}",
        "Amigos de {}",
        "Gmina {}",
    ],
)
def test_words_of_affiliates_are_not_affixes(template):
    assert fit_affixes([*STEMS, *map(template.format, STEMS)]) == set()


def test_a_learned_affix_stays_where_it_is_the_distinctive_part():
    normalized = fit_names([*AFFIXED_NAMES, "Zedpay Online Dental Clinic", "Zedpay Online Plumbing"])[0]
    strings = normalized.names.strings.take(normalized.names.offsets[normalized.name_indices[-2:]])
    assert strings.to_pylist() == ["zedpay online dental clinic", "zedpay online plumbing"]


def test_a_suffix_that_rarely_leaves_a_name_is_not_an_affix():
    assert fit_affixes([*STEMS, *(f"{stem} qixvo" for stem in [*STEMS, *generate_stems(100, seed=1)])]) == set()


@pytest.mark.parametrize(
    "names",
    [CHAIN_NAMES[1:], ["Marie", "Marie-Louise", "Marie-Claire", "Marie-Ange", "Marie-Jo", "Marie-Paule"]],
    ids=["never alone", "no site among the slots"],
)
def test_a_stem_is_not_a_chain_without_evidence(names):
    assert fit_affixes(names) == set()


def test_sampled_learning_equals_normalizing_with_the_learned_rules(monkeypatch):
    monkeypatch.setattr(learned_affixes, "_TARGET_SAMPLE_SIZE", 200)
    stems = generate_stems(400)
    names = [
        *CHAIN_NAMES,
        "",
        *stems,
        *(f"Zedpay {stem} Ltd" for stem in stems[:300]),
        *(f"{s} legacyid" for s in stems[200:]),
    ]
    fitted, rules = fit_names(names)
    assert fit_affixes(names[::-1]) == {("chain", "quillmart"), ("prefix", "zedpay"), ("suffix", "legacyid")}
    assert max(affix.name_count for affix in rules.affixes) < 150
    assert fit_names([*names, *(f"{name} " for name in names)])[1].affixes == rules.affixes
    expected = normalize_rows(to_string_array(names), rules, Workers())
    assert fitted.names.hashes.tolist() == expected.names.hashes.tolist()
    assert fitted.name_indices.tolist() == expected.name_indices.tolist()
    assert fitted.annotation_flags.tolist() == expected.annotation_flags.tolist()


def test_a_learned_chain_does_not_take_a_person_with_its_surname():
    sites = [f"Johnson - {town}" for town in ("Leeds", "Dallas", "Akron", "Tulsa", "Boise")]
    reference = pd.DataFrame({"name": ["Johnson", *sites, "Johnson, Keith"]})
    assert matcher.dedupe(reference).cluster_size.tolist() == [6] * 6 + [1]
    # A query is normalized with the learned chains from the start, as every name is on Spark.
    assert matcher.link(["Johnson, Keith"], reference).ref_name.tolist() == ["Johnson, Keith"]


@pytest.mark.parametrize("names", [("Parents Inc", "P A R E N T S Inc"), ("Plumbing", "P L U M B I N G")])
def test_names_with_one_hash_have_equal_variants(names):
    parsed, _ = normalize_chunk(to_string_array(list(names)), load_rules(Settings()))
    assert parsed.hashes[0] == parsed.hashes[1]
    assert parsed.variants[0] == parsed.variants[1]
    assert parsed.variants["is_description"].all()
