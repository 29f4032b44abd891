"""Amounts and totals."""

import json
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import matcher
from matcher import MatcherError
from matcher.cli import run_command
from matcher.io.amounts import read_amounts
from matcher.io.sources import combine_inputs

FORGE = "Quillon Forge Inc"


def parse_amounts(values, decimal=None, **columns):
    frame = pd.DataFrame({"name": FORGE, "paid": values, **columns})
    return read_amounts(combine_inputs(frame, "name"), "paid", decimal).decimals.to_pylist()


def find_total_rows(rows, **columns):
    frame = pd.DataFrame(rows, columns=["name", "paid"]).assign(**columns)
    return np.flatnonzero(read_amounts(combine_inputs(frame, "name"), "paid", None).is_total_row).tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            ["$1,234.50", "($20.00)", "$(3.10)", "-$4", "$-5", "6.5-", " $ -   ", "", "USD 7"],
            "1234.5 -20 -3.1 -4 -5 -6.5 0 0 7",
        ),
        (["1.234,50 €", "12,5-", "€ 1.000", "12,-", "−3,00 EUR", "(1,00 €)"], "1234.5 -12.5 1000 12 -3 -1"),
        (["1\u202f234,50 kr", "900 kr.", "1 200 SEK", "50:-"], "1234.5 900 1200 50"),
        (["CHF 1'234.50", "Fr. 12.–", "1’000"], "1234.5 12 1000"),
        (["₹12,34,567.89", "Rs. 100", "Rs.5"], "1234567.89 100 5"),
        (["R$ 900,00", "R$ 1.200,00"], "900 1200"),
        (["１，２００円", "△300円"], "1200 -300"),
        (["10.00 CR", "4.00DR", "+.5", "7.", "0012", "NULL"], "-10 4 0.5 7 12 0"),
        (["$1,200", "$5"], "1200 5"),
        (["1.200 zł", "5 zł"], "1200 5"),
        (["0,125", "1,250"], "0.125 1.25"),
        (["1,200", "1,000,000"], "1200 1000000"),
        (["1,015", *["7"] * 20], "1015" + " 7" * 20),
        (["0.30000000000000004", "1e-05", "1.5E+03"], "0.3 0.00001 1500"),
        (["12345678901234567.89", "0.01"], "12345678901234567.89 0.01"),
        ([0.1 + 0.2, 1.125, np.nan, 1e15], "0.3 1.125 0 1e15"),
        ([1.125, "2,50", Decimal("3.001"), None, 4], "1.125 2.5 3.001 0 4"),
        (pd.array([2**59 + 1, None]), f"{2**59 + 1} 0"),
    ],
)
def test_amount_formats(values, expected):
    assert parse_amounts(values) == list(map(Decimal, expected.split()))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        *(
            (["5", value], "line 3 of the table, which is not an amount")
            for value in (
                "TBD",
                "N/A",
                "12%",
                "1.2M",
                "5 kg",
                "1,2,3",
                "12 34",
                "(5",
                "-5-",
                "2024-01-02",
                "inf",
                "9" * 30,
            )
        ),
        ([1.0, np.inf], "line 3 .* not an amount"),
        (["1,200", "5"], "'1,200' on line 2 .* two ways.*`decimal"),
        (["1.200", *["5"] * 30], "two ways"),
        (["$1.299"], "two ways"),
        (["KWD 1.200"], "two ways"),
        (["1.50", "7", "2,50"], "mixes decimal marks: '1.50' on line 2 .* '2,50' on line 4"),
        (["$5", "6", "€7"], "mixes currencies: '\\$5' on line 2 .* '€7' on line 4"),
        (["$5", "C$7"], "mixes currencies"),
        (["5 SEK", "6 kr", "7 NOK"], "mixes currencies"),
    ],
)
def test_invalid_amounts_are_rejected_with_their_line(values, cause):
    with pytest.raises(MatcherError, match=cause):
        parse_amounts(values)


def test_decimal_settles_only_ambiguous_values():
    assert parse_amounts(["1,200"], ",") == [Decimal("1.2")] and parse_amounts(["1,200"], ".") == [1200]
    assert parse_amounts(["1,200.5"], ",") == [Decimal("1200.5")]
    with pytest.raises(MatcherError, match="`decimal` must be"):
        matcher.Matches([FORGE], decimal="point")


def test_currency_column_must_have_one_currency():
    assert parse_amounts(["$1", "$2"], currency="CAD") == [1, 2]
    with pytest.raises(MatcherError, match="mixes currencies: 'USD' on line 2 .* 'EUR' on line 3"):
        parse_amounts(["1", "2"], Currency=["USD", "EUR"])
    frame = pd.DataFrame({"name": FORGE, "amount_usd": [1, 2], "currency": ["GBP", "EUR"]})
    assert matcher.Matches(frame, amount="amount_usd").totals().total.tolist() == [3]


@pytest.mark.parametrize(("group_mark", "decimal_mark"), [(",", "."), (".", ","), (" ", ","), ("", ".")])
def test_totals_equal_integer_sums(group_mark, decimal_mark):
    generator = np.random.default_rng(3)
    cents = generator.integers(-(10**15), 10**15, 400) // 10 ** generator.integers(0, 15, 400)
    names = generator.choice([FORGE, "Harrow Mills", "Velden Air"], 400)
    digits = [
        f"{abs(value) // 100:_}".replace("_", group_mark) + f"{decimal_mark}{abs(value) % 100:02}" for value in cents
    ]
    values = [f"({text})" if value < 0 else text for value, text in zip(cents, digits, strict=True)]
    totals = matcher.Matches(pd.DataFrame({"name": names, "paid": values}), amount="paid").totals()
    expected = pd.Series(cents).groupby(names).agg(["size", "sum"]).sort_values("sum", ascending=False)
    assert list(totals) == ["cluster_id", "canonical_name", "rows", "total"]
    assert totals.canonical_name.tolist() == list(expected.index) and totals.rows.tolist() == list(expected["size"])
    assert [total * 100 for total in totals.total] == expected["sum"].tolist()


def test_total_rows_are_found_by_label_or_by_sum():
    details = [("Harrow Mills", 10), ("Velden Air", 5)]
    for label in ("Total", "TOTAL:", "Total 2024", "** Sum", "Grand Total", "Gesamtsumme", "合計"):
        assert find_total_rows([*details, (label, 15)]) == [2]
    assert find_total_rows([("Total", 15), *details]) == [0]
    assert find_total_rows([*details, ("Total", 99)]) == [2]
    assert find_total_rows([*details, ("", 15)], invoice=["1", "2", "Total"]) == [2]
    subtotals = [("Harrow", 1), ("Harrow", 2), ("Harrow Total", 3), ("Velden", 7), ("Total Velden", 7), ("Total", 10)]
    assert find_total_rows(subtotals) == [2, 4, 5]


def test_company_named_total_is_not_a_total_row():
    assert find_total_rows([("Harrow", 4), ("Total Wine", 4), ("Total", 3), ("Total S.A.", 9), ("Sum Foods", 1)]) == []
    assert find_total_rows([("Harrow", 4), ("Velden", 1), ("Total", 30)], city=["Leeds", "York", "Paris"]) == []


def test_sources_have_their_own_decimal_marks_and_one_currency():
    left = pd.DataFrame({"name": [FORGE], "paid": ["1,000.50 EUR"]})
    right = pd.DataFrame({"name": [FORGE], "Paid": ["2.000,25 €"]})
    matches = matcher.Matches({"left": left, "right": right}, amount="paid")
    assert pickle.loads(pickle.dumps(matches)).totals().total.tolist() == [Decimal("3000.75")]
    appended = matcher.Matches({"new": left.assign(paid=0.125)}, amount="paid", previous=matches.dedupe(), append=True)
    assert appended.totals().total.tolist() == [Decimal("3000.875")]
    with pytest.raises(MatcherError, match="mixes currencies"):
        matcher.Matches([left, right.assign(Paid="£1")], amount="paid")
    with pytest.raises(MatcherError, match="no column 'paid' for `amount` in the source '1'"):
        matcher.Matches([left, right[["name"]]], amount="paid")


def test_group_totals_sum_their_clusters():
    frame = pd.DataFrame({"name": [FORGE, "Harrow Mills", "Velden Air"], "paid": [5, 7, 4]})
    matches = matcher.Matches(frame, amount="paid", parents=pd.DataFrame({"name": ["Velden Air"], "parent": [FORGE]}))
    assert matches.totals()[["total", "group_total"]].values.tolist() == [[7, 7], [5, 9], [4, 9]]
    assert [(group["clusters"], group["total"]) for group in matches.summary()["amounts"]["largest_groups"]] == [
        (2, "9"),
        (1, "7"),
    ]


def test_empty_input_and_missing_amount():
    matches = matcher.Matches(pd.DataFrame({"name": [], "paid": []}), "name", amount="paid", groups=True)
    assert matches.totals().empty and matches.summary()["amounts"]["total"] == "0"
    with pytest.raises(MatcherError, match="`amount`"):
        matcher.Matches([FORGE]).totals()


def test_command_reconciles_with_the_input(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(
        f'name,paid\n{FORGE},0.10\n"",7.00\nHarrow Mills,1500\n{FORGE.upper()},0.20\nTotal,1507.30\n'
    )
    outputs = ["-o", "out.csv", "--totals", "totals.csv", "--summary", "run.json", "--report", "report.html"]
    assert run_command(["dedupe", "in.csv", "--amount", "paid", *outputs]) == 0
    assert pd.read_csv("totals.csv", dtype=str).total.tolist() == ["1500.00", "0.30"]
    amounts = json.loads(Path("run.json").read_text())["amounts"]
    assert (amounts["total"], amounts["unnamed"], amounts["totals_rows"]) == ("1500.30", "7.00", "1507.30")
    messages = capsys.readouterr().err
    assert "1,500.00  Harrow Mills" in messages and "7.00 in 1 row with no name; 1,507.30 in 1 total row" in messages
    assert run_command(["dedupe", "in.csv", "--totals", "totals.csv"]) == 2
    assert run_command(["dedupe", "in.csv", "--amount", "paid", "--totals", "in.csv"]) == 1


def test_review_does_not_ask_about_a_total_row():
    frame = pd.DataFrame({"name": ["Total Lawn Care Inc", "Wexmoor Ltd", "Total"], "amount": ["10", "5", "15"]})
    assert len(matcher.Matches(frame, "name").review(0.3)) == 1
    assert matcher.Matches(frame, "name", amount="amount").review(0.3).empty
