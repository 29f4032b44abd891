import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import matcher
from matcher.io.tables.result_columns import append_result_columns, make_unique_names


def test_columns_are_appended_by_position_without_modifying_the_input():
    frame = pd.DataFrame({"name": ["a", "b"], 5: [1.0, 2.0]}, index=[7, 7])
    result = append_result_columns(frame, {"x": pd.Series([1, 2], index=[1, 0]), "y": pa.array(["p", None])})
    expected = pd.DataFrame({"name": ["a", "b"], 5: [1.0, 2.0], "x": [1, 2], "y": ["p", None]}, index=[7, 7])
    pd.testing.assert_frame_equal(result, expected)
    has_copy_on_write = int(pd.__version__.partition(".")[0]) >= 3
    assert np.shares_memory(result[5].to_numpy(), frame[5].to_numpy()) == has_copy_on_write
    result.iloc[0, 1] = 9.0
    assert frame.to_dict("list") == {"name": ["a", "b"], 5: [1.0, 2.0]}


def test_colliding_input_columns_are_renamed_on_every_run():
    frame = pd.DataFrame({"cluster_id": ["original"]})
    for run in ("first", "second"):
        frame = append_result_columns(frame, {"cluster_id": [run]})
    assert frame.iloc[0].to_dict() == {
        "input_cluster_id": "original",
        "input_cluster_id_2": "first",
        "cluster_id": "second",
    }


def test_unique_names_skip_reserved_and_generated_names():
    assert make_unique_names(["a", "b", "a", "b", "b_2"], ["a", "a_3"]) == ["a_2", "b", "a_4", "b_2", "b_2_2"]


NAMES = ["Quillon Forge Inc", "Quillon Forge, Inc.", "Bramble Dairy Ltd", "Zephyr Air"]
COLLIDING_COLUMNS = [["group_id"], ["survivor_id"], ["Match Score"], ["cluster_id"], ["cluster_id", "input_cluster_id"]]


def build_keyed_frame(column_names):
    return pd.DataFrame({name: [f"{name}-{row}" for row in "abcd"] for name in column_names} | {"name": NAMES})


@pytest.mark.parametrize("column_names", COLLIDING_COLUMNS)
def test_previous_rows_are_found_by_an_id_with_the_name_of_a_result_column(column_names):
    frame = build_keyed_frame(column_names)
    previous = matcher.dedupe(frame, id=column_names[0], groups=True)
    assert matcher.Matches(frame, id=column_names[0], groups=True, previous=previous).changes().empty


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize("column_names", COLLIDING_COLUMNS)
def test_append_keeps_input_columns_with_the_names_of_result_columns(column_names, groups):
    frame = build_keyed_frame(column_names)
    previous = matcher.dedupe(frame[:3], groups=groups)
    result = matcher.dedupe(frame[3:], previous=previous, append=True, groups=groups)
    assert list(result.columns) == list(previous.columns)
    assert result.iloc[:, : frame.shape[1]].to_numpy().tolist() == frame.to_numpy().tolist()


def test_decision_in_a_dedupe_result_refers_to_the_renamed_name_column():
    frame = pd.DataFrame({"canonical_name": [*NAMES, "QUILLON FORGE INC"]})
    result = matcher.dedupe(frame)
    is_removed = (result.input_canonical_name != result.canonical_name) & (result.index < 2)
    decisions = result.assign(decision=is_removed.map({True: "no", False: ""}))
    sizes = matcher.dedupe(frame, decisions=decisions).cluster_size
    assert sizes[is_removed].tolist() == [1] and sizes[4] == 2


def test_decision_in_a_link_result_refers_to_the_renamed_name_column():
    queries, reference = pd.DataFrame({"ref_Name": NAMES[1:3]}), pd.DataFrame({"Name": NAMES[::2]})
    decisions = matcher.link(queries, reference).assign(decision=["no", ""])
    assert matcher.link(queries, reference, decisions=decisions).match_status.tolist() == ["none", "match"]
