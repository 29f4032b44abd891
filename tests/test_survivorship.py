"""Selection of the surviving row for the golden list."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError

FORGE = "Quillon Forge Inc"


def find_survivor_id(keep=None, **columns):
    row_count = len(next(iter(columns.values())))
    frame = pd.DataFrame({"id": list("abcd"[:row_count]), "name": FORGE} | columns)
    matches = matcher.Matches(frame, "name", id="id", keep=keep)
    golden = matches.golden()
    assert_frame_equal(golden[list(frame)], frame.loc[golden.index])
    assert golden.member_ids.tolist() == ["|".join(frame.id)]
    assert set(matches.dedupe().survivor_id) == set(golden.id)
    return golden.id.item()


def test_most_complete_row_survives():
    assert find_survivor_id(bank=["1", "N/A", "3"], town=["", "Leeds", "York"], phone=[None, " ", None]) == "c"


@pytest.mark.parametrize("keep", [None, "spend:max"])
def test_retired_row_survives_only_if_all_rows_are_retired(keep):
    assert find_survivor_id(keep, name=[f"{FORGE} - DO NOT USE", FORGE], spend=[9, None]) == "b"
    assert find_survivor_id(keep, note=["** Do not use ** see b", "", "Blocked"], spend=[9, None, 5]) == "b"
    assert find_survivor_id(keep, note=["Closed Road 5", ""], spend=[9, None]) == "a"
    assert find_survivor_id(keep, name=[f"{FORGE} - DO NOT USE"] * 2, spend=[9, None]) == "a"


@pytest.mark.parametrize(
    "ascending",
    [
        ["9", "10", "200"],
        [-5, 3.5, 20],
        ["(50.00)", "$999.50", "$1,200.00"],
        ["12,5-", "999,50 €", "1.200,00 €"],
        ["2023-12-31", "2024-01-02 09:30", "2024-11-01"],
        ["31/12/2023", "02/01/2024", "01/02/2024"],
        ["12/31/99", "1/2/24", "2/1/24"],
        ["05.06.2023", "02.01.2024", "01.02.2024"],
        ["9-Dec-2023", "2 Jan 2024", "March 1, 2024"],
        list(pd.to_datetime(["2023-12-31", "2024-01-02", "2024-11-01"])),
        ["A9", "B1", "C0"],
        ["alpha", "beta", "gamma"],
        ["V9", "V10", "V200"],
        ["Nov-22", "Sep-23", "Jan-25"],
        ["11/2022", "9/2023", "01/2025"],
        ["11.2022", "09.2023", "01.2025"],
        ["2022-11", "2023-09", "2025-01"],
        ["Q4 2022", "Q3 2023", "2025-Q1"],
        ["9. Oktober 2022", "5. März 2023", "1. Januar 2025"],
        ["9 de octubre de 2022", "5 de marzo de 2023", "1 de enero de 2025"],
        ["déc.-22", "août-23", "janv.-25"],
        ["2023年9月30日", "2023年10月2日", "2024年1月1日"],
        ["Mon, 1st Jan 2024", "1/13/2024 9:00 AM", "1/13/2024 1:00 PM"],
        ["2024-01-02T10:00:00+05:00", "2024-01-02T06:00:00Z", "9999-12-31"],
        ["R$ 90,00", "R$ 900,00", "R$ 1.200,00"],
        ["90 kr", "900 kr", "1 200 kr"],
        ["0", "9%", "10.5%"],
        ["1.2023", "2.5", "13.75"],
        ["9007199254740992", "9007199254740993", "9007199254740994"],
    ],
)
def test_keep_orders_numbers_and_dates_by_value(ascending):
    values = [ascending[1], ascending[2], None, ascending[0]]
    assert (find_survivor_id("when:max", when=values), find_survivor_id("When:MIN", when=values)) == ("b", "d")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["01/02/2024", "02/01/2024"], "two ways"),
        (["1.200", "5"], "two ways"),
        (["1", "2", "lots"], "'lots'"),
        (["$900", "€800"], "different units"),
        (["900K", "1.2M"], "different units"),
        (["900", "1k"], "'1k'"),
        (["week 9 of 2024", "week 10 of 2024"], "cannot be ordered"),
        (["2024-01-02", "soon"], "'soon'"),
        (["30/02/2024", "01/03/2024"], "'30/02/2024'"),
        (["12/23", "01/25"], "cannot be ordered"),
        (["INV-9", "INV-10"], "cannot be ordered"),
        (["23-Sep", "5-Oct"], "keep"),
        (["Sep 23", "Sep 5", "Jan 7"], "keep"),
        (["March", "April"], "cannot be ordered"),
        (["9 kg", "10 kg", "a", "b"], "cannot be ordered"),
    ],
)
def test_keep_rejects_ambiguous_or_inconsistent_values(values, cause):
    with pytest.raises(MatcherError, match=cause):
        find_survivor_id("when:max", when=values)


def test_decimal_settles_an_ambiguous_keep_column():
    frame = pd.DataFrame({"id": ["a", "b"], "name": FORGE, "spend": ["1.200", "5"]})
    assert [matcher.dedupe(frame, id="id", keep="spend:max", decimal=mark).survivor_id[0] for mark in ",."] == [
        "a",
        "b",
    ]


def test_fill_takes_the_best_member_that_has_a_value():
    frame = pd.DataFrame(
        {
            "name": [FORGE, FORGE, FORGE, f"{FORGE} - DO NOT USE", "Harrow Mills"],
            "spend": [9, 2, 5, 7, 1],
            "phone": ["N/A", "111", "222", "333", ""],
            "terms": pd.array([None, 30, None, 60, None]),
            "balance": ["0", "5", "5", "5", "5"],
            "town": ["", "Leeds", "Leeds", "Leeds", "York"],
        },
        index=[7, 7, 8, 9, 7],
    )
    original = frame.copy()
    golden = matcher.Matches(frame, "name", keep="spend:max", fill=["Phone", "terms", "balance"]).golden()
    assert golden.phone.tolist() == ["222", ""] and golden.terms.tolist() == [30, pd.NA]
    assert golden.balance.tolist() == ["0", "5"] and golden.town.tolist() == ["", "York"]
    assert_frame_equal(frame, original)


@pytest.mark.parametrize(
    "dates",
    [
        ["16.03.2023 г.", "02.11.2023\u202fг.", "1 января 2024\u202fг."],
        ["16.03.2023r.", "02.11.2023 r.", "01.01.2024 r."],
        ["Mar 16, 2023, 9:05\u202fAM", "Mar 16, 2023, 1:00\u202fPM", "Jan 1, 2024, 1:00\u202fAM"],
    ],
)
def test_keep_orders_dates_with_a_year_suffix_or_narrow_spaces(dates):
    frame = pd.DataFrame({"name": "Quillon Forge", "changed": dates})
    for direction, expected in (("min", dates[0]), ("max", dates[-1])):
        assert matcher.Matches(frame, "name", keep=f"changed:{direction}").golden().changed.tolist() == [expected]


@pytest.mark.parametrize(("name", "status"), [("Quillon Forge DO NOT USE", ""), ("Quillon Forge", "Blocked")])
def test_fill_takes_nothing_from_a_retired_row(name, status):
    frame = pd.DataFrame({"name": ["Quillon Forge", name], "iban": ["", "CLOSED"], "status": ["", status]})
    assert matcher.Matches(frame, "name", fill="iban").golden().iban.tolist() == [""]
