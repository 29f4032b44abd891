"""The exact results on the sample data: cluster ids, canonical names, links and scores.

After an intended change of results, regenerate the files with `python tests/test_snapshots.py` and review the diff.
"""

from pathlib import Path

import pytest
from helpers import read_sample

import matcher

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
COMPARED_COLUMNS = ["address", "city", "postcode", "phone", "tax_id"]
DEDUPE_COLUMNS = ["vendor_id", "cluster_id", "canonical_name", "match_score", "survivor_id"]
LINK_COLUMNS = ["vendor_id", "match_status", "match_score", "ref_company_id"]
SNAPSHOTS = {
    "dedupe_names": ("dedupe", []),
    "dedupe_columns": ("dedupe", COMPARED_COLUMNS),
    "link_names": ("link", []),
    "link_columns": ("link", COMPARED_COLUMNS),
}


def compute_snapshot(snapshot_name):
    command, compare = SNAPSHOTS[snapshot_name]
    vendors = read_sample("vendors.csv")
    if command == "dedupe":
        result = matcher.dedupe(vendors, id="vendor_id", compare=compare)[DEDUPE_COLUMNS]
    else:
        result = matcher.link(vendors, read_sample("register.csv"), ref_id="company_id", compare=compare)[LINK_COLUMNS]
    return result.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize("snapshot_name", SNAPSHOTS)
def test_result_equals_snapshot(snapshot_name):
    expected = (SNAPSHOT_DIRECTORY / f"{snapshot_name}.csv").read_text(encoding="utf-8")
    assert compute_snapshot(snapshot_name).splitlines() == expected.splitlines()


def write_snapshots():
    for snapshot_name in SNAPSHOTS:
        (SNAPSHOT_DIRECTORY / f"{snapshot_name}.csv").write_bytes(compute_snapshot(snapshot_name).encode())


if __name__ == "__main__":
    write_snapshots()
