"""Invariants of every engine. An engine has `dedupe` and `link`, from and to pandas.

A job on Spark costs seconds whatever its size, so tests share results, and compare with a local run.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import read_sample
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import matcher
from matcher import MatcherError

VENDORS = read_sample("vendors.csv")
REGISTER = read_sample("register.csv")
RESULT_COLUMNS = ["cluster_id", "cluster_size", "canonical_name", "match_score"]
COMPARED_COLUMNS = ["address", "phone", "tax_id"]
ENGINES = {"pandas": lambda request: matcher, "spark": lambda request: request.getfixturevalue("spark_engine")}

deterministic_settings = settings(
    derandomize=True, max_examples=8, deadline=None, suppress_health_check=list(HealthCheck)
)
seeds = st.integers(0, 2**32 - 1)
option_sets = st.sampled_from(
    [{}, {"id": "vendor_id"}, {"compare": COMPARED_COLUMNS}, {"compare": COMPARED_COLUMNS, "level": "site"}]
)


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return ENGINES[request.param](request)


@pytest.fixture(scope="module")
def clusters(engine):
    return engine.dedupe(VENDORS)


def shuffle_rows(frame, seed, fraction=1.0):
    return frame.sample(frac=fraction, random_state=seed)


def test_every_row_comes_out_in_order_with_its_values(engine, clusters, vendors):
    for result in (clusters, engine.link(VENDORS, REGISTER)):
        assert_frame_equal(result[list(VENDORS)], vendors)
    assert_frame_equal(VENDORS, vendors)


def test_the_added_columns_agree_with_each_other(clusters):
    assert list(clusters) == [*VENDORS, *RESULT_COLUMNS]
    for _, members in clusters.groupby("cluster_id"):
        assert set(members.cluster_size) == {len(members)}
        assert members.canonical_name.nunique() == 1
        assert members.canonical_name.iloc[0] in set(members.name)
    assert clusters.match_score.isna().equals(clusters.cluster_size == 1)
    assert clusters.match_score.dropna().between(0.5, 1).all()


def assert_order_changes_no_cluster(engine, seed, options):
    frame = shuffle_rows(VENDORS, seed, 0.7)
    reordered = engine.dedupe(shuffle_rows(frame, seed // 2), **options)
    assert_frame_equal(reordered.loc[frame.index], matcher.dedupe(frame, **options))


@deterministic_settings
@given(seeds, option_sets)
def test_row_order_changes_no_cluster(seed, options):
    assert_order_changes_no_cluster(matcher, seed, options)


def test_rows_that_differ_only_in_spaces_keep_their_ids_in_any_order(engine):
    frame = pd.DataFrame({"name": ["Unknown", "Unknown ", " Unknown", "Oak Ltd"]}, dtype="str")
    assert_frame_equal(engine.dedupe(frame[::-1]).loc[frame.index], matcher.dedupe(frame))


@deterministic_settings
@given(seeds)
def test_row_order_changes_no_pair(seed):
    def compute_pairs(frame):
        pairs = matcher.pairs(frame, id="vendor_id")
        return {
            (frozenset((pair.left_id, pair.right_id)), pair.cosine, pair.match_score) for pair in pairs.itertuples()
        }

    assert compute_pairs(shuffle_rows(VENDORS, seed)) == compute_pairs(VENDORS)


def assert_links_are_independent(engine, seed, options):
    subset = shuffle_rows(VENDORS, seed, 0.2)
    subset_result = engine.link(subset, shuffle_rows(REGISTER, seed), **options)
    assert_frame_equal(subset_result, matcher.link(VENDORS, REGISTER, **options).loc[subset.index])


@deterministic_settings
@given(seeds, st.sampled_from([{}, {"compare": COMPARED_COLUMNS}]))
def test_a_link_depends_on_neither_the_other_queries_nor_the_order(seed, options):
    assert_links_are_independent(matcher, seed, options)


@pytest.mark.parametrize("assert_invariant", [assert_order_changes_no_cluster, assert_links_are_independent])
def test_order_changes_nothing_on_spark(spark_engine, assert_invariant):
    assert_invariant(spark_engine, 1, {})


@pytest.mark.slow
def test_threads_change_nothing():
    """The list is long enough to be split into chunks."""
    random, tokens = np.random.default_rng(0), " ".join(VENDORS.name).split()
    names = [" ".join(row) for row in random.choice(tokens, (40_000, 3))] + list(VENDORS.name)
    assert_frame_equal(matcher.dedupe(names, threads=3), matcher.dedupe(names, threads=1))
    queries = names[::4]
    assert_frame_equal(matcher.link(queries, names[1::2], threads=3), matcher.link(queries, names[1::2], threads=1))


EDGE_CASES = {
    "no rows": ([], []),
    "one row": (["Quillon Forge"], [1]),
    "no matches": (["Quillon Forge", "Bramble Dairy"], [1, 1]),
    "only blanks": (["", " ", "N/A", "N/A", "-"], [1] * 5),
    "missing values": ([None, np.nan, "Quillon Forge", pd.NA, "QUILLON FORGE"], [1, 1, 2, 1, 2]),
    "numbers": ([1001, 2002, 1001], [2, 1, 2]),
}


@pytest.mark.parametrize(("names", "sizes"), EDGE_CASES.values(), ids=EDGE_CASES)
def test_edge_inputs_give_a_valid_result(engine, names, sizes):
    frame = pd.DataFrame({"name": pd.Series(names, dtype=None if names else object)})
    result = engine.dedupe(frame)
    assert list(result) == ["name", *RESULT_COLUMNS]
    assert result.cluster_size.tolist() == sizes
    assert result.groupby("cluster_id").name.transform("size").tolist() == sizes
    assert len(matcher.pairs(frame)) == sizes.count(2) // 2


@pytest.mark.parametrize(
    ("engine_name", "case"),
    [*(("pandas", case) for case in EDGE_CASES), ("spark", "no rows"), ("spark", "only blanks")],
)
def test_edge_inputs_link_to_nothing(request, engine_name, case):
    """On Spark, the cases that leave a stage without rows. The others differ only in how a column is read."""
    engine, (names, _) = ENGINES[engine_name](request), EDGE_CASES[case]
    frame = pd.DataFrame({"name": pd.Series(names, dtype=None if names else object)})
    assert engine.link(frame, REGISTER).match_status.tolist() == ["none"] * len(names)
    assert engine.link(REGISTER.head(2), frame).match_status.tolist() == ["none", "none"]


@pytest.mark.parametrize("names", [names for names, _ in EDGE_CASES.values()], ids=EDGE_CASES)
@pytest.mark.parametrize("id_", [None, "id"])
def test_edge_inputs_work_with_previous_and_decisions(names, id_):
    frame = pd.DataFrame({"name": pd.Series(names, dtype=object), "id": range(len(names))})
    first = matcher.Matches(frame, id=id_)
    second = matcher.Matches(frame, id=id_, previous=first.dedupe(), decisions=first.review(), keep="id:max")
    assert second.dedupe().cluster_id.tolist() == first.dedupe().cluster_id.tolist()
    assert second.changes().empty and second.review().empty
    assert len(second.golden()) == second.summary()["clusters"] == first.dedupe().cluster_id.nunique()
    assert "<html" in second.report()
    emptied = matcher.Matches(frame.head(0), id=id_, previous=first.dedupe())
    assert emptied.changes().change.tolist() == ["gone"] * len(second.golden())
    links = matcher.Reference(frame, id=id_).score(frame, id=id_, one_to_one=True, decisions=first.review())
    assert links.summary()["rows"] == len(links.link()) == len(names) <= len(links.link(top=2))
    assert set(links.review().merged) <= {"no"}


def test_pairs_rejects_clustering_options():
    with pytest.raises(MatcherError, match="goes with dedupe"):
        matcher.pairs(VENDORS, previous=VENDORS)


CANONICAL_CASES = [
    ["Quillon Forge", "Quillon Forge", "Quillon Forge Inc"],
    ["Quillon Forge Inc", "Quillon Forge"],
    ["Quillon Forge Inc", "QUILLON FORGE INC"],
    ["Quillon Forge", *["Quillon Forge Inc - DO NOT USE"] * 2],
    ["Müller Quillon GmbH", "MÃ¼ller Quillon GmbH"],
    ["Quillon & Sons Ltd", "Quillon &amp; Sons Ltd"],
    ["Quillon Staffing Solutions", "Quillon Staffing Soltuions Inc"],
]


@pytest.mark.parametrize("names", CANONICAL_CASES)
def test_first_name_is_canonical(names):
    assert set(matcher.dedupe(pd.DataFrame({"name": names})).canonical_name) == {names[0]}


def test_first_name_is_canonical_on_spark(spark_engine):
    """Every case in one job, each with a brand of its own."""
    brands = ["Ashvale", "Brindlow", "Corvath", "Dunmere", "Elstow", "Fennick", "Galdry"]
    cases = [
        [name.replace("Quillon", brand).replace("QUILLON", brand.upper()) for name in names]
        for brand, names in zip(brands, CANONICAL_CASES, strict=True)
    ]
    result = spark_engine.dedupe(pd.DataFrame({"name": [name for names in cases for name in names]}))
    assert result.canonical_name.tolist() == [names[0] for names in cases for _ in names]


def test_a_repeated_index_is_kept():
    frame = pd.DataFrame({"name": ["Quillon Forge", "Bramble Dairy", "QUILLON FORGE"]}, index=["x", "x", "y"])
    result = matcher.dedupe(frame)
    assert result.index.tolist() == ["x", "x", "y"]
    assert result.cluster_size.tolist() == [2, 1, 2]
    assert matcher.link(frame, frame.head(2)).ref_name.tolist() == ["Quillon Forge", "Bramble Dairy", "Quillon Forge"]


def test_a_result_is_valid_input(engine, clusters):
    second = engine.dedupe(clusters)
    assert second.input_cluster_id.equals(clusters.cluster_id)
    assert second.canonical_name.equals(clusters.canonical_name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "nmae"}, "no column 'nmae'"),
        ({"threshold": 1.5}, "threshold"),
        ({"threads": 0}, "threads"),
        ({"id": "city"}, "every row needs a unique id"),
        ({"id": "phone"}, "is blank in"),
        ({"level": "planet"}, "level"),
        ({"previous": REGISTER}, "no column 'cluster_id'"),
        ({"decisions": REGISTER}, "no column 'decision'"),
        ({"decisions": 5}, "DataFrame or a path"),
        ({"keep": "city"}, "COLUMN:max"),
    ],
)
def test_invalid_option_raises_with_its_cause(engine, options, message):
    with pytest.raises(MatcherError, match=message):
        engine.dedupe(VENDORS, **options)
