"""Linking to a register as it is published: aliases, preferences, validity periods and compared columns."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError, Reference
from matcher.api.storage import index_directory

PLASTICS, DINING, KITCHENS = "Norvale Plastics Ltd", "Brellix Dining LLC", "Orlino Kitchens Ltd"


def build_frame(header, *lines):
    return pd.DataFrame([line.split(",") for line in lines], columns=header.split(","))


def get_outcomes(result):
    """Return the matched id of each query, or else its status."""
    return result.ref_id.where(result.match_status == "match", result.match_status).tolist()


REGISTER = build_frame(
    "id,name,status,from,to",
    f"07,{PLASTICS},Dissolved,2001-01-01,2015-06-30",
    f"08,{PLASTICS},Active,2015-07-01,",
    f"09,{DINING},Active,,",
)

# Compared columns.

FIELD_VALUES = {
    "tax_id": ["04812377", "09917345", "07265018"],
    "address": ["12 Quarry Lane", "870 Harbor Road", "5 Linden Avenue"],
    "phone": ["0113 496 0721", "0161 222 8143", "020 7946 0358"],
    "town": ["Leeds", "Bristol", "Dundee"],
    "email": ["sales@norvale.example", "info@brellix.test", "office@orlino.invalid"],
}
NAMES = [
    PLASTICS,
    "Norvale Plastics",
    "Norvale Plastic Ltd",
    "Norvale Plastics UK Ltd",
    "First Baptist Church",
    "First Baptist",
]


@pytest.mark.parametrize("level", ["company", "site"])
@pytest.mark.parametrize("column", FIELD_VALUES)
def test_an_agreeing_value_beats_a_blank(column, level):
    value = FIELD_VALUES[column][0]
    reference = build_frame(f"id,name,{column}", f"A,{PLASTICS},{value}", f"B,{PLASTICS},")
    queries = pd.DataFrame({"name": [PLASTICS, "NORVALE PLASTICS"], column: value})
    assert get_outcomes(matcher.link(queries, reference, ref_id="id", compare=[column], level=level)) == ["A", "A"]


@pytest.mark.parametrize("level", ["company", "site"])
@pytest.mark.parametrize("seed", range(6))
def test_agreeing_evidence_never_lowers_a_rank_and_a_blank_never_beats_it(seed, level):
    generator = random.Random(seed)
    columns = generator.sample(sorted(FIELD_VALUES), generator.randint(1, 4))

    def draw_row(**values):
        fields = {column: generator.choice([*FIELD_VALUES[column], "", ""]) for column in columns}
        return {"name": generator.choice(NAMES), **fields, **values}

    column = columns[0]
    value = FIELD_VALUES[column][0]
    blank_rows = [draw_row(id=f"blank {index}", **{column: ""}) for index in range(4)]
    agreeing_rows = [row | {"id": f"agreeing {index}", column: value} for index, row in enumerate(blank_rows)]
    queries = pd.DataFrame([draw_row(**{column: value}) for _ in range(30)])
    result = matcher.link(
        queries, pd.DataFrame(blank_rows + agreeing_rows), ref_id="id", compare=columns, level=level, top=20
    )

    # Each agreeing row is its blank twin with more evidence, so it must rank above all that its twin ranks above.
    compared_count = 0
    for _, candidates in result.groupby(level=0):
        scores = dict(zip(candidates.ref_id, candidates.match_score, strict=True))
        for index in range(4):
            compared_count += f"blank {index}" in scores
            assert scores.get(f"agreeing {index}", -1) >= scores.get(f"blank {index}", -1), candidates.to_string()
        assert not (candidates.match_status.iloc[0] == "match" and candidates.ref_id.iloc[0].startswith("blank"))
    assert compared_count


def test_an_identifier_outweighs_an_equal_name_that_has_none():
    reference = build_frame("id,name,tax_id", "A,Norvale Plastics,04812377", f"B,{PLASTICS},")
    assert get_outcomes(
        matcher.link(build_frame("name,tax_id", f"{PLASTICS},04812377"), reference, ref_id="id", compare="tax_id")
    ) == ["A"]


def test_a_match_on_an_identifier_alone_reaches_review():
    register = build_frame("id,name,tax_id", f"A,{PLASTICS},04812377", f"B,{KITCHENS},", "C,Talmora Inc,09917345")
    reference = Reference(register, id="id", compare="tax_id")
    queries = build_frame("name,tax_id", f"{DINING},04812377", f"{KITCHENS},09917345", f"{PLASTICS},04812377")
    links = reference.score(queries)
    review = links.review()
    assert get_outcomes(links.link()) == ["A", "B", "A"]
    assert sorted(zip(review.left_name, review.right_id, strict=True)) == [
        (DINING, "A"),
        (KITCHENS, "B"),
        (KITCHENS, "C"),
    ]
    answers = review.assign(decision=np.where(review.right_id == "C", "no", "yes"))
    assert reference.score(queries, decisions=answers).review().empty


# Several names in a cell.


@pytest.mark.parametrize(
    "cell",
    ["Talmora Inc; {}", "Talmora Inc | {}|", "Talmora Inc\r\n{}", "['Talmora, Inc', \"{}\"]", "N/A;{}", "A &amp; B;{}"],
)
def test_a_compared_cell_may_hold_several_names_on_either_side(cell):
    with_aliases = pd.DataFrame({"id": ["1", "2"], "name": [DINING, PLASTICS], "aka": [cell.format(KITCHENS), ""]})
    without_aliases = pd.DataFrame({"id": ["3"], "name": [KITCHENS]})
    options = {"ref_id": "id", "compare": "aka:name"}
    assert get_outcomes(matcher.link(without_aliases, with_aliases, **options)) == ["1"]
    assert get_outcomes(matcher.link(with_aliases, without_aliases, **options)) == ["3", "none"]
    clusters = matcher.dedupe(pd.concat([with_aliases, without_aliases]), compare="aka").cluster_id.tolist()
    assert clusters[0] == clusters[2] != clusters[1]


def test_an_alias_column_that_neither_side_has_is_refused():
    with pytest.raises(MatcherError, match="no column 'akka'"):
        matcher.link(REGISTER, REGISTER, compare="akka:name")


# An alias table.


def test_an_alias_gives_the_entitys_own_row():
    aliases = build_frame("id,alias", f"09,{KITCHENS}; Talmora Inc", f"09,{DINING}")
    result = matcher.link(["ORLINO KITCHENS", "Talmora", DINING, "Yarrow Inn"], REGISTER, ref_id="id", aliases=aliases)
    assert list(result)[:5] == ["name", "match_status", "match_score", "matched_name", "ref_id"]
    assert result.matched_name.fillna("").tolist() == [KITCHENS, "Talmora Inc", DINING, ""]
    assert result.ref_name.fillna("").tolist() == [DINING] * 3 + [""]
    assert "matched_name" not in matcher.link([DINING], REGISTER)


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n09,{}\n",
        "Other name;ID\n{};9\n",  # a spreadsheet removed the zero
        "09,{}\n",
        "id,entity_id,alias_type,alias\n1,09,former name,{}\n",
        "Former names,\n,\nnumber,title\n09,{}\n08,Talmora Inc\n09,\n",
    ],
)
def test_alias_files_as_people_save_them(tmp_path, text):
    (tmp_path / "aliases.csv").write_text(text.format(KITCHENS))
    assert get_outcomes(matcher.link([KITCHENS], REGISTER, ref_id="id", aliases=tmp_path / "aliases.csv")) == ["09"]


def test_an_alias_has_the_values_of_each_row_of_its_entity():
    register = build_frame("id,name,country", f"1,{DINING},US", f"1,{DINING},FR", f"2,{PLASTICS},US")
    queries = build_frame("name,country", *(f"{KITCHENS},{country}" for country in ("US", "FR", "DE")))
    result = matcher.link(
        queries, register, ref_id="id", within="country", aliases=build_frame("id,name", f"1,{KITCHENS}")
    )
    assert result.ref_country.fillna("").tolist() == ["US", "FR", ""]


def test_unusable_aliases_name_their_cause(caplog):
    aliases = build_frame("id,name", f"09,{KITCHENS}", "44,Talmora Inc")
    with pytest.raises(MatcherError, match="ref_id"):
        matcher.link([KITCHENS], REGISTER, aliases=aliases)
    with pytest.raises(MatcherError, match="has the reference's ids"):
        matcher.link([KITCHENS], REGISTER, ref_id="id", aliases=build_frame("key,name", f"x,{KITCHENS}"))
    assert get_outcomes(matcher.link([KITCHENS, "Talmora Inc"], REGISTER, ref_id="id", aliases=aliases)) == [
        "09",
        "none",
    ]
    assert "lacks their ids: '44'" in caplog.text


def test_a_review_of_a_shared_alias_can_be_answered():
    reference = Reference(REGISTER, id="id", aliases=build_frame("id,name", f"08,{KITCHENS}", f"09,{KITCHENS}"))
    review = reference.score([KITCHENS]).review()
    answer = review[review.right_id == "09"].assign(decision="yes")
    assert f"an alias of {DINING}" in answer.reason.iloc[0]
    assert get_outcomes(reference.link([KITCHENS], decisions=answer)) == ["09"]


# Preferences.


@pytest.mark.parametrize(
    ("prefer", "expected"),
    [
        ((), "ambiguous"),
        ("status=active", "08"),
        ("STATUS= dissolved", "07"),
        ("status=liquidated", "ambiguous"),
        ("to=", "08"),
        ("from:max", "08"),
        ("from:min", "07"),
        ("to:max", "07"),
        (["status=liquidated", "id:min", "status=active"], "07"),
    ],
)
def test_a_preference_breaks_a_tie(prefer, expected):
    assert (
        get_outcomes(matcher.link([PLASTICS, "Norvale Plastics"], REGISTER, ref_id="id", prefer=prefer))
        == [expected] * 2
    )


def test_a_preference_changes_only_ambiguous_queries(vendors, register):
    plain, preferred = (matcher.link(vendors, register, prefer=prefer) for prefer in ((), "company_id:max"))
    is_match = plain.match_status == "match"
    assert_frame_equal(plain[is_match], preferred[is_match])


def test_a_preference_finds_one_entity_among_many_namesakes():
    register = pd.DataFrame({"id": map(str, range(300)), "name": PLASTICS, "status": ["closed"] * 299 + ["open"]})
    assert get_outcomes(matcher.link([PLASTICS], register, ref_id="id", prefer="status=open")) == ["299"]


def test_a_decision_overrides_a_preference():
    for decision, right_id in (("yes", "07"), ("no", "08")):
        decisions = build_frame("decision,left_name,right_id", f"{decision},{PLASTICS},{right_id}")
        result = matcher.link([PLASTICS], REGISTER, ref_id="id", prefer="status=active", decisions=decisions)
        assert get_outcomes(result) == ["07"]


# Validity periods.


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["2001-01-01", "2015-06-30", "2015-07-01", "2000-12-31", ""], ["07", "07", "08", "none", "ambiguous"]),
        (["30/06/2015", "01/07/2015"], ["07", "08"]),
        (["6/30/2015", "7/1/2015"], ["07", "08"]),
        (["01/07/2015", "01/02/2010"], ["ambiguous", "07"]),
        (["2014", "2015", "2015-06", "20150701", "N/A"], ["07", "ambiguous", "07", "08", "ambiguous"]),
        (["2015-06-30 23:59:00", "2015-07-01T00:30:00+02:00", "3 March 2010"], ["07", "08", "07"]),
        (pd.to_datetime(["2015-06-30 18:00", None]), ["07", "ambiguous"]),
    ],
)
def test_a_period_excludes_other_dates(dates, expected):
    queries = pd.DataFrame({"name": PLASTICS, "date": dates})
    assert get_outcomes(matcher.link(queries, REGISTER, ref_id="id", valid="date=from:to")) == expected


def test_periods_give_the_result_of_filtering_the_reference():
    generator = random.Random(0)
    starts = [generator.randint(2000, 2020) for _ in range(12)]
    register = pd.DataFrame({"from": starts, "to": [start + generator.randint(0, 3) for start in starts]}).assign(
        id=[str(generator.randrange(8)) for _ in starts],
        name=[generator.choice([PLASTICS, PLASTICS.upper(), DINING]) for _ in starts],
    )
    queries = pd.DataFrame(itertools.product([PLASTICS, DINING], range(2000, 2024, 3)), columns=["name", "year"])
    result = matcher.link(queries, register, ref_id="id", valid="year=from:to")
    for year, rows in result.groupby("year"):
        valid_rows = register[(register["from"] <= year) & (year <= register["to"])]
        assert get_outcomes(rows) == get_outcomes(matcher.link(rows[["name"]], valid_rows, "name", ref_id="id"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prefer": "status"}, "COLUMN=VALUE"),
        ({"prefer": "state=active"}, "no column 'state'"),
        ({"valid": "date=from"}, "DATE=FROM:TO"),
        ({"valid": "day=from:to"}, "no column 'day' for `valid` in the queries"),
        ({"valid": "date=from:status"}, "got 'Dissolved'; 'Active'"),
        ({"valid": "date=from:to"}, "got 'soon'"),
    ],
)
def test_an_invalid_rule_names_its_cause(options, cause):
    with pytest.raises(MatcherError, match=cause):
        matcher.link(build_frame("name,date", f"{PLASTICS},soon"), REGISTER, **options)


@pytest.mark.parametrize("is_current", [True, False])
def test_a_saved_index_keeps_aliases_preferences_and_periods(tmp_path, monkeypatch, is_current):
    aliases = build_frame("id,name", f"07,{KITCHENS}", f"08,{KITCHENS}")
    reference = Reference(REGISTER, id="id", aliases=aliases, prefer="status=active", valid="date=from:to")
    queries = build_frame("name,date", f"{KITCHENS},2010-01-01", f"{KITCHENS},", f"{DINING},")
    reference.save(tmp_path)
    monkeypatch.setattr(index_directory, "_is_current", lambda manifest: is_current)
    loaded = Reference.load(tmp_path)
    assert get_outcomes(reference.link(queries)) == ["07", "08", "09"] and len(loaded.frame) == len(REGISTER)
    assert_frame_equal(loaded.link(queries), reference.link(queries))
    assert get_outcomes(matcher.link(queries, tmp_path, prefer="id:min")) == ["07", "07", "09"]
    assert get_outcomes(matcher.link(queries, tmp_path, aliases=aliases.assign(id="09"))) == ["09"] * 3


# A large reference.


@pytest.fixture(scope="module")
def large_register():
    """Institutions with two names and an acronym that others share, and people with frequent given names."""
    generator = random.Random(0)
    syllables = ["al", "ba", "ka", "ri", "mo", "na", "su", "te", "vi", "do", "ha", "me", "lo", "ra", "zu", "fi"]
    words = sorted({"".join(generator.choices(syllables, k=4)).title() for _ in range(3000)})
    generator.shuffle(words)
    rows = []
    for index, word in enumerate(words[:1200]):
        name = " ".join([word, generator.choice(["Marine", "Medical"]), generator.choice(["Institute", "Foundation"])])
        rows += [(f"I{index}", alias) for alias in (name, f"{word} College", "".join(filter(str.isupper, name)))]
    for index, word in enumerate(words[1200:2400]):
        rows.append((f"P{index}", f"{word.upper()}, {generator.choice(['Ali', 'Maria', 'John'])}"))
    return pd.DataFrame(rows, columns=["id", "name"])


def test_an_agreeing_alias_never_lowers_a_match(large_register):
    names = large_register.groupby("id").name.agg(list)
    names = names[names.str.len() == 3][:300]
    queries = pd.DataFrame(
        {"id": names.index, "name": names.str[0].to_numpy(), "aka": names.str[1:].str.join("; ").to_numpy()}
    )
    queries.loc[::2, "name"] = queries.name[::2].str.replace(r".(.)$", r"\1", regex=True)
    without, with_aliases = (
        matcher.link(queries, large_register, ref_id="id", compare=compare) for compare in ((), "aka:name")
    )
    is_match = without.ref_id == queries.id
    assert is_match.mean() > 0.9 and (with_aliases.ref_id == queries.id)[is_match].all()
    assert (with_aliases.match_score >= without.match_score - 0.001)[is_match].all()

    acronyms = queries.assign(name=names.str[2].to_numpy(), aka=names.str[1].to_numpy())
    result = matcher.link(acronyms, large_register, ref_id="id", compare="aka:name")
    is_match = result.match_status == "match"
    assert (result.ref_id == queries.id)[is_match].all() and is_match.mean() > 0.9


def test_unrelated_rows_never_remove_an_exact_match(large_register):
    people = large_register[large_register.id.str.startswith("P")][:200]
    funds = [
        (f"F{index}", f"Quorvane {name.split()[0]} Fund") for index, name in enumerate(large_register.name[:900:3])
    ]
    register = pd.concat([large_register, pd.DataFrame([*funds, ("Q", "Quorvane, Inc.")], columns=["id", "name"])])
    queries = [*people.name.str.title().str.replace(r"(.*), (.*)", r"\2 \1", regex=True), "Quorvane"]
    for rows in (register, register.assign(name=register.name.str.replace(",", ""))):
        assert get_outcomes(matcher.link(queries, rows, ref_id="id")) == [*people.id, "Q"]


def test_short_forms_match_and_an_acronym_reaches_review(large_register):
    towns = large_register.name[:600:3].str.split().str[0].tolist()
    councils = pd.DataFrame(
        {"id": [*towns, "U"], "name": [f"{town} Borough Council" for town in [*towns, "Upper Yarrow"]]}
    )
    reference = Reference(councils, id="id")
    for template in ("{} Borough", "Borough of {}", "{} Council"):
        outcomes = get_outcomes(reference.link([template.format(town) for town in towns]))
        assert np.mean(np.array(outcomes) == towns) > 0.95 and set(outcomes) <= {*towns, "none", "ambiguous"}
    links = reference.score(["UYBC"])
    assert "U" in [*get_outcomes(links.link()), *links.review().right_id]


# Rejected candidates.


def test_rejecting_every_listed_candidate_matches_no_unseen_one():
    reference = Reference(pd.DataFrame({"id": [*"12345"], "name": PLASTICS}), id="id")
    rejections = build_frame("decision,left_name,right_id", *(f"no,{PLASTICS},{number}" for number in "1234"))
    links = reference.score([PLASTICS], decisions=rejections)
    assert get_outcomes(links.link()) == ["ambiguous"] and links.review().right_id.tolist() == ["5"]
    assert get_outcomes(reference.link([PLASTICS], decisions=[rejections, links.review().assign(decision="yes")])) == [
        "5"
    ]
    assert get_outcomes(reference.link([PLASTICS], decisions=rejections[:1].assign(right_id=""))) == ["none"]
