import numpy as np
import pandas as pd
import pytest

import matcher
from matcher import MatcherError, terms
from matcher.terms import plots

matplotlib = pytest.importorskip("matplotlib", reason="plots need the notebook extra")
matplotlib.use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

NAMES = [
    "Harrowgate Plumbing Ltd",
    "HARROWGATE PLUMBING LIMITED",
    "Harrowgate Plumbing",
    "Quayside Bakers",
    "Zinc Mill",
]
PLAYS = pd.DataFrame({"battle": [1, 13], "fool": [36, 4], "wit": [20, 3]}, ["As You Like It", "Henry V"])


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.fixture(scope="module")
def matches():
    return matcher.Matches(pd.DataFrame({"name": NAMES, "truth": list("aaabb")}))


def get_labels(ax):
    return {text.get_text().strip() for text in ax.texts}


def test_scores_counts_every_pair(matches):
    assert sum(bar.get_height() for bar in plots.scores(matches).patches) == len(matches.pairs(0.01)) > 0


def test_cluster_sizes_counts_clusters_and_not_rows(matches):
    ax = pyplot.subplots()[1]
    assert plots.cluster_sizes(matches.dedupe(), ax=ax) is ax
    assert {round(bar.get_center()[0]): bar.get_height() for bar in ax.patches} == {1: 2, 3: 1}


def test_a_cluster_shows_its_own_spellings_joined(matches):
    ax = plots.cluster(matches, matches.dedupe().cluster_id[0])
    assert get_labels(ax) & set(NAMES) == set(NAMES[:3])
    assert len(ax.lines) >= 2


def test_precision_and_recall_do_not_block_or_score_again(matches):
    before = matches.summary()["seconds"]
    lines = {
        line.get_label(): line.get_xydata().tolist()
        for line in plots.precision_recall(matches, "truth", thresholds=[0.5]).lines
    }
    assert (lines["precision"], lines["recall"]) == ([[0.5, 1]], [[0.5, 3 / 4]])
    assert [matches.summary()["seconds"][stage] for stage in ("block", "score")] == [before["block"], before["score"]]


def test_arrows_end_at_the_rows():
    plays = terms.from_counts(PLAYS)
    ax = plots.arrows(plays, ["fool", "battle"])
    assert [text.xy for text in ax.texts if hasattr(text, "xy")] == [(36, 1), (4, 13)]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("fool", "battle")
    assert plots.arrows(plays, ["fool", "battle", "wit"]).get_zlabel() == "wit"
    assert get_labels(plots.arrows(plays.T, list(PLAYS.index), rows=["wit"])) == {"", "wit"}


def test_the_map_shows_the_first_two_dimensions():
    space = terms.lsi(terms.from_counts(PLAYS), 2)
    ax = plots.lsi_map(space, of="terms")
    assert sorted(ax.collections[0].get_offsets().tolist()) == sorted(space.terms.matrix.tolist())
    assert get_labels(plots.lsi_map(terms.from_counts(PLAYS))) == set(PLAYS.index)


def test_idf_curves_start_at_a_term_of_one_document():
    starts = {line.get_label(): line.get_ydata()[0] for line in plots.idf_curves(10).lines}
    assert (len(starts), starts["ratio"], starts["one-plus-log"]) == (5, 10, pytest.approx(1 + np.log(10)))


def test_dollar_signs_are_not_read_as_a_formula():
    name = r"Cash $^_$ Carry"  # drawing this as a formula fails
    matrix = terms.from_counts([[1, 2], [3, 1]], documents=[name, "other"], terms=[name, "b"])
    run = matcher.Matches([name, name])
    drawn = [plots.arrows(matrix, [name, "b"]), plots.lsi_map(matrix), plots.cluster(run, run.dedupe().cluster_id[0])]
    assert all(any(name in text for text in get_labels(ax)) for ax in drawn)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run: plots.scores(run.dedupe()), "matcher.Matches"),
        (lambda run: plots.cluster_sizes(run.frame), "result of dedupe"),
        (lambda run: plots.cluster(run, "none"), "no cluster 'none'"),
        (lambda run: plots.arrows(terms.from_counts(PLAYS), ["fool"]), "two or three terms"),
        (lambda run: plots.arrows(terms.from_counts(np.ones((41, 2))), [0, 1]), "too many"),
        (lambda run: plots.lsi_map(terms.lsi(terms.from_counts(PLAYS), 1)), "at least two dimensions"),
    ],
)
def test_bad_input_names_its_cause(matches, call, cause):
    with pytest.raises(MatcherError, match=cause):
        call(matches)
