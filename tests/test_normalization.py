import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from matcher.names.normalization.rule_loader import load_builtin_rules


def normalize_names(names, **options):
    result = matcher.normalize(names, **options)
    return list(zip(result.normalized, result.legal_form, strict=True))


@pytest.mark.parametrize(
    ("raw_name", "expected_tokens", "expected_legal_form"),
    [
        ("  ACME,  Inc. ", "acme", "inc"),
        ("Brindle & Kerr L.L.C.", "brindle kerr", "llc"),
        ("Rehbach Stahl G M B H", "rehbach stahl", "gmbh"),
        ("A. B. K. Logistics", "abk logistics", ""),
        ("S&P L.L.C.", "sp", "llc"),
        ("Series P LLC", "series p", "llc"),
        ("Harrow Fund I L P", "harrow fund 1", "lp"),
        ("Société Générale du Béton", "societe generale du beton", ""),
        ("CafÃ© MorÃ©no SL", "cafe moreno", "sl"),
        ("Penn &amp;amp; Aldous", "penn aldous", ""),
        ("ＮＯＲＤＡＬ　ＬＴＤ", "nordal", "ltd"),
        ("Quillon™ Soft\u200bware", "quillon software", ""),
        ("ООО «Северный Ветер»", "северный ветер", "ooo"),
        ("株式会社青葉電機", "青 葉 電 機", "kk"),
        ("株洲电机", "株 洲 电 机", ""),
        ("सूर्य उद्योग", "सूर्य उद्योग", ""),
        ("COOP", "coop", ""),
        ("The Limited", "limited", ""),
        ("The", "the", ""),
        ("NA", "na", ""),
        ("SAS Institute Inc", "sas institute", "inc"),
        ("Corp. Apple", "apple", "corporation"),
        ("Grand Hotel Spa LLC", "grand hotel spa", "llc"),
        ("Tessel (USA) Corp", "tessel us", "corporation"),
        ("Tessel Corp, USA", "tessel", "corporation"),
        ("Vieira & Cia Ltda EPP", "vieira", "ltda"),
        ("Nordvik Trading AS", "nordvik trading", "as"),
        ("Old Dominion Freight", "old dominion freight", ""),
        ("Twenty-Fifth Street Deli", "25 st deli", ""),
    ],
)
def test_tokens_and_legal_form(raw_name, expected_tokens, expected_legal_form):
    assert normalize_names([raw_name]) == [(expected_tokens, expected_legal_form)]


@pytest.mark.parametrize("raw_name", ["", "  ", None, "N/A", " n/a ", "-", "Unknown", "???", "**DO NOT USE**"])
def test_blanks_and_placeholders_have_no_tokens(raw_name):
    assert matcher.normalize([raw_name]).tokens.tolist() == [[]]


@pytest.mark.parametrize("section", ["abbreviations", "numbers", "ordinals"])
def test_every_replacement_rule_applies(section):
    rules = [(spelling, key) for key, spellings in load_builtin_rules()[section].items() for spelling in spellings]
    originals, replaced = (
        normalize_names([f"Zorvane {rule[side]} Qux" for rule in rules], keep_legal_forms=True) for side in (0, 1)
    )
    assert [rule for rule, left, right in zip(rules, originals, replaced, strict=True) if left != right] == []


@pytest.mark.parametrize(
    ("marker_type", "expected"),
    [
        ("alias", "zorvane"),
        ("former", "zorvane"),
        ("company_before", "zorvane"),
        ("company_after", "qux"),
        ("retired", "zorvane"),
        ("notes", "zorvane"),
    ],
)
def test_every_marker_rule_applies(marker_type, expected):
    markers = load_builtin_rules()["markers"][marker_type]
    results = normalize_names([f"Zorvane - {marker} - Qux" for marker in markers])
    assert [marker for marker, actual in zip(markers, results, strict=True) if actual[0] != expected] == []


FRAGMENTS = "Acme|Ltd|S.A.|the|&|dba|c/o|obo|(|)|,|-|/DE/|II|007|No|DO NOT USE|株|é|ü|Ж|NHS FT|A|.|\x00|\x01|St|'|?"
NAMES = st.one_of(st.text(max_size=30), st.lists(st.sampled_from(FRAGMENTS.split("|")), max_size=70).map(" ".join))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(NAMES, min_size=1, max_size=6))
def test_normalization_is_independent_of_other_rows(names):
    assert normalize_names(names) == [normalize_names([name])[0] for name in names]
    assert len(matcher.dedupe(names)) == len(names)


def test_a_pasted_paragraph_matches_only_its_copy():
    paragraph = " ".join(f"word{number} of the minutes" for number in range(3_000))
    ids = matcher.dedupe([paragraph, paragraph.upper(), paragraph + " more", "Acme"]).cluster_id
    assert ids[0] == ids[1] and ids.nunique() == 3
