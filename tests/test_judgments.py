"""Judgments add their log-odds to a pair, in every job."""

import math

import numpy as np
import pandas as pd
import pytest

import matcher
from matcher import MatcherError
from matcher.cli import run_command

LEFT, RIGHT = "Quillon Forge Works", "Quillon Forge Supplies"


def build_judgments(*lines, columns=()):
    return pd.DataFrame(lines, columns=["left_name", "right_name", "probability", *columns])


def compute_log_odds(*names, **options):
    return matcher.explain(*names, **options).evidence.adds.sum()


def count_clusters(data, **options):
    return matcher.dedupe(data, **options).cluster_id.nunique()


@pytest.mark.parametrize("probability", [0.11, 0.5, 0.97])
def test_explain_and_pairs_add_the_log_odds_of_a_judgment(probability):
    judgments = build_judgments((RIGHT, LEFT, probability))
    expected = compute_log_odds(LEFT, RIGHT) + math.log(probability / (1 - probability))
    assert compute_log_odds(LEFT, RIGHT, judgments=judgments) == pytest.approx(expected, abs=1e-3)
    score = 1 / (1 + math.exp(-expected))
    scores = matcher.pairs([LEFT, RIGHT], judgments=judgments).match_score.tolist()
    assert scores == pytest.approx([score] * (score >= 0.01), abs=1e-3)


def test_a_judgment_covers_other_case_spacing_and_punctuation_only():
    judgments = build_judgments(("QUILLON  FORGEWORKS.", "quillon-forge supplies", 1))
    assert count_clusters([LEFT, RIGHT]) == 2
    assert count_clusters([LEFT, RIGHT], judgments=judgments) == 1
    assert count_clusters([LEFT, "Quillon Forge Rentals"], judgments=judgments) == 2


def test_a_pair_that_blocking_does_not_propose_is_scored():
    names = ["Quillon Forge", "Bramble Dairy"]
    assert matcher.pairs(names).empty
    assert len(matcher.pairs(names, judgments=build_judgments((*names, 1)))) == 1


def test_repeated_lines_count_once_and_contradictions_cancel():
    once = compute_log_odds(LEFT, RIGHT, judgments=build_judgments((LEFT, RIGHT, 0.9)))
    assert compute_log_odds(LEFT, RIGHT, judgments=build_judgments(*[(LEFT, RIGHT, 0.9)] * 3)) == pytest.approx(once)
    opposed = build_judgments((LEFT, RIGHT, 0.9), (RIGHT, LEFT, 0.1), (LEFT, RIGHT, None))
    assert compute_log_odds(LEFT, RIGHT, judgments=opposed) == pytest.approx(compute_log_odds(LEFT, RIGHT), abs=1e-3)


def test_a_decision_and_a_conflicting_identifier_beat_a_judgment():
    judgments = build_judgments((LEFT, RIGHT, 1))
    decisions = pd.DataFrame({"decision": ["no"], "left_name": [LEFT], "right_name": [RIGHT]})
    assert count_clusters([LEFT, RIGHT], judgments=judgments, decisions=decisions) == 2
    frame = pd.DataFrame({"name": [LEFT, RIGHT], "tax_id": ["04812377", "09377120"]})
    assert count_clusters(frame, compare="tax_id", judgments=judgments) == 2


def test_a_judgment_with_compared_values_covers_only_rows_that_have_them():
    frame = pd.DataFrame({"name": [LEFT, RIGHT], "town": ["Leeds", "Leeds"]})
    for towns, expected_count in ((("LEEDS", "Leeds"), 1), (("Leeds", "York"), 2), (("", ""), 1)):
        judgments = build_judgments((LEFT, RIGHT, 1, *towns), columns=["left_town", "right_town"])
        assert count_clusters(frame, compare="town", judgments=judgments) == expected_count, towns


def test_a_judged_pair_outweighs_the_inferred_pairs_of_its_clusters():
    names = ["Harrowgate Plastics Ltd", "Harrowgate Plastcs Ltd", "Harrowgate Plastic Ltd", "Harrowgate Mouldings Ltd"]
    assert count_clusters(names) == 2
    assert count_clusters(names, judgments=build_judgments((names[0], names[3], 1))) == 1


def test_review_gives_the_answer_and_reason_of_a_pair_that_is_still_uncertain():
    probability = 1 / (1 + math.exp(compute_log_odds(LEFT, RIGHT)))
    judgments = build_judgments((LEFT, RIGHT, probability, "same", "a depot"), columns=["answer", "reason"])
    (reason,) = matcher.Matches([LEFT, RIGHT], judgments=judgments).review().reason
    assert f"judged same ({probability:.2f}): a depot" in reason


def test_link_adds_a_judgment_in_either_order():
    assert matcher.link([LEFT], [RIGHT]).match_status[0] == "none"
    for names in ((LEFT, RIGHT), (RIGHT, LEFT)):
        assert matcher.link([LEFT], [RIGHT], judgments=build_judgments((*names, 1))).match_status[0] == "match"


def test_row_and_line_order_change_nothing(vendors):
    generator = np.random.default_rng(0)
    judgments = matcher.pairs(vendors)[["left_name", "right_name"]]
    judgments["probability"] = generator.random(len(judgments))
    expected = matcher.dedupe(vendors, judgments=judgments)
    assert not expected.cluster_id.equals(matcher.dedupe(vendors).cluster_id)
    actual = matcher.dedupe(vendors.sample(frac=1, random_state=1), judgments=judgments[::-1])
    pd.testing.assert_frame_equal(actual.sort_index(), expected)


def test_the_command_reads_a_file_that_a_spreadsheet_saved(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(f"name\n{LEFT}\n{RIGHT}\n")
    (tmp_path / "judgments.csv").write_text(f"Left Name;Right Name;Probability\n{LEFT};{RIGHT};99,999%\n")
    assert run_command(["dedupe", str(tmp_path / "in.csv"), "--judgments", str(tmp_path / "judgments.csv")]) == 0
    assert "2 rows in 1 cluster" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"judgments": build_judgments((LEFT, RIGHT, 89))}, "from 0 to 1: line 2 has '89'"),
        ({"judgments": pd.DataFrame({"left_name": [LEFT]})}, "need the columns"),
        ({"judge": "http://127.0.0.1:1"}, "needs the name of a model"),
        ({"judge_limit": 5}, "no effect without an endpoint"),
    ],
)
def test_invalid_judgments_are_refused(options, message):
    with pytest.raises(MatcherError, match=message):
        matcher.dedupe([LEFT, RIGHT], **options)


def test_spark_gives_the_local_result(vendors, register, spark_engine):
    judgments = matcher.pairs(vendors)[["left_name", "right_name"]]
    judgments.loc[len(judgments)] = vendors.name[0], register.name[1]
    judgments["probability"] = np.append(np.random.default_rng(0).random(len(judgments) - 1), 1)
    expected = matcher.dedupe(vendors, judgments=judgments)
    assert spark_engine.dedupe(vendors, judgments=judgments).cluster_id.tolist() == expected.cluster_id.tolist()
    expected = matcher.link(vendors, register, judgments=judgments).match_score
    assert spark_engine.link(vendors, register, judgments=judgments).match_score.equals(expected)
