import tomllib

import pytest

import matcher
from matcher import terms

BRANDS = [
    "Arvoredo",
    "Bentevi",
    "Caranda",
    "Dourelo",
    "Embauba",
    "Figueral",
    "Guariroba",
    "Horizal",
    "Imbuial",
    "Jatobal",
]


def format_name_pairs(left, right, brands=BRANDS[:6]):
    return [pattern.format(brand) for brand in brands for pattern in (left, right)]


def get_suggestions(names):
    table = terms.suggest_rules(names).table
    return {row.word: (row.kind, row.means, row.sure) for row in table.itertuples()}


def normalize_with_rules(names, tmp_path, text):
    (tmp_path / "rules.toml").write_text(text, "utf-8")
    result = matcher.normalize(names, rules=tmp_path / "rules.toml")
    return list(zip(result.normalized, result.legal_form, strict=True))


@pytest.mark.parametrize(
    ("left", "right", "word", "kind", "means"),
    [
        ("{} Panific. Ltda", "{} Panificadora Ltda", "panific", "abbreviation", "panificadora"),
        ("{} PNFC", "{} PANIFICADORA", "pnfc", "abbreviation", "panificadora"),
        ("{} Moinhos Ldta", "{} Moinhos Ltda", "ldta", "legal form", "ltda"),
        ("Zzmigrado {} Ltda", "{} Ltda", "zzmigrado", "noise word", ""),
    ],
)
def test_a_sure_rule_makes_both_spellings_one(left, right, word, kind, means, tmp_path):
    names = format_name_pairs(left, right)
    assert get_suggestions(names) == {word: (kind, means, True)}
    before, after = (
        normalize_with_rules(names[:2], tmp_path, text) for text in ("", terms.suggest_rules(names).to_toml())
    )
    assert before[0] != before[1] and after[0] == after[1]


def test_a_new_legal_form_is_removed_from_the_tokens(tmp_path):
    names = format_name_pairs("{} Moinhos Qxz", "{} Moinhos")
    assert get_suggestions(names) == {"qxz": ("legal form", "", True)}
    assert normalize_with_rules(names[:1], tmp_path, terms.suggest_rules(names).to_toml()) == [
        ("arvoredo moinhos", "qxz")
    ]


def test_a_repeated_typo_is_a_spelling_rule():
    names = format_name_pairs("{} Panificadroa", "{} Panificadora", BRANDS[:2]) + [
        f"{brand} Panificadora" for brand in BRANDS
    ]
    assert get_suggestions(names) == {"panificadroa": ("spelling", "panificadora", True)}


def test_unlike_words_that_swap_are_offered_but_left_off(tmp_path):
    names = [*format_name_pairs("{} Padaria", "{} Confeitaria"), "Jatobal Confeitaria"]
    assert get_suggestions(names) == {"padaria": ("synonym", "confeitaria", False)}
    text = terms.suggest_rules(names).to_toml()
    assert normalize_with_rules(names[:1], tmp_path, text) == [("arvoredo padaria", "")]
    assert normalize_with_rules(names[:1], tmp_path, text.replace('# "', '"')) == [("arvoredo confeitaria", "")]


def test_an_abbreviation_with_two_meanings_is_not_sure():
    names = format_name_pairs("{} Distr. Ltda", "{} Distribuidora Ltda", BRANDS[:5])
    names += format_name_pairs("{} Distr. Ltda", "{} Distrital Ltda", BRANDS[5:])
    assert get_suggestions(names)["distr"][2] is False


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("{} North", "{} South"),
        ("{} Fund II", "{} Fund III"),
        ("{} Master Fund", "{} Fund"),
        ("{} Mfg.", "{} Manufacturing"),
    ],
)
def test_nothing_is_suggested_for_siblings_or_for_shipped_rules(left, right):
    assert get_suggestions(format_name_pairs(left, right)) == {}


def test_each_rule_has_its_count_and_an_example_that_stays_a_comment():
    names = format_name_pairs('{} Panific. Ltda\n[off]\x7f"', "{} Panificadora Ltda")
    result = terms.suggest_rules(names)
    [rule] = result.table[result.table.word == "panific"].itertuples()
    assert rule.names == 6 and rule.example in names[::2]
    assert "abbreviation in 6 names: " + rule.example.split()[0] in result.to_toml()
    assert set(tomllib.loads(result.to_toml())) == {"abbreviations", "affixes", "legal_forms", "words"}


def test_the_order_of_the_rows_does_not_matter():
    names = format_name_pairs("{} Panific. Ltda", "{} Panificadora Ltda") + format_name_pairs(
        "{} PANIFIC. LTDA", "{} Moinhos Qxz"
    )
    assert terms.suggest_rules(names).to_toml() == terms.suggest_rules(names[::-1]).to_toml()


@pytest.mark.parametrize("names", [[], [None, "N/A"], ["Oak"]])
def test_a_list_with_nothing_to_teach_gives_a_file_that_changes_nothing(names, tmp_path):
    result = terms.suggest_rules(names)
    assert len(result) == 0
    assert normalize_with_rules(["Oak Foods Ltd"], tmp_path, result.to_toml()) == [("oak foods", "ltd")]
