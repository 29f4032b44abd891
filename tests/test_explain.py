import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY

import matcher
from matcher import MatcherError
from matcher.scoring.model import PairModel, build_constant_tree

VENDORS = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv", dtype=str)
COLUMNS = ["address", "city", "phone"]


def test_rows_get_the_score_and_cluster_of_the_run_with_columns():
    matches = matcher.Matches(VENDORS, id="vendor_id", compare=COLUMNS)
    cluster_ids = matches.dedupe().cluster_id
    pairs = matches.pairs(0.01).query("match_score < 1")
    for pair in pairs.iloc[:: len(pairs) // 5].itertuples():
        rows = [pair.left_id, pair.right_id]
        explanation = matcher.explain(among=VENDORS, id="vendor_id", rows=rows, compare=COLUMNS)
        assert explanation.match_score == pair.match_score
        assert explanation.is_match == (cluster_ids[VENDORS.vendor_id.isin(rows)].nunique() == 1)
        assert explanation.evidence.kind.iloc[-1] == "columns"
        assert 1 / (1 + np.exp(-explanation.evidence.adds.sum())) == pytest.approx(pair.match_score, abs=1e-4)


def test_pair_that_blocking_never_proposes_is_no_match():
    model = PairModel(build_constant_tree(0), build_constant_tree(5), (), 0)
    explanation = matcher.explain("Quorvane", "Blixtrom", among=VENDORS, model=model)
    assert explanation.match_score > 0.9
    assert not explanation.is_match
    assert "blocking never proposes" in str(explanation)


def test_conflict_that_separates_a_high_scoring_pair_is_named():
    names = ["Tessel Freight", "Tessel Freight GmbH", "Tessel Freight Pty Ltd"]
    explanations = [matcher.explain(names[0], name, among=names) for name in names[1:]]
    assert all(explanation.match_score > 0.5 for explanation in explanations)
    separated = [explanation for explanation in explanations if not explanation.is_match]
    assert len(separated) == 1
    assert "stay apart" in separated[0].outcome


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give two names"),
        ({"rows": ["V10001", "V10002"]}, "requires `among` and `id`"),
        ({"among": VENDORS, "id": "vendor_id", "rows": ["V10001", "V0"]}, "No row has 'V0'"),
        ({"a": "Ondry", "b": "Ondry Ltd", "among": VENDORS, "compare": "city"}, "no other columns"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(MatcherError, match=message):
        matcher.explain(**arguments)
