"""Files that earlier releases wrote still open. tests/data/released has a directory for each release's commit."""

import tarfile
from pathlib import Path

import pytest
from helpers import read_csv

import matcher

RELEASED = Path(__file__).parent / "data" / "released"
OPTIONS = {"id": "vendor_id", "compare": ["address", "tax_id"]}  # as the results and reviews were made


def parametrize_files(*patterns):
    paths = sorted(path for pattern in patterns for path in RELEASED.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


@parametrize_files("result.csv", "result.xlsx")
def test_a_result_keeps_its_cluster_ids(path, vendors):
    # Other ids than a new run would derive from the names, unless the file is used.
    renamed = vendors.assign(name=vendors.name.str.replace("Ruskshaw", "Ruskshore"))
    expected = read_csv(path.with_suffix(".csv")).cluster_id.tolist()
    assert matcher.dedupe(vendors, previous=path, **OPTIONS).cluster_id.tolist() == expected
    assert matcher.dedupe(renamed, previous=path, **OPTIONS).cluster_id.tolist() == expected
    assert matcher.dedupe(renamed, **OPTIONS).cluster_id.tolist() != expected


@parametrize_files("review.csv", "review.xlsx")
def test_the_decisions_of_a_review_are_obeyed(path, vendors):
    decisions = read_csv(path.with_suffix(".csv")).query("decision != ''")
    cluster_ids = matcher.dedupe(vendors, decisions=path, **OPTIONS).set_index("vendor_id").cluster_id
    is_merged = decisions.left_id.map(cluster_ids) == decisions.right_id.map(cluster_ids)
    assert len(decisions) and is_merged.tolist() == (decisions.decision == "yes").tolist()


@parametrize_files("link_review.csv")
def test_the_decisions_of_a_link_review_are_obeyed(path, vendors, register):
    decisions = read_csv(path.with_suffix(".csv")).query("decision != ''")
    links = matcher.link(vendors, register, id="vendor_id", ref_id="company_id", decisions=path)
    is_linked = decisions.left_id.map(links.set_index("vendor_id").ref_company_id) == decisions.right_id
    assert len(decisions) and is_linked.tolist() == (decisions.decision == "yes").tolist()


@parametrize_files("*.toml")
def test_a_rule_file_loads(path, vendors):
    result = matcher.dedupe(vendors, rules=path, **OPTIONS)
    assert (result.groupby("cluster_id").true_company.transform("nunique") == 1).mean() > 0.9


@parametrize_files("model.json")
def test_a_model_changes_the_scores(path, vendors):
    result = matcher.dedupe(vendors, model=path)
    assert not result.match_score.equals(matcher.dedupe(vendors).match_score)
    assert (result.groupby("cluster_id").true_company.transform("nunique") == 1).mean() > 0.9


@parametrize_files("*.index.tar.gz")
def test_a_saved_index_finds_its_own_rows(path, register, tmp_path):
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path, filter="data")
    links = matcher.link(register, tmp_path / "stored.index")
    assert (links.company_id == links.ref_company_id).mean() > 0.9
