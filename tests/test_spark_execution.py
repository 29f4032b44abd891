"""Checkpoint files, and sessions that restrict their settings as Databricks serverless does."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from matcher.errors import MatcherError


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def reject_setting(name, *_):
    from pyspark.errors import AnalysisException

    raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")


@pytest.mark.parametrize("is_failing", [False, True])
def test_checkpoint_files_are_deleted_and_the_result_outlives_them(spark, tmp_path, monkeypatch, is_failing):
    from matcher.spark.execution import Job, convert_to_frame

    monkeypatch.setattr(spark.sparkContext, "getCheckpointDir", lambda: str(tmp_path))
    (tmp_path / "other").write_text("another job's checkpoint")
    frame = spark.range(5)
    with pytest.raises(MatcherError) if is_failing else nullcontext(), Job(spark, 1) as job:
        result = convert_to_frame(job.map_partitions(lambda table: table, job.load_frame(frame)), frame.schema)
        assert len(list_files(tmp_path)) > 1
        if is_failing:
            raise MatcherError("An id is blank.")
    assert list_files(tmp_path) == [tmp_path / "other"]
    assert sorted(row.id for row in result.collect()) == [0, 1, 2, 3, 4]


def test_a_session_that_rejects_settings_runs_and_reads_unicode_and_latin_1(spark, tmp_path, monkeypatch):
    from matcher.spark.execution import Job
    from matcher.spark.io import read_directory

    monkeypatch.setattr(type(spark.conf), "set", staticmethod(reject_setting))
    spark.conf.unset("spark.sql.legacy.javaCharsets")
    for encoding in ("utf-8", "utf-16-le", "latin-1"):
        (tmp_path / "names.csv").write_bytes("name\nMüller\n".encode(encoding))
        frame = read_directory(spark, str(tmp_path), encoding, ",")
        assert frame.first().name == "Müller"
    with pytest.raises(MatcherError, match="convert the files to UTF-8"):
        read_directory(spark, str(tmp_path), "cp1252", ",")
    with Job(SimpleNamespace(conf=SimpleNamespace(get=reject_setting)), 1) as job:
        assert job.load_frame(frame).row_count == 1


@pytest.mark.parametrize(("row_bytes", "partition_count"), [(1, 5), (1000, 10)])
def test_narrow_rows_need_half_as_many_partitions(spark, monkeypatch, row_bytes, partition_count):
    from matcher.spark.execution import Job

    monkeypatch.setattr("matcher.spark.execution.ROWS_PER_TASK", 10)
    monkeypatch.setattr("matcher.spark.execution._NARROW_TASK_BYTES", 1000)
    job = Job(spark, None)
    job.load_frame(spark.range(100).selectExpr(f"repeat('x', {row_bytes}) name"))
    job.load_frame(spark.range(0))
    job.scale_partitions()
    assert job.partition_count == partition_count
