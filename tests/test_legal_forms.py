import collections

import pytest

import matcher
from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import DIFFERENT_JURISDICTION_LEGAL_FORMS, compile_rules
from matcher.names.normalization.rule_loader import load_builtin_rules
from matcher.runtime.arrays import to_string_array

LEGAL_FORMS = load_builtin_rules()["legal_forms"]


def list_variants(raw_name):
    """Return the tokens and the legal form of each variant, the primary one first."""
    rules = compile_rules()
    names = normalize_chunk(to_string_array([raw_name]), rules)[0]
    labels = [rules.legal_form_labels[form_id] for form_id in names.variants["legal_form"]]
    return list(zip(names.strings.to_pylist(), labels, strict=True))


@pytest.mark.parametrize(
    ("raw_name", "expected"),
    [
        ("SARL Brumaire", [("brumaire", "sarl")]),
        ("GAEC de Kerbiriou", [("de kerbiriou", "gaec")]),
        ("SAS Thouvenel", [("sas thouvenel", ""), ("thouvenel", "sas")]),
        ("SAS Institute", [("sas institute", "")]),
        ("S.C. Zorvimex S.R.L.", [("zorvimex", "srl")]),
        ("SC Ostrander Inc", [("sc ostrander", "inc")]),
        ("Ditta Zanobetti SpA", [("ditta zanobetti", "spa"), ("zanobetti", "spa")]),
        ("Société SARL Brumaire", [("brumaire", "sarl")]),
        ("Oy Harjula Ab", [("harjula", "oy")]),
        ("M/s Tarangini Mills", [("tarangini mills", "")]),
        ("MS Tarangini Mills", [("ms tarangini mills", "")]),
        ("Olivares C.B.", [("olivares", "cb"), ("olivares cb", "")]),
        ("Olivares CB LLC", [("olivares cb", "llc")]),
        ("Harrow Fund A Limited Partnership", [("harrow fund a", "lp")]),
        ("Zanobetti SNC di Pini Ugo", [("zanobetti di pini ugo", "snc"), ("zanobetti", "snc")]),
        ("Zanobetti di Pini Ugo SNC", [("zanobetti di pini ugo", "snc"), ("zanobetti", "snc")]),
        ("Officine di Porto Nuovo SRL", [("officine di porto nuovo", "srl")]),
    ],
)
def test_variants_of_leading_and_ambiguous_forms(raw_name, expected):
    assert list_variants(raw_name) == expected


@pytest.mark.parametrize(
    ("raw_name", "expected"),
    [
        ("RehbachGmbH", ("rehbach", "gmbh")),
        ("Rehbach Baugesellschaft mbH", ("rehbach bau", "gmbh")),
        ("Rehbach Baugesellschaft mbH & Co. KG", ("rehbach bau", "gmbh co kg")),
        ("Tessel ToolsLimited", ("tessel tools", "ltd")),
        ("Tessel Unlimited", ("tessel unlimited", "")),
        ("Tessel Zinc", ("tessel zinc", "")),
        ("Tessel Pty Lim", ("tessel", "pty ltd")),
        ("Olivares Sociedad de Responsabili", ("olivares", "sl")),
        ("Olivares Sociedda Anonima", ("olivares", "sa")),
        ("Tessel Limited Liabilty Company", ("tessel", "llc")),
        ("Tessel Community Internet", ("tessel community internet", "")),
        ("Tessel Segregated Portfolio C", ("tessel segregated portfolio c", "")),
    ],
)
def test_attached_truncated_and_misspelled_forms(raw_name, expected):
    assert list_variants(raw_name)[0] == expected


def test_every_spelling_is_recognized_as_its_own_form():
    spellings = [
        (spelling, label)
        for label, form in LEGAL_FORMS.items()
        for spelling in form.get("spellings", []) + form.get("anywhere", [])
    ]
    # Dots distinguish an ambiguous spelling from a state code.
    spellings += [
        (".".join(spelling) if len(spelling) == 2 else spelling, label)
        for label, form in LEGAL_FORMS.items()
        for spelling in form.get("ambiguous", [])
    ]
    result = matcher.normalize([f"Zorvane {text if text[1:] else f'({text})'}" for text, _ in spellings])
    actual = zip(spellings, result.normalized, result.legal_form, strict=True)
    assert [(pair, tokens, label) for pair, tokens, label in actual if (tokens, label) != ("zorvane", pair[1])] == []


def test_every_attached_spelling_is_split_off():
    spellings = [(spelling, label) for label, form in LEGAL_FORMS.items() for spelling in form.get("attached", [])]
    assert [list_variants(f"Zorvane{spelling}")[0] for spelling, _ in spellings] == [
        ("zorvane", label) for _, label in spellings
    ]


def test_every_prefix_gives_a_variant_without_it():
    prefixes = [prefix for prefixes in load_builtin_rules()["prefixes"].values() for prefix in prefixes]
    assert [prefix for prefix in prefixes if "zorvane" not in dict(list_variants(f"{prefix} Zorvane"))] == []


def test_no_spelling_is_listed_twice():
    counts = collections.Counter(
        spelling
        for form in LEGAL_FORMS.values()
        for key in ("spellings", "anywhere", "ambiguous")
        for spelling in form.get(key, [])
    )
    assert [spelling for spelling, count in counts.items() if count > 1] == []


def test_related_forms_are_not_forms_of_different_countries():
    rules = compile_rules()

    def get_relation(left, right):
        return rules.legal_form_relations[rules.legal_form_labels.index(left), rules.legal_form_labels.index(right)]

    assert get_relation("nv", "ag") == get_relation("ag", "nv") != DIFFERENT_JURISDICTION_LEGAL_FORMS
    assert get_relation("gmbh", "pty ltd") == DIFFERENT_JURISDICTION_LEGAL_FORMS


def test_elided_article_is_a_word_except_at_the_start():
    result = matcher.normalize(["Comité d'Action", "COMITE D ACTION", "L'Ostrée", "Land O'Orchards"])
    assert result.normalized.tolist() == ["comite d action", "comite d action", "lostree", "land oorchards"]


def test_user_rules_add_prefixes_and_attached_forms(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(
        '[prefixes]\nXX = ["Zq"]\n[legal_forms.qqq]\nanywhere = ["QQQ"]\nattached = ["QQQ"]\ncountries = ["XX"]\n'
    )
    result = matcher.normalize(["Zq Zorvane QQQ", "ZorvaneQQQ"], rules=path)
    assert result[["normalized", "legal_form"]].to_numpy().tolist() == [["zorvane", "qqq"]] * 2


def test_unknown_related_form_is_rejected(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('[legal_forms.gmbh]\nrelated = ["sarll"]\n')
    with pytest.raises(matcher.MatcherError, match=r"line 2: 'sarll' is not a legal form.*'sarl'"):
        matcher.normalize(["Zorvane"], rules=path)
