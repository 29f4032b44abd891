"""Several inputs: column alignment, `rename`, `source` and ids per source."""

import json
from pathlib import Path

import pandas as pd
import pytest

import matcher
from matcher import MatcherError
from matcher.cli import run_command
from matcher.cli.inputs import build_source_names

ERP = pd.DataFrame({"Vendor ID": ["1", "2"], "Vendor Name": ["Quillon Forge Inc", "Harrow Mills"], "City": ["A", "B"]})
CARDS = pd.DataFrame({"merchant": ["QUILLON FORGE, INC.", "Velden Air"], "vendor_id": ["2", "1"], " CITY": ["C", "D"]})


def test_rows_are_stacked_and_columns_aligned():
    result = matcher.dedupe({"erp": ERP, "cards": CARDS.assign(last_four=[17, 42])})
    assert list(result)[:5] == ["Vendor ID", "Vendor Name", "City", "last_four", "source"]
    assert result.source.tolist() == ["erp", "erp", "cards", "cards"] and result.City.tolist() == list("ABCD")
    assert result.last_four.tolist() == [pd.NA, pd.NA, 17, 42]
    assert result.cluster_size.tolist() == [2, 1, 2, 1]
    assert list(CARDS) == ["merchant", "vendor_id", " CITY"]


def test_list_of_frames_is_several_inputs():
    assert matcher.dedupe([ERP, CARDS]).source.tolist() == ["0", "0", "1", "1"]
    assert "source" not in matcher.dedupe(ERP)


def test_input_order_does_not_change_cluster_ids():
    forward = matcher.dedupe({"erp": ERP, "cards": CARDS}, id="vendor id")
    backward = matcher.dedupe({"cards": CARDS, "erp": ERP}, id="vendor_id").iloc[[2, 3, 0, 1]]
    for column_name in ("cluster_id", "survivor_id", "survivor_source"):
        assert forward[column_name].tolist() == backward[column_name].tolist()


def test_ids_are_unique_within_a_source():
    matches = matcher.Matches({"erp": ERP, "cards": CARDS}, id="Vendor ID")
    assert sorted(matches.golden().member_ids) == ["cards:1", "cards:2|erp:1", "erp:2"]
    pair = matches.pairs(0.5).iloc[0]
    assert (pair.left_source, pair.left_id, pair.right_source, pair.right_id) == ("erp", "1", "cards", "2")
    with pytest.raises(MatcherError, match="'7' 2 times in the source 'cards'"):
        matcher.dedupe({"erp": ERP, "cards": CARDS.assign(vendor_id="7")}, id="Vendor ID")
    with pytest.raises(MatcherError, match="no column 'Vendor ID' for `id` in the source 'cards'.*`rename`"):
        matcher.dedupe({"erp": ERP, "cards": CARDS.drop(columns="vendor_id")}, id="Vendor ID")


def test_values_survive_differing_dtypes():
    left = pd.DataFrame({"name": ["Harrow Mills"], "key": [2**60 + 1], "code": [2**60 + 3]})
    right = pd.DataFrame({"name": ["Velden Air", "Oster Bay"], "key": ["007", None]})
    result = matcher.dedupe([left, right, left.iloc[:0]])
    assert result.key[:2].tolist() == [2**60 + 1, "007"] and pd.isna(result.key[2])
    assert result.code[0] == 2**60 + 3


def test_colliding_columns_are_kept():
    left = pd.DataFrame({"company": ["Harrow Mills"], "source": ["fair"]})
    right = pd.DataFrame({"Company": ["0100"], "Vendor Name": ["Velden Air"], "Source": ["web"]})
    result = matcher.dedupe({"a": left, "b": right})
    assert result.company.tolist() == ["Harrow Mills", "Velden Air"] and result.input_Company[1] == "0100"
    assert result.input_source.tolist() == ["fair", "web"] and result.source.tolist() == ["a", "b"]


def test_rename_settles_an_ambiguous_name_column():
    sites = pd.DataFrame({"occupant": ["Harrow Mills"], "landlord": ["Oster Bay"]})
    with pytest.raises(MatcherError, match="source 'sites'.*'occupant', 'landlord'.*`rename`"):
        matcher.dedupe({"erp": ERP, "sites": sites})
    result = matcher.dedupe({"erp": ERP, "sites": sites}, rename={"OCCUPANT": "vendor name"})
    assert result.cluster_size.tolist() == [1, 2, 2]
    assert list(matcher.dedupe(sites, rename={"occupant": "name"}))[:2] == ["name", "landlord"]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ({"name": ["Harrow Mills"]}, {}, "a DataFrame for each source"),
        ({}, {}, "a DataFrame for each source"),
        ({1: ERP, "1": CARDS}, {}, "distinct"),
        ([ERP, CARDS], {"rename": {"merchants": "x"}}, "did you mean 'merchant'"),
        ([ERP, CARDS], {"rename": {"merchant": "city"}}, "two columns named 'city'"),
        ([ERP, CARDS], {"rename": ["a=b"]}, "must be a dict"),
        ([ERP, CARDS], {"name": "payee"}, "no column 'payee'"),
    ],
)
def test_invalid_inputs_are_rejected(data, options, cause):
    with pytest.raises(MatcherError, match=cause):
        matcher.dedupe(data, **options)


def test_source_names():
    assert build_source_names(["d/ca.csv.gz", "erp.2025.xlsx", "list", "-"]) == ["ca", "erp.2025", "list", "stdin"]
    assert build_source_names(["a.csv", "a.xlsx", "x/b.csv", "y/b.csv"]) == ["a.csv", "a.xlsx", "x/b.csv", "y/b.csv"]
    with pytest.raises(MatcherError, match="twice"):
        build_source_names(["a.csv", "./a.csv"])


def test_command_combines_formats(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ERP.to_csv("erp.csv", index=False)
    CARDS.rename(columns={"vendor_id": "key"}).to_parquet("cards.parquet")
    arguments = ["dedupe", "erp.csv", "cards.parquet", "--rename", "key=Vendor ID", "--id", "vendor id"]
    assert run_command([*arguments, "-o", "out.csv", "--summary", "run.json"]) == 0
    result = pd.read_csv("out.csv", dtype=str)
    assert result.source.tolist() == ["erp", "erp", "cards", "cards"] and result["Vendor ID"].tolist() == list("1221")
    assert json.loads(Path("run.json").read_text())["sources"] == {"erp": 2, "cards": 2}
    assert run_command([*arguments, "-o", "cards.parquet"]) == 1
    assert run_command([*arguments, "--rename", "key"]) == 2 and "OLD=NEW" in capsys.readouterr().err


def test_name_column_is_inferred_beside_prefixed_attributes():
    sites = pd.DataFrame({"Location Name": ["Harrow Mills"], "Location City": ["Leeds"], "JOB_SITE_STATE": ["Ohio"]})
    assert matcher.dedupe({"erp": ERP, "sites": sites}).cluster_size.tolist() == [1, 2, 2]


def test_append_distinguishes_the_lists_own_source_column():
    vendors = ERP.assign(source=["web", "fair"])
    result = matcher.dedupe(ERP[:1], id="Vendor ID", previous=matcher.dedupe(vendors, id="Vendor ID"), append=True)
    assert result[["Vendor ID", "source"]].values.tolist() == [["2", "fair"], ["1", "web"]]
