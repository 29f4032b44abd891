"""The documented spark-submit line, and the directories that it reads."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import read_sample
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError
from matcher.scoring.adapted_model import AdaptedModel

VENDORS = read_sample("vendors.csv")


def test_executor_processes_dedupe_a_directory(spark_settings, tmp_path):
    """They must import the package and find its rules and kernels. Only the driver has the rule and model files."""
    import pyspark

    vendors = VENDORS.copy()
    vendors.loc[0, "name"], vendors.loc[1, "name"] = 'Zqx "Forge",\nLeeds', 'Quillon "Forge", Leeds'
    (tmp_path / "vendors").mkdir()
    for index, part in enumerate((vendors[:300], vendors[300:])):
        part.to_csv(tmp_path / f"vendors/{index}.csv", index=False, encoding="utf-8-sig" if index else "utf-8")
    (tmp_path / "user.toml").write_text('[abbreviations]\nquillon = ["zqx"]\n')
    AdaptedModel(1.0, {}, {"holdings": 2.0}).save(tmp_path / "model.json")
    script = subprocess.check_output([sys.executable, "-m", "matcher.spark", "script"], text=True).strip()
    spark_home = Path(pyspark.__file__).parent
    process = subprocess.run(
        [
            spark_home / "bin/spark-submit",
            *("--master", "local-cluster[2,1,1024]"),
            *(f"--conf={setting}={value}" for setting, value in spark_settings.items() if "sql" not in setting),
            f"--conf=spark.checkpoint.dir={tmp_path / 'checkpoints'}",
            *(script, "dedupe", "vendors", "-o", "result", "--rules", "user.toml", "--partitions", "2"),
            *("--model", "model.json"),
        ],
        cwd=tmp_path,
        env=os.environ
        | {"SPARK_HOME": str(spark_home), "SPARK_WORKER_DIR": str(tmp_path), "SPARK_SCALA_VERSION": "2.13"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    (checkpoint_directory,) = (tmp_path / "checkpoints").glob("*/matcher-*")
    assert not list(checkpoint_directory.iterdir())
    actual = pd.read_parquet(tmp_path / "result").sort_values("vendor_id", ignore_index=True)
    assert_frame_equal(actual, matcher.dedupe(vendors, rules=tmp_path / "user.toml", model=tmp_path / "model.json"))
    assert not actual.match_score.equals(matcher.dedupe(vendors, rules=tmp_path / "user.toml").match_score)
    assert actual.cluster_id[0] == actual.cluster_id[1]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "contains no files"),
        ({"a.jsonl": b'{"name": "Quillon Forge"}\n'}, "spark.read.json"),
        ({"a.csv": b"name\nA\n", "b.parquet": b"PAR1"}, "both Parquet and other"),
        ({"a.csv": b"id;name\n1;Quillon Forge\n"}, "`separator`"),
        ({"a.csv": "id,name\n1,Müller GmbH\n".encode("cp1252")}, "`encoding`"),
        ({"a.csv": "id,name\n1,Müller GmbH\n".encode() + "2,Böhm AG\n".encode("cp1252")}, "`encoding`"),
        ({"a.csv": b"id,name\n1,Quillon Forge\n", "b.csv": b"name,id\nBramble Dairy,2\n"}, "header"),
        ({"a.csv": b"id,name\n1,Quillon Forge, Inc\n"}, "as many fields"),
    ],
)
def test_a_directory_that_would_be_misread_is_rejected(spark, tmp_path, files, cause):
    from matcher.spark.io import read_directory

    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(MatcherError, match=cause):
        read_directory(spark, str(tmp_path), "UTF-8", ",")


def test_directories_are_read_with_the_given_dialect_and_never_overwritten(spark, tmp_path):
    from matcher.spark.io import read_directory, validate_output_directory

    (tmp_path / "a.csv").write_bytes("id;name\r\n007;Müller’s GmbH\r\n008;NA\r\n".encode("cp1252"))
    frame = read_directory(spark, str(tmp_path), "cp1252", ";")
    assert list(map(tuple, frame.collect())) == [("007", "Müller’s GmbH"), ("008", "NA")]
    with pytest.raises(MatcherError, match="exists already"):
        validate_output_directory(spark, str(tmp_path))
    validate_output_directory(spark, str(tmp_path / "new"))
    frame.write.parquet(str(tmp_path / "new"))
    assert read_directory(spark, str(tmp_path / "new"), "UTF-8", ",").collect() == frame.collect()


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_subdirectories_are_read_and_partition_values_stay_strings(spark, tmp_path, file_format):
    from matcher.spark.io import read_directory

    root = tmp_path / "month=07"
    zip_codes = {".": None, "late/more": None, "zip=02134": "02134", "zip=A+1 %2F é/late": "A+1 / é"}
    for directory in zip_codes:
        (root / directory).mkdir(parents=True)
        write = getattr(pd.DataFrame({"name": [f"{directory} \ufffd"]}), f"to_{file_format}")
        write(root / directory / f"part.{file_format}", index=False)
    actual = read_directory(spark, str(root), "UTF-8", ",").collect()
    assert {row.name[:-2]: row.zip or None for row in actual} == zip_codes
    assert list(actual[0].asDict()) == ["name", "zip"]
