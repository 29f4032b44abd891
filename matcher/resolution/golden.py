"""The golden list: the surviving row of each cluster."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matcher.io.tables.conversion import to_strings
from matcher.io.tables.result_columns import append_result_columns
from matcher.names.normalization.flags import IS_RETIRED
from matcher.resolution.clustering.result import ClusterResult
from matcher.resolution.clustering.survivorship import inspect_rows, join_member_ids, mark_blank_values
from matcher.resolution.dedupe import DedupeRun


def build_golden_list(run: DedupeRun, clusters: ClusterResult, fill_columns: Sequence[Hashable]) -> pd.DataFrame:
    """Return the surviving rows. A blank in `fill_columns` takes the value of the best active member with one."""
    table = run.table
    survivors = run.select_survivors(clusters)
    rows = np.flatnonzero(survivors == np.arange(len(survivors)))
    frame = table.frame.take(rows)
    names = run.scored.table.names
    rules = names.lexicon.rules
    for column_name in fill_columns:
        column = table.frame[column_name]
        is_blank = mark_blank_values(column, rules.placeholders)
        members = np.flatnonzero(~is_blank & is_blank[survivors])
        _, is_retired = inspect_rows(table.frame.take(members), rules.placeholders, rules.retired_markers)
        members = members[~is_retired & (names.normalized.annotation_flags[members] & IS_RETIRED == 0)]
        value_rows = np.arange(len(table))
        value_rows[survivors[members]] = clusters.select_best_rows(table, run.keep_ranks, members)
        frame = frame.copy(deep=False)
        frame[column_name] = column.take(value_rows[rows]).set_axis(frame.index)

    columns = {
        "cluster_id": clusters.ids.take(rows),
        "cluster_size": clusters.sizes[rows],
        "canonical_name": clusters.canonical_names.take(rows),
    }
    if table.id_column is not None:
        ids = to_strings(table.frame[table.id_column])
        if table.source_column is not None:
            ids = pc.binary_join_element_wise(table.sources, ids, pa.scalar(":", ids.type))
        columns["member_ids"] = join_member_ids(ids, survivors)
    columns |= {name: values.take(rows) for name, values in run.get_group_columns(clusters).items()}
    return append_result_columns(frame, columns)
