"""Review and decisions about memberships of corporate groups."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_sample

import matcher

VENDORS = read_sample("vendors.csv")
NAMES = ["Zentrava LLP", "Zentrava Consulting", "Zentrava Logistics Ltd", "Orlino Inc", "Kelvaro Foods"]


def build_decisions(*lines):
    rows = [(answer, NAMES[left], "" if right is None else NAMES[right]) for answer, left, right in lines]
    return pd.DataFrame(rows, columns=["decision", "left_name", "right_name"]).assign(relation="group")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([], [0, 0, 0, 1, 2]),
        ([("yes", 3, 1)], [0, 0, 0, 0, 1]),
        ([("yes", 4, 3), ("yes", 3, 0)], [0, 0, 0, 0, 0]),
        ([("yes", 4, 3), ("yes", 3, 4)], [0, 0, 0, 1, 1]),
        ([("yes", 2, 3)], [0, 0, 1, 1, 2]),
        ([("no", 2, 0)], [0, 0, 1, 2, 3]),
        ([("no", 0, None)], [0, 1, 1, 2, 3]),
        ([("no", 2, 3)], [0, 0, 0, 1, 2]),
        ([("no", 2, None), ("yes", 3, 2)], [0, 0, 1, 1, 2]),
        ([("yes", 3, 1), ("no", 3, 0)], [0, 0, 0, 1, 2]),
        ([("yes", 3, 1), ("withdrawn", 3, 1)], [0, 0, 0, 1, 2]),
    ],
)
def test_a_decision_moves_one_company_and_merges_none(lines, expected):
    result = matcher.dedupe(NAMES, groups=True, decisions=build_decisions(*lines))
    assert pd.factorize(result.group_id)[0].tolist() == expected
    assert result.cluster_id.equals(matcher.dedupe(NAMES).cluster_id)


def test_a_decision_overrides_the_parent_table_with_certainty():
    parents = pd.DataFrame({"name": NAMES[3:], "parent": "Brantova AG"})
    result = matcher.dedupe(NAMES, parents=parents, decisions=build_decisions(("no", 4, None), ("yes", 2, 3)))
    assert result.group_name.tolist()[2:] == ["Brantova AG", "Brantova AG", "Kelvaro Foods"]
    assert result.group_score[2] == 1


def test_a_parent_line_that_matches_no_company_is_reported():
    lines = [("Orlino", "Brantova Ltd"), ("Brantova Ltd", "Dursley plc"), ("Quernay Tiles", "Dursley plc")]
    [warning] = matcher.Matches(NAMES, parents=pd.DataFrame(lines, columns=["name", "parent"])).warnings
    assert warning.endswith("match no company: line 4 ('Quernay Tiles').")


def test_uncertain_memberships_are_reviewed_by_amount_and_not_again():
    frame = VENDORS.assign(spend=np.random.default_rng(0).integers(1, 10_000, len(VENDORS)))
    matches = matcher.Matches(frame, id="vendor_id", amount="spend", groups=True)
    result, review = matches.dedupe().set_index("vendor_id"), matches.review()
    assert matches.count_doubtful() == len(review) and set(review.relation) == {"company", "group"}
    questions = review[review.relation == "group"]
    totals = result.groupby("cluster_id").spend.transform("sum")[questions.left_id]
    assert len(questions) > 3 and totals.is_monotonic_decreasing
    is_member = result.group_id[questions.left_id].to_numpy() == result.group_id[questions.right_id].to_numpy()
    assert is_member.tolist() == (questions.merged == "yes").tolist()
    assert len(matches.review(limit=4)) == 4

    answered = questions.drop_duplicates("right_id").query("left_id not in right_id")
    answered = answered.assign(decision=np.where(answered.merged == "yes", "no", "yes"))
    after = matches.with_decisions(answered)
    groups = after.dedupe().set_index("vendor_id").group_id
    is_member = groups[answered.left_id].to_numpy() == groups[answered.right_id].to_numpy()
    assert is_member.tolist() == (answered.decision == "yes").tolist()
    assert after.review().query("relation == 'group'").merge(answered[["left_id", "right_id"]]).empty


def test_a_decision_gives_or_denies_a_query_its_group():
    decisions = build_decisions(("no", 2, 0), ("yes", 3, 1))
    assert matcher.link(NAMES[2:], NAMES[:2], groups=True).match_status.tolist() == ["group", "none", "none"]
    result = matcher.link(NAMES[2:], NAMES[:2], groups=True, decisions=decisions)
    assert result.match_status.tolist() == ["none", "group", "none"] and result.group_score[1] == 1


def test_link_reviews_the_uncertain_groups_of_unmatched_queries():
    names = VENDORS.name.drop_duplicates()
    queries = [f"{name.split()[0]} Europe" for name in names[1::4] if name]
    links = matcher.Reference(names[::3].tolist()).score(queries, groups=True)
    questions = links.review().query("relation == 'group'")
    statuses = links.link().drop_duplicates("name").set_index("name").match_status[questions.left_name]
    assert len(questions) > 3 and statuses.tolist() == np.where(questions.merged == "yes", "group", "none").tolist()
