"""Misspelled keywords, and the pair model as an argument."""

import pandas as pd
import pytest

import matcher
from matcher import MatcherError
from matcher.scoring.model import PairModel, build_constant_tree

NAMES = ["Quillon Forge Works", "Quillon Forge Wroks", "Bramble Dairy"]
MISSPELLED_CALLS = {
    "dedupe": (lambda: matcher.dedupe(NAMES, treshold=0.5), "threshold"),
    "dedupe option": (lambda: matcher.dedupe(NAMES, comapre="city"), "compare"),
    "dedupe setting": (lambda: matcher.dedupe(NAMES, thread=1), "threads"),
    "pairs": (lambda: matcher.pairs(NAMES, treshold=0.5), "threshold"),
    "link": (lambda: matcher.link(NAMES, NAMES, refname="name"), "ref_name"),
    "explain": (lambda: matcher.explain("a", "b", amongst=NAMES), "among"),
    "normalize": (lambda: matcher.normalize(NAMES, rule="a.toml"), "rules"),
    "evaluate": (lambda: matcher.evaluate(pd.DataFrame(), truht="label"), "truth"),
    "cosine_pairs": (lambda: matcher.cosine_pairs([[1.0]], 0.5, thread=1), "threads"),
    "Matches": (lambda: matcher.Matches(NAMES, decision=None), "decisions"),
    "Matches.review": (lambda: matcher.Matches(NAMES).review(limt=1), "limit"),
    "Reference": (lambda: matcher.Reference(NAMES, whithin="city"), "within"),
    "Reference.link": (lambda: matcher.Reference(NAMES).link(NAMES, one_to_1=True), "one_to_one"),
    "Links.link": (lambda: matcher.Reference(NAMES).score(NAMES).link(topk=1), "top"),
}


@pytest.mark.parametrize(("call", "suggestion"), MISSPELLED_CALLS.values(), ids=MISSPELLED_CALLS)
def test_misspelled_keyword_raises_with_a_suggestion(call, suggestion):
    with pytest.raises(MatcherError, match=f"Did you mean '{suggestion}'"):
        call()


def test_model_argument_replaces_the_builtin_model_for_one_call():
    model = PairModel(gate=build_constant_tree(0), trees=build_constant_tree(-0.4), corrections=(), link_offset=0.4)
    assert matcher.link(NAMES[:1], NAMES[1:], model=model).match_score.tolist() == [0.5]
    assert matcher.pairs(NAMES, model=model).match_score.tolist() == [
        matcher.explain(*NAMES[:2], model=model).match_score
    ]
    assert matcher.pairs(NAMES, model=model).match_score[0] < 0.5
    assert matcher.pairs(NAMES).match_score[0] > 0.5
