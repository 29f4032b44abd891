"""Each benchmark runs on a tiny input. The figures mean nothing at this size."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY

from matcher.runtime.resources import RULES_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")]

ROOT = Path(__file__).parents[1]
NAMES = SAMPLE_DIRECTORY / "vendors.csv"
# The real peer needs an older pandas, and so an environment of its own.
MOCK_PEER = "def group_similar_strings(names, **options): return names\nmatch_most_similar = None\n"


def run_benchmark(script, *arguments, **environment):
    command = [sys.executable, ROOT / "benchmarks" / script, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


def test_features():
    output = run_benchmark("features.py", NAMES, "--rows", 100, "--skip-first-run")
    assert "| xlsx in and out |" in output and "One query against" in output


def test_languages():
    assert "vendors.csv, 582 rows: " in run_benchmark("languages.py", NAMES, NAMES, "--runs", 1)


def test_service():
    pytest.importorskip("uvicorn", reason="the service needs the serve extra")
    assert "All 64 answers equal those of link" in run_benchmark("service.py", NAMES, "--queries", 64)


def test_shapes():
    output = run_benchmark("shapes.py", NAMES, "--rows", 100)
    assert "recombined, 100 rows" in output and "six names repeated, 600 rows" in output


def test_side_by_side(tmp_path):
    (tmp_path / "string_grouper.py").write_text(MOCK_PEER)
    output = run_benchmark("side_by_side.py", NAMES, "--runs", 1, "--peer", sys.executable, PYTHONPATH=str(tmp_path))
    assert "dedupe, 582 rows: matcher" in output


def test_spark(spark_settings):
    assert "\n| 600 |" in run_benchmark("spark.py", NAMES, "--sizes", 600)


def test_terms():
    pytest.importorskip("Bio", reason="the tools need the notebook extra")
    assert "| `plots.precision_recall`" in run_benchmark("terms.py", NAMES, "--name", "name", "--sizes", 200)


@pytest.fixture
def data_directory(vendors, tmp_path):
    (tmp_path / "ledger/sample").mkdir(parents=True)
    records = vendors.rename(columns={"vendor_id": "id", "true_company": "entity"})[["id", "name", "entity"]]
    # Truncated and extended copies give enough uncertain pairs to train on.
    copies = [records.name, records.name.str[:12], records.name.str[:18], records.name + " North"]
    records = pd.concat([records.assign(name=names) for names in copies], ignore_index=True)
    records.assign(id=records.index).to_csv(tmp_path / "ledger/sample/records.csv.gz", index=False)
    return tmp_path


def test_judgments(data_directory):
    assert "\nmean " in run_benchmark("judgments.py", data_directory)


def test_training(data_directory):
    shutil.copy(RULES_DIRECTORY / "pair_model.json", data_directory / "sample.json")
    assert "\nmean " in run_benchmark("training.py", data_directory, data_directory)
