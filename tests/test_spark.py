"""Spark gives the local engine's results. Each run costs seconds, so a test covers several options at once."""

import itertools
import logging

import numpy as np
import pandas as pd
import pytest
from helpers import read_sample
from pandas.testing import assert_frame_equal
from scipy import sparse
from test_sites import AFFIXED_NAMES

import matcher
from matcher import MatcherError
from matcher.scoring.adapted_model import AdaptedModel

VENDORS = read_sample("vendors.csv")
REGISTER = read_sample("register.csv")
COLUMNS = ["address", "phone", "tax_id", "city:text"]


@pytest.fixture
def small_tasks(spark, monkeypatch):
    """Lower the limits, so that a short list has hot terms and its components take several rounds."""
    monkeypatch.setattr("matcher.spark.name_blocking.HOT_TERM_PROBE_COUNT", 300)
    monkeypatch.setattr("matcher.spark.operators.EDGES_PER_TASK", 150)


def generate_names(row_count, word_count):
    """A small vocabulary gives long posting lists and many ties."""
    random = np.random.default_rng(row_count)
    words = sorted(set(" ".join(REGISTER.name).split()))[:word_count]
    return pd.DataFrame({"name": [" ".join(row) for row in random.choice(words, (row_count, 3))]}, dtype="str")


def collect_rows(job, dataset):
    return [
        tuple(row.values()) for rows in job.collect_results(lambda table: table.to_pylist(), dataset) for row in rows
    ]


def add_random_decisions(review, seed):
    return review.assign(decision=np.random.default_rng(seed).choice(["yes", "no", ""], len(review)))


def test_the_driver_collects_no_rows_and_retried_tasks_change_nothing(
    spark, spark_engine, monkeypatch, tmp_path, request
):
    from pyspark import TaskContext

    from matcher.spark.execution import Job

    def compute_with_failure(job, frame, transform, original=Job._compute_blocks):
        stage_number = next(stage_numbers)

        def fail_first_attempt(batches):
            yield from transform(batches)
            if TaskContext.get().partitionId() == TaskContext.get().attemptNumber() == 0:
                (tmp_path / str(stage_number)).touch()
                raise OSError("lost after its output was written")

        # A failure restarts the Python worker, which is slow, so only three stages fail.
        return original(job, frame, fail_first_attempt if stage_number in (5, 17, 26) else transform)

    stage_numbers = itertools.count()
    spark.conf.set("spark.sql.adaptive.enabled", "true")  # it must not merge or move partitions
    request.addfinalizer(lambda: spark.conf.set("spark.sql.adaptive.enabled", "false"))
    monkeypatch.setattr(Job, "_compute_blocks", compute_with_failure)
    monkeypatch.setattr("matcher.spark.name_blocking.HOT_TERM_PROBE_COUNT", 300)
    # The rows exceed what the driver may collect.
    names = pd.concat([*[generate_names(4000, 40)] * 20, VENDORS[["name"]]], ignore_index=True)
    result = matcher.spark.dedupe(spark_engine.create_frame(names), partitions=3)
    assert len(list(tmp_path.iterdir())) == 3
    result.write.parquet(str(tmp_path / "result"))
    actual, expected = pd.read_parquet(tmp_path / "result"), matcher.dedupe(names)
    assert_frame_equal(*(frame.sort_values(list(frame), ignore_index=True) for frame in (actual, expected)))
    with pytest.raises(Exception, match="maxResultSize"):
        result.select("name").toArrow()


def test_the_join_finds_each_pair_once_where_terms_are_hot(spark, spark_engine, small_tasks):
    from matcher.blocking.similarity_join import BlockingParameters, compute_norm_levels
    from matcher.names.vocabulary.weighting import SparseRows
    from matcher.spark.execution import Job
    from matcher.spark.name_blocking import build_shard_plan, find_similar_variants

    random = np.random.default_rng(1)
    dense = random.random((900, 30)) * (random.random((900, 30)) < np.linspace(0.02, 0.12, 30))
    dense[:, -1] = random.random(900)
    matrix = sparse.csr_matrix(dense / np.linalg.norm(dense, axis=1, keepdims=True))
    levels = compute_norm_levels(SparseRows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data), 0.7)[0]
    vectors = [
        (
            row,
            0,
            matrix.indices[span].tolist(),
            matrix.data[span].tolist(),
            matrix.indices[span][levels[span] > 0].tolist(),
        )
        for row, span in enumerate(map(slice, matrix.indptr, matrix.indptr[1:]))
    ]
    frame = spark.createDataFrame(
        vectors, "name long, position int, terms array<int>, weights array<double>, prefix array<int>"
    )
    job = Job(spark, 3)
    variants = job.load_frame(frame)
    plan = build_shard_plan(matrix.indices[levels > 0][::3], 3)
    assert np.diff(plan.hot_offsets).max() > 1
    similar = find_similar_variants(job, variants, variants, plan, 30, BlockingParameters(0.7, 0.7))
    actual = [(name, partner) for name, _, partner, *_ in collect_rows(job, similar)]
    left, right = np.nonzero(np.triu((matrix @ matrix.T).toarray() >= 0.7, 1))
    assert sorted(actual) == list(zip(left.tolist(), right.tolist(), strict=True))


def test_components_are_found_in_rounds(spark, small_tasks):
    from matcher.spark.execution import Job
    from matcher.spark.operators import compute_connected_components

    random = np.random.default_rng(2)
    keys = random.integers(-(2**63), 2**63, 500)
    endpoints = np.hstack([random.integers(0, 500, (2, 180)), [np.arange(30), np.arange(1, 31)]])
    endpoints = endpoints[:, endpoints[0] != endpoints[1]]
    labels = sparse.csgraph.connected_components(
        sparse.coo_array((np.ones(endpoints.shape[1]), endpoints), (500, 500))
    )[1]
    job = Job(spark, 3)
    edges = job.load_frame(spark.createDataFrame(keys[endpoints].T.tolist(), "left long, right long"))
    actual = collect_rows(job, compute_connected_components(job, edges))
    assert set(actual) == {(keys[labels == labels[node]].min(), keys[node]) for node in np.unique(endpoints)}


def test_a_model_file_scores_a_link(spark_engine, tmp_path):
    AdaptedModel(-3.0, {}, {"holdings": 2.0}).save(tmp_path / "model.json")
    expected = matcher.link(VENDORS, REGISTER, model=tmp_path / "model.json")
    assert_frame_equal(spark_engine.link(VENDORS, REGISTER, model=tmp_path / "model.json"), expected)
    assert not expected.match_score.equals(matcher.link(VENDORS, REGISTER).match_score)


def test_nested_and_typed_columns_are_returned_unchanged(spark):
    frame = spark.range(6, numPartitions=2).selectExpr(
        "concat('Quillon Forge ', id % 2) name",
        "array(id, null) items",
        "map('k', id) attributes",
        "named_struct('day', date'2020-02-29', 'bytes', X'00FF') details",
        "cast(id / 3 as decimal(12, 4)) amount",
        "timestamp_seconds(id) created",
    )
    result = matcher.spark.dedupe(frame, "name", partitions=3)
    assert result.select(frame.columns).sort("created").collect() == frame.collect()
    assert result.dtypes[: len(frame.columns)] == frame.dtypes


def test_partitions_may_outnumber_the_rows(spark_engine):
    table = VENDORS.head(2)
    options = {"id": "vendor_id", "compare": "phone"}
    assert_frame_equal(spark_engine.dedupe(table, partitions=3, **options), matcher.dedupe(table, **options))


def test_incremental_dedupe_with_ids_and_columns(spark_engine, caplog):
    model = AdaptedModel(-1.0, {}, {"holdings": 2.0})
    options = {"id": "vendor_id", "compare": COLUMNS, "level": "site", "model": model}
    vendors = VENDORS.assign(last_invoice=pd.to_datetime(VENDORS.last_invoice, errors="coerce").dt.year.fillna(0))
    first = matcher.Matches(vendors.sample(frac=0.8, random_state=1), **options)
    decisions, previous = add_random_decisions(first.review(0.7, limit=12), 1), first.dedupe(0.7)
    decisions.loc[0, ["decision", "left_name"]] = "no", "Since Renamed Ltd"
    current = vendors.sample(frac=0.9, random_state=2)
    options |= {"decisions": decisions, "keep": "last_invoice:max"}
    with caplog.at_level(logging.WARNING, "matcher.review"):
        expected = matcher.dedupe(current, previous=previous, **options)
        actual = spark_engine.dedupe(current, previous=spark_engine.create_frame(previous), partitions=3, **options)
    assert_frame_equal(actual, expected)
    local, distributed = (record.message for record in caplog.records if record.name == "matcher.review")
    assert local == distributed


def test_incremental_dedupe_without_ids(spark_engine):
    blanks = pd.DataFrame(
        {"name": ["", "", "N/A", "N/A"], "city": ["Leeds", "Leeds", "Leeds", "York"]}, index=range(900, 904)
    )
    vendors = pd.concat([VENDORS[["name", "city"]], blanks]).assign(trading_as=REGISTER.name[::3]).fillna("")
    options = {"within": "city", "compare": "trading_as:name"}
    previous = matcher.dedupe(vendors.iloc[100:], threshold=0.9, **options)
    aliases = pd.DataFrame({"alias": VENDORS.name[:40].array, "name": VENDORS.sort_values("city").name[:40].array})
    options |= {"previous": previous, "decisions": aliases}
    current = vendors.drop(range(200, 260))
    assert_frame_equal(spark_engine.dedupe(current, partitions=3, **options), matcher.dedupe(current, **options))


def test_sources_are_aligned_and_a_distinct_source_and_previous_ids_hold(spark_engine):
    register = REGISTER.rename(columns={"name": "Company Name"}).assign(company_id=np.arange(len(REGISTER)))
    register = pd.concat([register, register.head(5).assign(company_id=lambda frame: -1 - frame.company_id)])
    tables = {"erp": VENDORS.assign(vendor_id=VENDORS.index.astype("str")), "register": register}
    options = {"id": "vendor_id", "rename": {"company_id": "vendor_id"}, "distinct": "register"}
    options["previous"] = matcher.dedupe(tables | {"erp": tables["erp"].head(300)}, **options)
    frames = {source: spark_engine.create_frame(table) for source, table in tables.items()}
    actual = matcher.spark.dedupe(frames, partitions=3, **options).toArrow().to_pandas()
    # Locally, the ids stay strings in one source and numbers in the other. A Spark column has one type.
    results = (actual, matcher.dedupe(tables, **options).astype({"vendor_id": "str", "survivor_id": "str"}))
    assert_frame_equal(*(frame.sort_values(["source", "vendor_id"], ignore_index=True) for frame in results))


@pytest.mark.parametrize("level", ["company", "site"])
def test_learned_affixes_and_pooled_columns(spark_engine, level):
    row_count = len(AFFIXED_NAMES)
    phones = ["020 7946 0001 / 020 7946 0002", "020 7946 0002", "", "020 7946 0003"]
    table = pd.DataFrame(
        {
            "name": AFFIXED_NAMES,
            "trading_as": np.resize(["", "", "", "", "Zedpay Online Orvane Dairy"], row_count),
            "phone": np.resize(phones, row_count),
            "mobile": np.resize(phones[1:], row_count),
            "cnpj": np.resize(["11.222.333/0001-81", "11.222.333/0002-62", "", "", "", "", ""], row_count),
        },
        dtype="str",
    )
    options = {"name": "name", "level": level, "compare": ["trading_as:name", "phone", "mobile", "cnpj"]}
    assert_frame_equal(spark_engine.dedupe(table, partitions=2, **options), matcher.dedupe(table, **options))


def test_queries_use_the_affixes_of_the_reference(spark_engine):
    reference = pd.DataFrame({"name": AFFIXED_NAMES})
    queries = pd.DataFrame({"name": [f"Zedpay Online {name}" for name in AFFIXED_NAMES]})
    assert_frame_equal(spark_engine.link(queries, reference), matcher.link(queries, reference))


def test_max_change_applies_to_the_whole_previous_result(spark_engine):
    options = {"id": "vendor_id", "previous": matcher.dedupe(VENDORS.head(50), id="vendor_id")}
    with pytest.raises(MatcherError, match="Of the 50 previous rows, 25 are gone"):
        spark_engine.dedupe(VENDORS.head(25), partitions=3, **options)


def test_a_link_with_columns_decisions_and_ranks(spark_engine):
    register = pd.concat(
        [REGISTER, REGISTER.head(30), *(REGISTER.head(1).assign(company_id=f"X{n}") for n in range(25))]
    )
    options = {"compare": COLUMNS, "id": "vendor_id", "ref_id": "company_id", "top": 3}
    links = matcher.Reference(register, id="company_id", compare=COLUMNS).score(VENDORS, id="vendor_id")
    options["decisions"] = add_random_decisions(links.review(0.9).drop_duplicates("left_id"), 3)
    actual = matcher.spark.link(
        spark_engine.create_frame(VENDORS), spark_engine.create_frame(register), partitions=3, **options
    )
    results = actual.toArrow().to_pandas().astype({"match_rank": "Int64"}), matcher.link(VENDORS, register, **options)
    assert_frame_equal(*(frame.sort_values(["vendor_id", "match_rank"], ignore_index=True) for frame in results))


def test_a_link_one_to_one(spark_engine, monkeypatch):
    monkeypatch.setattr("matcher.spark.name_blocking.HOT_TERM_PROBE_COUNT", 2)
    register = REGISTER.assign(company_id=REGISTER.company_id.str[:-1])
    options = {"one_to_one": True, "ref_id": "company_id", "threshold": 0.3}
    assert_frame_equal(
        spark_engine.link(VENDORS, register, partitions=3, **options), matcher.link(VENDORS, register, **options)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threads": 2}, "`threads` has no meaning"),
        ({"keep": "city:max"}, "`keep` must name a column of numbers"),
        ({"partitions": 0}, "partitions"),
        ({"groups": True}, "`groups` is not available on Spark"),
        ({"append": True}, "`append` is not available on Spark"),
        ({"distinct": "erp"}, "`distinct` names a source"),
    ],
)
def test_unsupported_options_raise_errors_that_name_them(spark_engine, options, cause):
    with pytest.raises(MatcherError, match=cause):
        spark_engine.dedupe(VENDORS, name="name", **options)


def test_a_pandas_frame_is_rejected(spark):
    with pytest.raises(MatcherError, match="Expected a Spark DataFrame"):
        matcher.spark.dedupe(VENDORS)


def test_several_names_in_a_compared_cell_give_the_local_result(spark_engine):
    names = REGISTER.name[:60].tolist()
    table = pd.DataFrame(
        {"name": names[:40], "aka": [f"{names[index + 1]}; {names[index + 20]}" for index in range(40)]}
    )
    expected = matcher.dedupe(table, compare="aka:name")
    assert expected.cluster_size.max() > 1
    assert spark_engine.dedupe(table, compare="aka:name").cluster_id.tolist() == expected.cluster_id.tolist()
    expected = matcher.link(table[:20], table[20:], compare="aka:name")
    assert spark_engine.link(table[:20], table[20:], compare="aka:name").match_score.equals(expected.match_score)
