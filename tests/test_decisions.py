"""Review and decisions in dedupe."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import compute_labels, get_cluster_labels, read_sample
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError
from matcher.io.tables.spreadsheet import can_be_reformatted_as
from matcher.resolution.review.cluster_pairs import order_review_pairs

VENDORS = read_sample("vendors.csv")
FORGE = ["Quillon Forge Inc", "Quillon Forge", "QUILLON FORGE, INC."]
DAIRY = ["Bramble Dairy Ltd", "Bramble Dairy", "Bramble Dairy Limited"]


def build_frame(names, ids=None, **columns):
    return pd.DataFrame({"id": ids or [f"V{row}" for row in range(len(names))], "name": names, **columns})


def build_decisions(*rows, by="name"):
    return pd.DataFrame(rows, columns=["decision", f"left_{by}", f"right_{by}"])


def build_decisions_with_ids(*rows):
    return pd.DataFrame(rows, columns=["decision", "left_id", "left_name", "right_id", "right_name"])


def test_must_link_joins_whole_clusters():
    assert compute_labels(FORGE + DAIRY) == [0, 0, 0, 1, 1, 1]
    assert compute_labels(FORGE + DAIRY, decisions=build_decisions(("yes", FORGE[1], DAIRY[1]))) == [0] * 6


def test_must_link_overrides_conflict():
    names = ["Quillon Fund II", "Quillon Fund III"]
    result = matcher.dedupe(names, decisions=build_decisions(("yes", *names)))
    assert result.cluster_size.tolist() == [2, 2] and result.match_score.tolist() == [1, 1]


def test_cannot_link_applies_across_the_cluster():
    labels = compute_labels(FORGE, decisions=build_decisions(("no", FORGE[0], FORGE[1])))
    assert labels == [0, 1, 0]


def test_cannot_link_separates_equal_rows_and_case_variants():
    frame = build_frame([FORGE[0]] * 3)
    labels = compute_labels(frame, id="id", decisions=build_decisions(("no", "V0", "V1"), by="id"))
    assert labels[0] != labels[1] and len(set(labels)) == 2
    assert compute_labels(
        ["Quillon", "QUILLON", "Quillon"], decisions=build_decisions(("no", "Quillon", "QUILLON"))
    ) == [0, 1, 0]


def test_cannot_link_separates_two_large_must_link_components():
    names = ["Quillon Forge Inc"] * 150 + ["Quillon Forge"] * 150
    frame = build_frame(names, note=[f"{'abcdefghijklmnopqrst'[row % 20]}x{row}" for row in range(300)])
    ids = list(frame.id)
    chains = build_decisions(
        *(("yes", *pair) for part in (ids[:150], ids[150:]) for pair in itertools.pairwise(part)), by="id"
    )
    assert compute_labels(frame, id="id", decisions=chains) == [0] * 300
    assert (
        compute_labels(frame, id="id", decisions=[chains, build_decisions(("no", "V0", "V299"), by="id")])
        == [0] * 150 + [1] * 150
    )


def test_forced_singleton_leaves_and_other_rows_keep_their_id():
    frame = build_frame([FORGE[0]] * 4)
    first = matcher.dedupe(frame, id="id")
    for decisions in (build_decisions(("no", "V2", ""), by="id"), first.assign(decision=["", "ok", "no", ""])):
        result = matcher.dedupe(frame, id="id", decisions=decisions)
        assert (result.cluster_id == first.cluster_id).tolist() == [True, True, False, True]


def test_forced_singleton_can_be_must_linked():
    decisions = build_decisions(("no", FORGE[1], ""), ("yes", FORGE[1], DAIRY[0]))
    assert compute_labels(FORGE + DAIRY, decisions=decisions) == [0, 1, 0, 1, 1, 1]


def test_row_without_name_can_be_must_linked():
    frame = build_frame([*FORGE, "N/A", "N/A"])
    decisions = build_decisions(("yes", "V3", "V0"), ("no", "V3", "V1"), by="id")
    assert compute_labels(frame, id="id", decisions=decisions) == [0, 1, 0, 0, 2]


def test_alias_list_is_accepted_as_decisions(tmp_path):
    """Both are aliases of a name that the list does not have."""
    for header in ("alias,name\n", "Known as,Official\n", ""):
        (tmp_path / "aliases.csv").write_text(f"{header}quillon forge,Umbrella Group\nBramble Dairy,Umbrella Group\n")
        assert compute_labels([*FORGE, *DAIRY, "Zephyr Air"], decisions=tmp_path / "aliases.csv") == [0] * 6 + [1]


def test_decision_about_absent_row_is_reported_with_its_line():
    decisions = build_decisions(("no", *FORGE[:2]), ("yes", FORGE[0], "Gone Ltd"))
    summary = matcher.Matches(FORGE, decisions=decisions).summary()
    assert summary["decisions"] == {"yes": 0, "no": 1, "absent": 1} and "line 3" in summary["notes"][0]


def test_column_names_and_no_break_spaces_are_normalized():
    decisions = build_decisions_with_ids(("no", "V0", FORGE[0].replace(" ", "\xa0"), "V1", FORGE[1]))
    decisions.columns = decisions.columns.str.replace("_", " ").str.title()
    assert compute_labels(build_frame(FORGE[:2]), id="id", decisions=decisions) == [0, 1]


def test_alias_applies_within_each_partition():
    frame = build_frame([FORGE[0], DAIRY[0]] * 2 + [DAIRY[0]], country=["US", "USA", "DE", "DE", "FR"])
    assert compute_labels(frame, within="country", decisions=build_decisions(("yes", FORGE[0], DAIRY[0]))) == [
        0,
        0,
        1,
        1,
        2,
    ]


def test_pairs_table_is_not_parsed_as_must_links():
    with pytest.raises(MatcherError, match="no column 'decision'"):
        matcher.dedupe(FORGE, decisions=matcher.pairs(FORGE))


@pytest.mark.parametrize("answer", ["Yes", " y ", "TRUE", True, 1, 1.0, "Ja", "oui", "Sí", "✔️", "same", "OK.", "是"])
def test_spellings_of_yes(answer):
    assert compute_labels([FORGE[0], DAIRY[0]], decisions=build_decisions((answer, FORGE[0], DAIRY[0]))) == [0, 0]


@pytest.mark.parametrize("answer", ["No", "n", "FALSE", False, 0, "nein", "Não", "different", "✗", "нет"])
def test_spellings_of_no(answer):
    assert compute_labels(FORGE[:2], decisions=build_decisions((answer, *FORGE[:2]))) == [0, 1]


def test_unrecognized_answer_raises_and_undecided_answer_is_skipped():
    assert compute_labels(FORGE[:2], decisions=build_decisions(("?", *FORGE[:2]), (None, *FORGE[:2]))) == [0, 0]
    for answer in ("yse", "x"):
        with pytest.raises(MatcherError, match=f"'{answer}' on line 3"):
            matcher.dedupe(FORGE, decisions=build_decisions(("", *FORGE[:2]), (answer, *FORGE[:2])))
    assert compute_labels(FORGE[:2] + DAIRY[:2], decisions=build_decisions(("x", *FORGE[:2]), ("y", *DAIRY[:2]))) == [
        0,
        1,
        2,
        2,
    ]


def test_contradictions_are_reported_by_line(tmp_path):
    path = tmp_path / "decided.csv"
    path.write_text("Checked in May\n\ndecision,left_name,right_name\nyes,Aa,Bb\nyes,Dd,Ee\nyes,Bb,Cc\nno,Cc,Aa\n")
    with pytest.raises(MatcherError, match="line 7 of decided.csv .'Cc' and 'Aa'. says no .* line 4 of .* line 6 of"):
        matcher.dedupe(["Aa", "Bb", "Cc", "Dd", "Ee"], decisions=path)


def test_decisions_with_ids_require_id_column():
    with pytest.raises(MatcherError, match="`id`"):
        matcher.dedupe(FORGE, decisions=build_decisions_with_ids(("no", "V0", FORGE[0], "V1", FORGE[1])))


@pytest.mark.parametrize(
    ("ids", "names", "saved", "expected_labels", "warning"),
    [
        (["007", "7"], [FORGE[0], "Zephyr Air"], "7", [0, 1, 0], "stripped the zeros"),
        (["007", "7"], ["Zephyr Air", FORGE[0]], "7", [0, 1, 1], None),
        (["007", "7"], [FORGE[0], FORGE[0]], "7", [0, 0, 1], "NOT applied"),
        (["008", "7"], ["Yarrow Inn", "Zephyr Air"], "7", [0, 1, 2], "NOT applied"),
        (["123456789012345678", "9"], [FORGE[0], "Zephyr Air"], "1.23457E+17", [0, 1, 2], "damaged"),
        (["123456789012345678", "9"], [FORGE[0], "Zephyr Air"], "123456789012345000", [0, 1, 2], "damaged"),
        (["3-12", "9"], [FORGE[0], "Zephyr Air"], "12-Mar", [0, 1, 2], "damaged"),
        (["A1", "A2"], ["Yarrow Inn", "Zephyr Air"], "A1", [0, 1, 0], "name has changed"),
        (["007", "008"], ["Yarrow Inn", "Zephyr Air"], "007", [0, 1, 0], "name has changed"),
        (["A1", "A2"], ["Zephyr Air", FORGE[0]], "A1", [0, 1, 2], "another name"),
        (["A1", "A2"], ["Zephyr Air", FORGE[0]], "A3", [0, 1, 2], None),
    ],
)
def test_reformatted_id_is_reported_and_never_misapplied(ids, names, saved, expected_labels, warning, caplog):
    frame = build_frame([*names, DAIRY[0]], [*ids, "D"])
    assert (
        compute_labels(frame, id="id", decisions=build_decisions_with_ids(("yes", saved, FORGE[0], "D", DAIRY[0])))
        == expected_labels
    )
    messages = [record.message for record in caplog.records if record.name == "matcher.review"]
    assert [warning in message and "line 2" in message for message in messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("original", "saved", "expected"),
    [
        ("02146", "2146", True),
        ("+493023125305", "4,93023E+11", True),
        ("493033125305", "4.93023E+11", False),
        ("2024-12-05", "05/12/2024", True),
        ("12E3", "1.20E+04", True),
        ("V7", "7", False),
        ("70", "7", False),
    ],
)
def test_spreadsheet_reformatting(original, saved, expected):
    assert can_be_reformatted_as(original, saved) == expected


def test_values_identify_row_after_spreadsheet_round_trip():
    frame = build_frame(["=Quillon Forge", "=Quillon Forge", DAIRY[0]], postcode=["02146", "90210", "11111"])
    decisions = build_decisions(("yes", "'=Quillon Forge ", DAIRY[0])).assign(left_postcode=2146, right_postcode=11111)
    assert compute_labels(frame, compare="postcode", level="site", decisions=decisions) == [0, 1, 0]


@pytest.mark.parametrize("options", [{}, {"id": "vendor_id"}, {"compare": ["postcode", "phone"]}])
def test_decisions_are_applied_and_not_reviewed_again(options):
    review = matcher.Matches(VENDORS, **options).review(0.97)
    assert list(review)[:6] == ["decision", "match_score", "merged", "reason", "left_name", "right_name"]
    assert set(review.decision) == {""} and set(review.merged) == {"yes", "no"} and all(review.reason)
    # Each decision reverses the run's outcome, which is the hardest case.
    answered = review.head(12).assign(decision=lambda table: np.where(table.merged == "yes", "no", "yes"))
    after = matcher.Matches(VENDORS.sample(frac=1, random_state=1), decisions=answered, **options)
    result = after.dedupe(0.97)
    sides = [column for column in review if column.startswith(("left_", "right_"))]
    assert answered[sides].merge(after.review(0.97)[sides]).empty
    for _, line in answered.iterrows():
        ids = []
        for side in ("left", "right"):
            side_columns = {"name": "name", "vendor_id": "id", "postcode": "postcode", "phone": "phone"}
            masks = [
                result[column] == line[f"{side}_{suffix}"]
                for column, suffix in side_columns.items()
                if f"{side}_{suffix}" in line
            ]
            ids.append(set(result.cluster_id[np.all(masks, axis=0)]))
        assert ids[0] and ids[1] and (ids[0] == ids[1]) == (line.decision == "yes")


def test_review_has_no_redundant_pairs_and_ignores_row_order():
    matches = matcher.Matches(VENDORS, id="vendor_id")
    review = matches.review(0.97)
    cluster = matches.dedupe(0.97).set_index("vendor_id").cluster_id
    cluster_pairs = [frozenset((cluster[pair.left_id], cluster[pair.right_id])) for pair in review.itertuples()]
    assert [len(pair) == 1 for pair in cluster_pairs] == list(review.merged == "yes")
    external_pairs = [pair for pair in cluster_pairs if len(pair) == 2]
    assert len(set(external_pairs)) == len(external_pairs)
    assert matches.count_doubtful(0.97) == len(review) > 3
    assert_frame_equal(matches.review(0.97, limit=3), review.head(3))
    assert_frame_equal(matcher.Matches(VENDORS[::-1], id="vendor_id").review(0.97), review)


NAMES = [*FORGE, *DAIRY, *FORGE, "Quillon Forge LLC", "Zephyr Air", "", ""]
ROW_INDICES = st.integers(0, len(NAMES) - 1)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.booleans(), ROW_INDICES, ROW_INDICES), max_size=7),
    st.permutations(range(len(NAMES))),
    st.booleans(),
)
def test_consistent_decisions_are_satisfied_in_any_order(answers, order, with_previous):
    frame = build_frame(NAMES)
    must_link_labels = list(range(len(NAMES)))
    for is_match, left, right in answers:
        must_link_labels = [
            must_link_labels[left] if is_match and label == must_link_labels[right] else label
            for label in must_link_labels
        ]
    decisions = build_decisions(
        *(("yes" if is_match else "no", f"V{left}", f"V{right}") for is_match, left, right in answers), by="id"
    )
    options = {"id": "id", "previous": matcher.dedupe(frame[2:], id="id") if with_previous else None}
    if any(not is_match and must_link_labels[left] == must_link_labels[right] for is_match, left, right in answers):
        with pytest.raises(MatcherError, match="contradict"):
            matcher.dedupe(frame, decisions=decisions, **options)
        return
    result = matcher.dedupe(frame, decisions=decisions, **options)
    for is_match, left, right in answers:
        assert (result.cluster_id[left] == result.cluster_id[right]) == is_match
    assert result.groupby("cluster_id").id.transform("size").equals(result.cluster_size)
    assert_frame_equal(matcher.dedupe(frame.take(order), decisions=decisions[::-1], **options).sort_index(), result)
    rerun = matcher.dedupe(frame, id="id", decisions=decisions, previous=result)
    assert rerun.cluster_id.equals(result.cluster_id)


def test_decision_about_a_row_covers_its_equal_rows():
    frame = build_frame([FORGE[0], FORGE[0], FORGE[0].upper(), FORGE[1], FORGE[1]])
    matches = matcher.Matches(frame, id="id", decisions=build_decisions(("no", "V1", "V3"), by="id"))
    assert get_cluster_labels(matches.dedupe()) == [0, 0, 0, 1, 1]
    assert matches.review().empty and not matches.warnings


def test_equal_rows_separated_through_other_rows_are_reported_with_names():
    frame = build_frame([FORGE[0], FORGE[0], DAIRY[0], "Zephyr Air"])
    decisions = build_decisions_with_ids(
        ("yes", "V0", FORGE[0], "V2", DAIRY[0]),
        ("yes", "V1", FORGE[0], "V3", "Zephyr Air"),
        ("no", "V2", DAIRY[0], "V3", "Zephyr Air"),
    )
    matches = matcher.Matches(frame, id="id", decisions=decisions)
    assert get_cluster_labels(matches.dedupe()) == [0, 1, 0, 1]
    [warning] = matches.warnings
    assert "Equal rows" in warning and "line 4" in warning and DAIRY[0] in warning and "Zephyr Air" in warning


def test_many_cannot_links_among_equal_rows_hold():
    left, right = np.arange(6_000).reshape(2, -1)
    decisions = pd.DataFrame({"decision": "no", "left_id": left, "right_id": right})
    matches = matcher.Matches(pd.DataFrame({"id": range(6_000), "name": FORGE[0]}), id="id", decisions=decisions)
    ids = matches.dedupe().cluster_id.to_numpy()
    assert (ids[left] != ids[right]).all() and matches.review().empty


@pytest.mark.parametrize("placeholder", ["N/A", "?", "no", "-", "unknown", "None", "TBD", "ok", "#N/A"])
def test_placeholder_in_alias_list_merges_nothing(placeholder):
    aliases = pd.DataFrame({"alias": [FORGE[0], DAIRY[0]], "name": placeholder})
    matches = matcher.Matches([FORGE[0], DAIRY[0]], decisions=aliases)
    assert matches.dedupe().cluster_id.nunique() == 2 and "placeholder" in matches.warnings[0]


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("name,verdict\n", "keep"),
        ("vendor,city\n", "Leeds"),
        ("name,parent\n", "Umbrella Group"),
        ("supplier,customer\n", "Zephyr Air Ltd"),
        ("Lieferant,Sparte\n", "Logistik"),
        ("", "Leeds"),
        ("", "1200"),
    ],
)
def test_other_two_column_tables_are_rejected(tmp_path, header, value):
    (tmp_path / "table.csv").write_text(f"{header}{FORGE[0]},{value}\n{DAIRY[0]},{value}\n")
    with pytest.raises(MatcherError, match="'alias' and 'name'"):
        matcher.dedupe([FORGE[0], DAIRY[0]], decisions=tmp_path / "table.csv")


@pytest.mark.parametrize("header", ["from,to", "rawName,cleanName", "vendor,canonical_name", "name 1,name 2"])
def test_alias_headers(header):
    aliases = pd.DataFrame([[FORGE[0], "Yarrow"], [DAIRY[0], "Yarrow"]], columns=header.split(","))
    assert compute_labels([FORGE[0], DAIRY[0]], decisions=aliases) == [0, 0]


def test_alias_reaches_other_spellings():
    aliases = pd.DataFrame({"alias": ["The Quillon Forge"], "name": ["Bramble Dairy Limited"]})
    assert compute_labels([FORGE[0], DAIRY[0], "Zephyr Air"], decisions=aliases) == [0, 0, 1]
    assert compute_labels(["Quillon Forge GmbH", "Quillon Forge Pty Ltd", DAIRY[0]], decisions=aliases) == [0, 1, 2]
    linked = matcher.link(["The Quillon Forge", FORGE[2], "Zephyr Air"], [DAIRY[0]], decisions=aliases)
    assert linked.match_status.tolist() == ["match", "match", "none"]


def test_review_states_why_a_matching_pair_was_not_merged():
    review = matcher.Matches(["Tamarind Bancorp", "Tamarind Bancorp GmbH", "Tamarind Bancorp Pty Ltd"]).review()
    [reason] = review.reason[(review.merged == "no") & (review.match_score >= 0.5)]
    assert reason.startswith("not merged: their clusters have legal forms of different countries")


def test_review_order_prefers_new_rows_then_stakes_then_variety():
    def order_pairs(has_new_row=(0, 0, 0, 0), stakes=(0, 0, 0, 0)):
        return order_review_pairs(
            np.array([1.0, 0.99, 0.9, 0.8]),
            [np.array([7, 7, 8, 9])],
            lambda indices: [str(index) for index in indices],
            np.array(has_new_row, bool),
            np.array(stakes, float),
        ).tolist()

    assert order_pairs() == [0, 2, 3, 1]
    assert order_pairs(stakes=(1, 5, 0, 9)) == [3, 1, 0, 2]
    assert order_pairs(has_new_row=(0, 0, 1, 0), stakes=(1, 5, 0, 9)) == [2, 3, 1, 0]


def test_review_lists_the_largest_amounts_first():
    frame = VENDORS.assign(spend=np.random.default_rng(0).integers(1, 10_000, len(VENDORS)))
    matches = matcher.Matches(frame, id="vendor_id", amount="spend")
    totals = matches.dedupe(0.97).set_index("vendor_id").groupby("cluster_id").spend.transform("sum")
    review = matches.review(0.97).query("merged == 'no'")
    stakes = np.minimum(totals[review.left_id].to_numpy(), totals[review.right_id].to_numpy())
    assert len(stakes) > 10 and (np.diff(stakes) <= 0).all()
