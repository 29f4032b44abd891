"""A correction changes only the clusters that it names, and a withdrawal reverses it."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import read_sample

import matcher

VENDORS = read_sample("vendors.csv")
SAMPLE_NAMES = sorted(VENDORS.name)[40:140]
LONG_NAMES = [name for name in SAMPLE_NAMES if len(name) > 22][::4]
MISSPELLINGS = [name[:index] + name[index + 1 :] for name in LONG_NAMES for index in range(3, 20, 3)]
FRAME = pd.DataFrame({"name": SAMPLE_NAMES + MISSPELLINGS}).assign(id=lambda frame: frame.index.map("V{}".format))
# At this threshold the clusters are large and loose, so that a correction could easily disturb them.
THRESHOLD = 0.03
COLUMNS = ["decision", "left_id", "right_id", "action"]


def run_dedupe(lines=(), **options):
    return matcher.dedupe(
        FRAME, id="id", threshold=THRESHOLD, decisions=pd.DataFrame(lines, columns=COLUMNS), **options
    )


def get_clusters(result):
    return set(result.groupby("cluster_id").id.agg(frozenset))


def draw_correction(random, clusters, lines):
    """Return the lines of a random correction that contradicts none of `lines`, and the clusters that it names."""
    ordered = sorted(map(sorted, clusters), key=lambda rows: (-len(rows), rows))[:6]
    first, second = (ordered[index] for index in random.choice(len(ordered), 2, replace=False))
    row, other = random.choice(first, 2, replace=False)
    kind = random.choice(["yes", "no", "remove", "eject"])
    removed = {left for _, left, right, _ in lines if not right}
    linked = {side for answer, *sides, _ in lines if answer == "yes" for side in sides}
    if kind == "yes":
        separated = [{left, right} for answer, left, right, _ in lines if answer == "no"]
        if any(pair <= {*first, *second} for pair in separated) or {row, second[0]} & removed:
            return draw_correction(random, clusters, lines)
        return kind, [("yes", row, second[0])], {frozenset(first), frozenset(second)}
    if linked & set(first):
        return draw_correction(random, clusters, lines)
    right_sides = {"no": [other], "remove": [rest for rest in first if rest != row], "eject": [""]}[kind]
    return kind, [("no", row, right) for right in right_sides], {frozenset(first)}


@pytest.mark.parametrize("with_previous", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_each_correction_changes_only_its_clusters(seed, with_previous):
    random = np.random.default_rng(seed)
    result, lines = run_dedupe(), []
    assert result.cluster_size.max() >= 6
    for step in range(7):
        before = get_clusters(result)
        kind, new_lines, named = draw_correction(random, before, lines)
        lines += [(*line, f"action {step}") for line in new_lines]
        result = run_dedupe(lines[::-1], previous=result if with_previous else None)
        after = get_clusters(result)
        assert before - after == named
        rows, row = frozenset().union(*named), new_lines[0][1]
        if kind == "yes":
            assert after - before == {rows}
        elif kind == "no":
            assert sorted((row in part, new_lines[0][2] in part) for part in after - before) == [(0, 1), (1, 0)]
        else:
            assert after - before == {frozenset([row]), rows - {row}}


@pytest.mark.parametrize("seed", range(8))
def test_withdrawal_restores_the_scored_clusters_under_previous(seed):
    original = get_clusters(run_dedupe())
    _, new_lines, _ = draw_correction(np.random.default_rng(seed), original, [])
    lines = [(*line, "") for line in new_lines]
    corrected = run_dedupe(lines)
    assert get_clusters(run_dedupe(previous=corrected)) == get_clusters(corrected) != original
    withdrawals = [("withdrawn", right, left, "") for _, left, right, _ in lines]
    for decisions, previous in itertools.product([withdrawals, lines + withdrawals], [corrected, None]):
        assert get_clusters(run_dedupe(decisions, previous=previous)) == original


def test_withdrawal_cancels_only_earlier_actions():
    frame = pd.DataFrame({"id": ["a", "b"], "name": ["Quillon Forge", "Bramble Dairy"]})
    for action, cluster_count in (("", 2), ("1", 2), ("2", 1), ("3", 1)):
        decisions = pd.DataFrame([("yes", "a", "b", action), ("withdrawn", "b", "a", "2")], columns=COLUMNS)
        assert matcher.dedupe(frame, id="id", decisions=decisions).cluster_id.nunique() == cluster_count


def test_withdrawn_link_decision_is_not_applied():
    decisions = pd.DataFrame({"decision": ["no", "withdrawn"], "left_name": "Quillon Forge", "right_name": ""})
    for count, status in ((1, "none"), (2, "match")):
        assert matcher.link(["Quillon Forge"], ["Quillon Forge"], decisions=decisions[:count]).match_status[0] == status


def test_lines_of_one_action_count_once():
    frame = pd.DataFrame({"id": list("abcd"), "name": "Quillon Forge"})
    lines = [("yes", "a", "b", "1"), ("no", "a", "c", "1"), ("no", "a", "d", "1"), ("yes", "c", "d", "")]
    decisions = pd.DataFrame([*lines, ("withdrawn", "b", "c", "2"), ("withdrawn", "b", "d", "2")], columns=COLUMNS)
    counts = matcher.Matches(frame, id="id", decisions=decisions).summary()["decisions"]
    assert counts == {"yes": 1, "no": 1, "withdrawn": 1, "absent": 0}
