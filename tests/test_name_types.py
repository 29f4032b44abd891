"""People and stand-ins, as opposed to organizations."""

import pytest

import matcher
from matcher.names.normalization.rule_loader import load_builtin_rules


def get_name_types(names, **options):
    return matcher.normalize(names, name_type=True, **options).name_type.tolist()


NAMES_BY_TYPE = {
    "person": [
        "Helen Prescott",
        "PRESCOTT, Helen J.",
        "Dr. Piotr Nowak",
        "J. Prescott",
        "ROSSI GIUSEPPE",
        "Maria de Souza",
        "Thomas Prescott, Jr.",
        "Vandrovec, Ilsabet",
        "Иванов Сергей",
    ],
    "organization": [
        "Helen Prescott Ltd",
        "Helen Prescott Plumbing",
        "Helen Prescott Foundation",
        "Prescott & Nowak",
        "Santa Clara",
        "Quillmart",
        "Quillmart, Carrollton",
        "Self Storage of Fenwold",
        "Freelance Rigging",
        "Various Artists Ltd",
        "Redacted Studios LLC",
        "General Mills",
        "Quillmart (self-employed)",
        "Vendor 12",
    ],
    "placeholder": [
        "",
        "N/A",
        "** REDACTED - foster care 0412 **",
        "Supplier name withheld",
        "Miscellaneous creditors",
        "Staff travel expenses",
        "Previous owner",
        "Unknown vendor 12",
        "See attached schedule",
        "Self employed plumber",
        "Freelance (Leeds)",
        "Sonstige Lieferanten",
        "Frais généraux",
        "Gastos varios",
        "Dati personali",
        "Прочие поставщики",
        "個人A",
    ],
}


@pytest.mark.parametrize("name_type", NAMES_BY_TYPE)
def test_name_type(name_type):
    names = NAMES_BY_TYPE[name_type]
    assert dict(zip(names, get_name_types(names), strict=True)) == dict.fromkeys(names, name_type)


def test_a_person_is_one_name_in_either_order():
    names = ["PRESCOTT, Helen", "Dr Helen Prescott", "Prescott, Helen MD"]
    assert matcher.normalize(names).normalized.tolist() == ["helen prescott"] * 3
    assert matcher.dedupe([*names, "PRESCOTT HELEN", "Prescott, Thomas"]).cluster_size.tolist() == [4, 4, 4, 4, 1]


def test_the_type_of_a_name_does_not_depend_on_other_rows():
    names = ["Helen Prescott", "Helen & Prescott", "The Helen Prescott", "HELEN PRESCOTT"]
    expected = ["person", "organization", "organization", "person"]
    assert get_name_types(names) == expected
    assert get_name_types(names[::-1]) == expected[::-1]


def test_stand_ins_match_nothing():
    names = ["Previous owner", "PREVIOUS OWNER", "Previous owner"]
    assert matcher.dedupe(names).cluster_id.nunique() == 3
    assert matcher.link(names[:1], [*names[1:], "Quillmart"]).match_status.tolist() == ["none"]


@pytest.mark.parametrize(
    ("key", "template"),
    [
        ("stand_in_markers", "{} zorvane"),
        ("stand_in_openers", "{} - zorvane"),
        ("stand_in_terms", "other {}"),
        ("stand_in_modifiers", "{} expenses"),
    ],
)
def test_every_stand_in_rule_applies(key, template):
    phrases = load_builtin_rules()["words"][key]
    name_types = get_name_types([template.format(phrase) for phrase in phrases])
    assert [phrase for phrase, actual in zip(phrases, name_types, strict=True) if actual != "placeholder"] == []


def test_a_stand_in_word_can_be_disabled(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('[off]\nwords = ["owner"]\n', "utf-8")
    assert get_name_types(["Previous owner"], rules=path) == ["organization"]
