"""Misspelled keywords, and the pair model as an argument."""

import dataclasses
import inspect
import json
import re

import pandas as pd
import pytest

import matcher
from matcher import MatcherError
from matcher.cli import run_command
from matcher.cli.commands import commands
from matcher.io.tables.result_columns import mark_result_columns
from matcher.options import DedupeOptions, LinkOptions, PairsOptions
from matcher.scoring.model import PairModel, build_constant_tree
from matcher.spark.__main__ import commands as spark_commands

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


@pytest.mark.parametrize(
    ("job", "options_class"), [("dedupe", DedupeOptions), ("link", LinkOptions), ("pairs", PairsOptions)]
)
def test_each_option_is_a_visible_keyword_and_a_flag(job, options_class):
    names = {field.name for field in dataclasses.fields(options_class)}
    assert names <= inspect.signature(getattr(matcher, job)).parameters.keys()
    assert names - {parameter.name for parameter in commands.commands[job].params} == {"keep_sites"}


def test_the_summary_has_every_option_as_json():
    options = json.loads(json.dumps(matcher.Matches(NAMES, threshold=0.7, groups=True).summary()["options"]))
    assert options.keys() == {field.name for field in dataclasses.fields(DedupeOptions)} - {"progress"}
    assert (options["threshold"], options["groups"]) == (0.7, True)


def test_all_invalid_options_are_reported_at_once():
    with pytest.raises(MatcherError, match="`tf`.*`threshold`.*`max_change`"):
        matcher.dedupe(NAMES, tf="raw", threshold=2, max_change=-1)


def test_inputs_can_be_passed_by_keyword():
    assert matcher.link(queries=NAMES[:1], reference=NAMES[:1]).match_status.tolist() == ["match"]
    assert matcher.Matches(data=NAMES).dedupe().equals(matcher.dedupe(NAMES))


def test_spark_help_lists_no_option_that_it_refuses(capsys):
    assert run_command(["dedupe", "--help"], spark_commands) == 0
    flags = set(re.findall(r"(?m)^  --([a-z-]+)", capsys.readouterr().out))
    assert {"previous", "judgments"} <= flags and flags.isdisjoint({"append", "groups", "amount", "judge", "threads"})
    assert run_command(["dedupe", "in", "-o", "out", "--append"], spark_commands) == 1
    assert "--append is not available on Spark" in capsys.readouterr().err


def test_every_added_column_is_in_the_table_of_result_columns(vendors, register):
    deduped = matcher.dedupe({"a": vendors[:50], "b": vendors[50:99]}, id="vendor_id", groups=True)
    linked = matcher.link(vendors[:50], register, ref_id="company_id", top=2, groups=True)
    for result, is_link in ((deduped, False), (linked, True)):
        is_added = [column not in (*vendors.columns, "source") for column in result.columns]
        assert mark_result_columns(result.columns, is_link=is_link) == is_added
