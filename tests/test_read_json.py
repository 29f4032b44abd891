"""JSON and JSON Lines."""

import gzip
import json
from decimal import Decimal

import pandas as pd
import pytest

from matcher.cli import run_command
from matcher.errors import MatcherError

OBJECTS = [
    {"id": 12345678901234567890, "name": "Müller GmbH", "site": {"city": "Köln"}, "aliases": ["Mueller", "MG"]},
    {"name": "NA", "id": "007", "site": None, "aliases": [], "active": True, "former": [{"name": "A"}, {"name": "B"}]},
]
EXPECTED_COLUMNS = {
    "id": ["12345678901234567890", "007"],
    "name": ["Müller GmbH", "NA"],
    "site.city": ["Köln", ""],
    "aliases": ["Mueller | MG", ""],
    "active": ["", "true"],
    "former.name": ["", "A | B"],
}
LINES = "\r\n\r\n".join(json.dumps(item, ensure_ascii=False) for item in OBJECTS)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2).encode("utf-8-sig"),
        json.dumps({"count": 2, "links": {"next": None}, "companies": OBJECTS}),
        json.dumps({"data": OBJECTS, "errors": [{"code": 1}]}),
        LINES,
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
    ],
    ids=range(7),
)
def test_json_shapes_give_the_same_table(read_content, content):
    assert read_content(content).frame.to_dict("list") == EXPECTED_COLUMNS


def test_object_of_objects_keeps_its_keys(read_content):
    frame = read_content(json.dumps(dict(zip("ab", OBJECTS, strict=True)))).frame
    assert frame.to_dict("list") == {"key": ["a", "b"], **EXPECTED_COLUMNS}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('["Acme", null, "Bolt"]', {"name": ["Acme", "", "Bolt"]}),
        ('{"name": "Acme", "sites": [{"city": "York"}]}', {"name": ["Acme"], "sites.city": ["York"]}),
        (
            '[{"name": "A\\ud83d", "paid": 1.10, "rate": NaN}]',
            {"name": ["A\ufffd"], "paid": [Decimal("1.10")], "rate": [""]},
        ),
        ('{"response": {"total": 1, "docs": [{"name": "Acme"}]}}', {"name": ["Acme"]}),
        ("[Unknown]\n{Acme}\n", {"name": ["[Unknown]", "{Acme}"]}),
    ],
)
def test_irregular_json(read_content, text, expected):
    assert read_content(text).frame.to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINES[:-5], "not valid JSON at line 3"),
        ("[]", "empty"),
        (f"// Exported\n{LINES}", "not valid JSON at line 1"),
        ('[["name"], ["Acme"]]', "array of arrays"),
        ('{"a": [{"name": "x"}], "b": [{"name": "y"}]}', "several tables"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_invalid_json_is_rejected_with_its_cause(read_content, text, cause):
    with pytest.raises(MatcherError, match=cause):
        read_content(text)


def test_command_reads_json_inputs_and_decisions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text('{"name": "Quillon Forge", "paid": 1.125}\n{"name": "Talmora", "paid": 2}\n')
    decision = {"decision": "yes", "left_name": "Quillon Forge", "right_name": "Talmora"}
    (tmp_path / "decisions.json").write_text(json.dumps([decision]))
    assert run_command(["dedupe", "in.jsonl", "--decisions", "decisions.json", "-o", "out.csv"]) == 0
    assert pd.read_csv("out.csv").cluster_size.tolist() == [2, 2]
