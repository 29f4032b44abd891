"""Amounts and totals."""

import json
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import matcher
from matcher import MatcherError
from matcher.cli import run_command
from matcher.io.amounts import read_amounts
from matcher.io.sources import combine_inputs
from matcher.read import read_table

FORGE = "Quillon Forge Inc"


def parse_amounts(values, decimal=None, **columns):
    frame = pd.DataFrame({"name": FORGE, "paid": values, **columns})
    return read_amounts(combine_inputs(frame, "name"), "paid", decimal).decimals.to_pylist()


def find_total_rows(rows, **columns):
    frame = pd.DataFrame(rows, columns=["name", "paid"]).assign(**columns)
    return np.flatnonzero(read_amounts(combine_inputs(frame, "name"), "paid", None).is_total_row).tolist()


def build_frame(header, *lines):
    return pd.DataFrame([line.split("|") for line in lines], columns=header.split("|"))


def compute_totals(data, **options):
    totals = matcher.Matches(data, "name", amount="paid", **options).totals()
    return pa.table(totals)["total"].to_pylist()


def save_workbook(path, rows, formats=(), merged_ranges=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for row_number, number_format in enumerate(formats, 2):
        workbook.active.cell(row_number, 2).number_format = number_format
    for merged_range in merged_ranges:
        workbook.active.merge_cells(merged_range)
    workbook.save(path)
    return read_table(path)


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
        (["30.00 Cr", "4.00 dr.", "Cr 2.00", "Paid", "1.50 Credit"], "-30 4 -2 0 -1.5"),
        (["12345678901234.560000000000000000"], "12345678901234.56"),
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


def test_inputs_with_opposite_signs_are_refused_unless_one_has_credits():
    invoices = build_frame("name|paid", f"{FORGE}|100", "Harrow Mills|900")
    for lines in (["Velden Air|-5", "Oster Tools|-9"], [f"{FORGE}|-90", "Harrow Mills|-400"]):
        with pytest.raises(MatcherError, match="opposite signs in the source 'a' and the source 'b'.*'Debit/Credit'"):
            compute_totals({"a": invoices, "b": build_frame("name|paid", *lines)})
    assert compute_totals([invoices, build_frame("name|paid", f"{FORGE}|-30")]) == [900, 70]
    assert compute_totals([invoices, build_frame("name|paid|Debit/Credit", "Harrow Mills|-850|Credit")]) == [100, 50]
    negated = build_frame("name|paid", f"{FORGE}|-100")
    assert compute_totals([negated, build_frame("name|paid", f"{FORGE}|0")]) == [-100]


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


def test_up_to_ten_invalid_cells_are_named_across_inputs():
    inputs = {"a": build_frame("name|paid", "A|TBD", "B|1"), "b": build_frame("name|paid", *["C|5 kg"] * 11)}
    with pytest.raises(MatcherError, match="12 cells that are not amounts: 'TBD' on line 2 .*; and others") as error:
        compute_totals(inputs)
    assert str(error.value).count("'5 kg'") == 9


def test_typed_amounts_are_exact():
    assert compute_totals(pl.DataFrame({"name": [FORGE] * 2, "paid": [float("nan"), 19.5]})) == [Decimal("19.5")]
    amounts = [Decimal("12345678901234.56"), Decimal(0)]
    assert (
        compute_totals(pa.table({"name": [FORGE] * 2, "paid": pa.array(amounts, pa.decimal128(38, 18))})) == amounts[:1]
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Harrow|I1|100", "Harrow|I2|30", "Harrow|Subtotal|130", "Velden|I3|7", "Velden|Subtotal|7"], [2, 4]),
        (["Velden|I0|7", "Harrow|I1|100", "Harrow|I2|30", "Harrow|Summe Kreditor|130"], [3]),
        (["Harrow|Total|130", "Harrow|I1|100", "Harrow|I2|30", "Velden|I3|7"], [0]),
        (["Velden|I0|7", "Harrow|I1|100", "Harrow|I2|30", "Harrow||130"], [3]),
        *(
            (["Velden|I0|7", "Harrow|I1|100.50", "Harrow|I2|29.50", f"{label}||130.01"], [3])
            for label in ("Harrow Ergebnis", "Итог Harrow", "Harrow集計", "Total for HARROW", "Harrow - Yhteensä")
        ),
        (
            ["A|1|1", "A Total||1", "B|2|2", "B Total||2", "Total||3", "C|3|4", "C Total||4", "Total||4"],
            [1, 3, 4, 6, 7],
        ),
        (["Harrow|I1|50", "Harrow|I2|50", "Harrow|I3|100"], []),
        (["Harrow|Total care|50", "Harrow|Total care|50"], []),
        (["Harrow||50", "Harrow||50", "Harrow||100"], []),
        (["Harrow|I1|100", "Harrow|I2|30", "Harrow|Subtotal|90"], [2]),
        (["Harrow|I1|100", "Harrow|Zwischensumme|90", "Velden|I2|7", "Velden Total||9"], [1, 3]),
        (["A|1|1", "A|Total|1", "B|2|2", "B|Total|2", "C|3|3", "C|Total|9"], [1, 3, 5]),
        (["Harrow|Subtotal|100", "Harrow|Tax|8", "Harrow|Subtotal|50", "Velden|Subtotal|9", "Velden|Tax|1"], []),
        (["Harrow|Acconto|5", "Harrow|Totale|80"], []),
        (["Wine|I1|5", "Total Wine|I2|80"], []),
        (["Harrow|Partial|5", "Harrow|Total|5", "Velden|Total|8", "Oster|Total|9"], []),
        (["Harrow||100", "Velden||50", "Grand Total Fitness LLC||150"], []),
        (["Harrow|I1|100", "Velden|I2|50", "Total For Pets|I3|150"], []),
    ],
)
def test_subtotal_needs_a_sum_and_a_label_or_layout(lines, expected):
    frame = build_frame("name|invoice|paid", *lines)
    assert np.flatnonzero(read_amounts(combine_inputs(frame, "name"), "paid").is_total_row).tolist() == expected


def test_inserted_subtotals_never_change_a_total():
    generator = np.random.default_rng(5)
    rows, expected = [], []
    for name in (f"Vendor {number}" for number in range(200)):
        cents = generator.integers(1, 10**6, generator.integers(2, 6))
        rows += [(name, f"I{len(rows) + index}", value / 100) for index, value in enumerate(cents)]
        label = [(f"{name} Total", ""), (name, "Subtotal"), (f"Summe {name}", "")][generator.integers(3)]
        expected.append(len(rows))
        rows.append((*label, (cents.sum() + generator.integers(-1, 2)) / 100))
    frame = pd.DataFrame(rows, columns=["name", "invoice", "paid"])
    assert np.flatnonzero(read_amounts(combine_inputs(frame, "name"), "paid").is_total_row).tolist() == expected


@pytest.mark.parametrize("amount", [900, "$900.00"])
def test_merged_amount_is_counted_once(tmp_path, amount):
    rows = [["name", "paid", "vendor id", "item"], [FORGE, amount, 7, "bolts"], [None, None, None, "nuts"], ["Tools"]]
    source = save_workbook(tmp_path / "in.xlsx", rows, merged_ranges=["A2:A3", "B2:B3", "C2:C3", "A4:B4"])
    assert compute_totals(source.frame) == [900] and source.frame["vendor id"].tolist()[:2] == [7, 7]


@pytest.mark.parametrize("values", [["USD", "JPY"], ["usd", "jpy"], ["$", "€"], ["US Dollar", "Euro"], ["kr", "zł"]])
def test_currency_column_is_recognized_by_its_values(values):
    frame = pd.DataFrame({"name": FORGE, "paid": [100, 5000], "x": values})
    with pytest.raises(MatcherError, match="mixes currencies.*`by='x'`.*`currency='none'`"):
        compute_totals(frame)
    assert compute_totals(frame, currency="none") == compute_totals(frame.assign(y="EUR"), currency="y") == [5100]
    assert sorted(compute_totals(frame, by="x")) == [100, 5000]


def test_other_codes_are_not_currencies():
    frame = pd.DataFrame({"name": FORGE, "paid": [1, 2, 3, 4], "unit": ["CUP", "PEN", "BOX", "KG"]})
    assert compute_totals(frame.assign(buyer=["Bob", "Ron"] * 2, document="USD", ledger="EUR")) == [10]
    for column in (["1", "1", "1", "2"], ["", "", "", "JPY"]):
        with pytest.raises(MatcherError, match="mixes currencies"):
            compute_totals(frame.assign(x=column), currency="x")


def test_currencies_of_inputs_and_of_cell_formats(tmp_path):
    dollars = build_frame("name|paid", f"{FORGE}|$100.00")
    with pytest.raises(MatcherError, match="mixes currencies"):
        compute_totals([dollars, build_frame("name|paid|x", f"{FORGE}|500|JPY")])
    rows = [["name", "paid"], [FORGE, 100], [FORGE, 5]]
    for formats in (['"$"#,##0.00', "[$¥-411]#,##0"], [r'#,##0.00\ "€"', "_-£* #,##0_-"]):
        source = save_workbook(tmp_path / "in.xlsx", rows, formats)
        with pytest.raises(MatcherError, match="the format .* on line 2 of in.xlsx, and the format .* on line 3"):
            compute_totals(source)
        assert compute_totals(source, currency="none") == [105]
    euros = save_workbook(tmp_path / "in.xlsx", rows, ['0.00 "€"', "[$EUR] 0"])
    assert compute_totals(euros) == [105]
    with pytest.raises(MatcherError, match="mixes currencies"):
        compute_totals([euros, dollars])


@pytest.mark.parametrize(
    ("heading", "values", "amounts", "expected"),
    [
        ("Debit/credit", ["Debit", "Credit"], [100, 40], 60),
        ("SHKZG", ["S", "H"], [100, 40], 60),
        ("D/C", ["D", "C"], [100, -40], 60),
        ("Type", ["DR", "CR"], [-100, 40], -60),
        ("Type", ["Invoice", "Credit Note"], [100, 40], 60),
        ("Card type", ["Debit", "Credit"], [100, 40], 140),
        ("Grade", ["D", "C"], [100, 40], 140),
        ("Terms", ["Cash", "Credit"], [100, 40], 140),
    ],
)
def test_debit_and_credit_column_gives_the_sign(heading, values, amounts, expected):
    assert compute_totals(pd.DataFrame({"name": FORGE, "paid": amounts, heading: values})) == [expected]


def test_letters_that_may_be_a_sign_are_rejected():
    frame = pd.DataFrame({"name": FORGE, "paid": [100, 40], "flag": ["D", "C"]})
    with pytest.raises(MatcherError, match="may have its sign in the column 'flag'"):
        compute_totals(frame)
    assert [compute_totals(frame, rename={"flag": name}) for name in ("Debit/Credit", "Category")] == [[60], [140]]


def test_negative_spending_ranks_by_magnitude():
    frame = build_frame("name|paid", f"{FORGE}|-3", "Harrow Mills|-9400", "Velden Air|-80", "Talmora|20000")
    matches = matcher.Matches(frame, amount="paid", groups=True)
    assert matches.totals().total.tolist() == [-9400, -80, -3, 20000]
    assert matches.summary()["amounts"]["largest_groups"][0]["total"] == "-9400"


def test_totals_by_columns():
    lines = [f"{FORGE}|1|USD|Jan", f"{FORGE.upper()}|2|USD|Feb", "Velden Air|9|USD|Jan", f"{FORGE}|500|JPY|Jan"]
    frame = build_frame("name|paid|currency|month", *lines)
    parents = pd.DataFrame({"name": ["Velden Air"], "parent": [FORGE]})
    matches = matcher.Matches(frame, "name", amount="paid", by=["Month", "currency"], parents=parents)
    assert matches.totals()[["month", "currency", "total", "group_total"]].values.tolist() == [
        ["Jan", "JPY", 500, 500],
        ["Jan", "USD", 9, 10],
        ["Feb", "USD", 2, 2],
        ["Jan", "USD", 1, 10],
    ]
    yen, dollars = matches.summary()["amounts"]["currencies"]
    assert (yen["total"], dollars["total"], dollars["largest_groups"][0]["total"]) == ("500", "12", "12")
    assert [(company["rows"], company["total"]) for company in dollars["largest"]] == [(1, "9"), (2, "3")]
    with pytest.raises(MatcherError, match="mixes currencies"):
        compute_totals(frame, by="month")
    with pytest.raises(MatcherError, match="`by` applies to totals"):
        matcher.Matches(frame, "name", by="month")


def test_repeated_rows_need_a_choice():
    january = build_frame("name|invoice|date|paid", f"{FORGE}|1|2026-01-05|100", *[f"{FORGE}|02|2026-01-31|30.00"] * 2)
    february = pd.DataFrame({"name": FORGE, "invoice": [2, 2, 2, 3], "date": pd.Timestamp("2026-01-31"), "paid": 30.0})
    inputs = {"jan": january, "feb": february.assign(batch="B")}
    with pytest.raises(MatcherError, match="2 rows would be counted twice: .* line 2 .*'feb' repeats line 3 .*'jan'"):
        compute_totals(inputs)
    assert [compute_totals(inputs, repeated_rows=choice) for choice in ("drop", "keep")] == [[220], [280]]
    assert compute_totals([january[["name", "paid"]], february]) == [280]


@pytest.mark.parametrize("date", ["2/3/2026", "03.02.2026", "03-Feb-26"])
def test_repeated_row_is_found_after_a_spreadsheet_reformats_its_date(date):
    inputs = [build_frame("name|date|paid", f"{FORGE}|{value}|10") for value in ("2026-02-03", date, "2026-02-04")]
    assert compute_totals(inputs, repeated_rows="drop") == [20]


def test_each_input_has_its_own_sign_column():
    inputs = [
        build_frame("name|paid|D/C", f"{FORGE}|100|D", f"{FORGE}|40|C"),
        build_frame("name|paid|Soll/Haben", f"{FORGE}|10|S", f"{FORGE}|3|H"),
    ]
    assert compute_totals(inputs) == [67]


def test_appending_a_month_again():
    months = {month: build_frame("name|invoice|paid", f"{FORGE}|{month}|10") for month in ("jan", "feb")}
    options = {"previous": matcher.dedupe(months, amount="paid"), "append": True}
    with pytest.raises(MatcherError, match="`repeated_rows='drop'`"):
        compute_totals({"feb": months["feb"]}, **options)
    assert len(matcher.dedupe({"feb": months["feb"]}, amount="paid", repeated_rows="drop", **options)) == 2
    assert compute_totals({"feb": months["feb"]}, id="invoice", **options) == [20]


@pytest.mark.parametrize(
    ("paths", "previous_path"),
    [
        (["de.csv", "us.xlsx"], "previous.csv"),
        (["us.xlsx", "de.csv"], "previous.csv"),
        (["us.xlsx"], "previous.csv"),
        (["de.csv", "us.xlsx"], "previous.xlsx"),
        (["de.csv", "us.xlsx"], "previous.parquet"),
    ],
)
def test_three_decimals_survive_an_append(tmp_path, monkeypatch, paths, previous_path):
    monkeypatch.chdir(tmp_path)
    save_workbook("us.xlsx", [["name", "paid"], [FORGE, 1.125]])
    Path("de.csv").write_text("name;paid\nHarrow Mills;5,50\n")
    Path("new.csv").write_text("name,paid\nVelden Air,7\n")
    options = ["--amount", "paid", "--decimal", ",", "--totals", "totals.parquet", "-q"]
    assert run_command(["dedupe", *paths, *options, "-o", previous_path]) == 0
    assert run_command(["dedupe", "new.csv", *options, "--previous", previous_path, "--append", "-o", "out.csv"]) == 0
    assert str(pd.read_parquet("totals.parquet").total.iloc[-1]) == "1.125"


def test_stacked_numbers_stay_numbers():
    frames = [pd.DataFrame({"name": [FORGE], "paid": [value]}) for value in (100, 1.5, "2,50")]
    assert matcher.dedupe(frames[:2]).paid.dtype.kind == "f"
    assert matcher.dedupe(frames).paid.tolist() == [100, 1.5, "2,50"]
