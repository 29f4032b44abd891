"""A saved index gives the table's results, and is never half written or trusted when damaged."""

import datetime
import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError, Reference
from matcher.api.storage import code_checksum, index_directory, saved_reference
from matcher.cli import run_command

VENDORS, REGISTER = (pd.read_csv(SAMPLE_DIRECTORY / f"{name}.csv", dtype=str) for name in ("vendors", "register"))


@pytest.fixture
def forbid_fitting(monkeypatch):
    monkeypatch.setattr(saved_reference, "fit_reference", lambda *_: pytest.fail("the index was rebuilt"))


@pytest.fixture
def index(tmp_path):
    Reference(REGISTER, id="company_id").save(tmp_path / "index")
    return tmp_path / "index"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"id": "company_id", "compare": ["address", "tax_id", "phone:phone"]},
        {"compare": ["address", "postcode"], "level": "site", "within": "city"},
        {"tf": "count", "idf": "ratio", "priors": False, "keep_legal_forms": True, "synonym_measure": "none"},
    ],
)
def test_results_equal_those_from_the_table(options, tmp_path, forbid_fitting):
    expected = Reference(REGISTER, **options)
    expected.save(tmp_path)
    actual = Reference.load(tmp_path)
    for call_options in ({}, {"top": 3}, {"one_to_one": True, "id": "vendor_id"}, {"groups": True}):
        assert_frame_equal(actual.link(VENDORS, **call_options), expected.link(VENDORS, **call_options))
    assert_frame_equal(actual.score(VENDORS).review(), expected.score(VENDORS).review())
    assert expected.link(VENDORS).match_status.eq("match").sum() > 200


def test_values_keep_their_types(tmp_path):
    table = pd.DataFrame(
        {
            "name": ["Orlino Ltd", "Kelvaro Inc", "Zentrava AG"],
            7: [1, 2, 3],
            "mixed": ["007", 7, datetime.datetime(2024, 5, 1)],
            "nullable": pd.array([1, None, 3]),
            "category": pd.Categorical(["a", "b", "a"]),
        }
    )
    Reference(table).save(tmp_path)
    assert_frame_equal(matcher.link(table.name, tmp_path), matcher.link(table.name, table))


def test_an_empty_reference_can_be_saved(tmp_path):
    Reference([]).save(tmp_path)
    assert Reference.load(tmp_path).link(["Orlino"]).match_status.tolist() == ["none"]


@pytest.mark.parametrize("is_current", [True, False])
def test_the_index_contains_its_rules(tmp_path, monkeypatch, caplog, is_current):
    rules = tmp_path / "rules.toml"
    rules.write_text('[abbreviations]\norlino = ["qzx"]\n')
    reference = Reference(["Orlino Marine"], rules=rules)
    rules.unlink()
    reference.save(tmp_path / "index")
    if not is_current:
        monkeypatch.setattr(index_directory, "_is_current", lambda manifest: False)
    assert Reference.load(tmp_path / "index").link(["Qzx Marine"]).match_status.tolist() == ["match"]
    assert ("rebuilt from its rows" in caplog.text) != is_current


def test_other_options_refit_the_saved_rows(index):
    options = {"compare": ["address", "tax_id"]}
    expected = matcher.link(VENDORS, REGISTER, ref_id="company_id", **options)
    assert_frame_equal(matcher.link(VENDORS, index, **options), expected)
    assert not expected.equals(matcher.link(VENDORS, index))


def test_queries_may_name_a_compared_column_differently(tmp_path, forbid_fitting):
    reference = Reference(REGISTER, compare=["tax_id"])
    reference.save(tmp_path)
    actual = matcher.link(VENDORS.rename(columns={"tax_id": "vat"}), tmp_path, compare=["vat=tax_id"])
    assert actual.match_score.equals(reference.link(VENDORS).match_score)


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_any_damaged_file_is_reported(index, tmp_path, damage):
    names = [path.name for path in index.iterdir()]
    assert len(names) == 4
    for name in names:
        copy = shutil.copytree(index, tmp_path / f"copy-{name}")
        data = bytearray((copy / name).read_bytes())
        data[len(data) // 2] ^= 1
        (copy / name).write_bytes(data if damage == "flip" else data[: len(data) // 2])
        if damage == "delete":
            (copy / name).unlink()
        with pytest.raises(MatcherError, match=f"is damaged: {name}"):
            Reference.load(copy)


def test_a_newer_format_is_reported(index):
    manifest = json.loads((index / "index.json").read_text())
    (index / "index.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(MatcherError, match="format version 99.*upgrade"):
        Reference.load(index)


def test_a_failed_save_leaves_the_earlier_index(index, tmp_path):
    before = {path.name: path.read_bytes() for path in index.iterdir()}
    unsupported = Reference(pd.DataFrame({"name": ["Orlino"], "value": [object()]}))
    for path in (index, tmp_path / "new"):
        with pytest.raises(MatcherError, match="cannot store"):
            unsupported.save(path)
    assert {path.name: path.read_bytes() for path in index.iterdir()} == before
    assert not (tmp_path / "new").exists()


def test_replacing_an_index_leaves_a_loaded_one_working(index):
    loaded = Reference.load(index)
    Reference(["Orlino Ltd"]).save(index)
    assert loaded.link(["Norvendal Limited"]).ref_company_id.tolist() == ["C0002"]
    assert Reference.load(index).frame.shape == (1, 1)


@pytest.mark.parametrize("file_name", ["notes.txt", "index.json"])
def test_a_directory_of_other_files_is_not_replaced(tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    with pytest.raises(MatcherError, match="neither empty nor an index"):
        Reference(["Orlino"]).save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


def test_the_commands_give_the_same_file_from_an_index(tmp_path, monkeypatch, forbid_fitting):
    monkeypatch.chdir(tmp_path)
    vendors, register = str(SAMPLE_DIRECTORY / "vendors.csv"), str(SAMPLE_DIRECTORY / "register.csv")
    assert run_command(["index", register, "-o", "index", "--id", "company_id", "--compare", "tax_id"]) == 0
    assert run_command(["link", vendors, "index", "-o", "actual.csv"]) == 0
    assert (
        run_command(["link", vendors, register, "--ref-id", "company_id", "--compare", "tax_id", "-o", "expected.csv"])
        == 0
    )
    assert Path("actual.csv").read_bytes() == Path("expected.csv").read_bytes()


def test_only_a_change_of_meaning_changes_the_syntax_checksum(tmp_path):
    def read_syntax(name, text):
        (tmp_path / name).write_text(text)
        return code_checksum.read_syntax(tmp_path / name)

    source = read_syntax("a.py", '"""Old."""\ndef add(x):\n    return x + 1\n')
    assert source == read_syntax("a.py", '"""New."""\n\n\ndef add(x):\n    """Add 1."""\n    return (x + 1)  # one\n')
    assert source != read_syntax("a.py", '"""Old."""\ndef add(x):\n    return x + 2\n')
    assert (
        read_syntax("a.toml", "a = [1]") == read_syntax("a.toml", "# b\na = [ 1 ]") != read_syntax("a.toml", "a = [2]")
    )


def test_an_index_outlives_an_edit_that_keeps_the_syntax(index, monkeypatch, caplog):
    monkeypatch.setattr(index_directory, "compute_file_checksum", lambda: "an edited comment")
    Reference.load(index)
    assert "rebuilt" not in caplog.text
    monkeypatch.setattr(index_directory, "compute_syntax_checksum", lambda: "edited code")
    Reference.load(index)
    assert "rebuilt" in caplog.text


def test_the_checksum_covers_the_modules_that_fit_a_reference(tmp_path):
    package_directory = Path(matcher.__file__).parent
    register = REGISTER.assign(start="1 May 2001", end="", capital="1,200")
    options = {"id": "company_id", "compare": ["tax_id", "address", "city"], "threads": 1}
    options |= {"aliases": REGISTER[["company_id", "name"]], "prefer": "capital:max", "valid": "date=start:end"}
    Reference(register, **options)  # so that no import is traced
    paths = set()
    sys.setprofile(lambda frame, *_: paths.add(Path(frame.f_code.co_filename)))
    try:
        reference = Reference(register, **options)
    finally:
        sys.setprofile(None)
    reference.save(tmp_path)
    for module_name in re.findall(r'"matcher\.([\w.]+):', next(tmp_path.glob("*state.json")).read_text()):
        paths.add(package_directory / f"{module_name.replace('.', '/')}.py")

    covered = set(code_checksum.list_determining_files())
    uncovered = {
        path.relative_to(package_directory).as_posix() for path in paths - covered if package_directory in path.parents
    }
    # These select the rows and the options, which an index saves, or schedule the work.
    neutral = r"api/reference|errors|options|settings|io/input_table|io/tables/column_lookup|runtime|scoring/adapted_"
    assert [path for path in uncovered if not re.match(neutral, path)] == []
    assert not {path.parent.name for path in covered} & {"cli", "report", "service"}
