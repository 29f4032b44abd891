"""Helpers that several test modules share."""

from pathlib import Path

import pandas as pd

import matcher

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "sample_data"


def read_csv(file):
    """Read every value as text, with "" for a blank."""
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def read_sample(file_name):
    return read_csv(SAMPLE_DIRECTORY / file_name)


def get_cluster_labels(result):
    """Return each row's cluster, numbered in order of first appearance."""
    return pd.factorize(result.cluster_id)[0].tolist()


def compute_labels(data, **options):
    return get_cluster_labels(matcher.dedupe(data, **options))


def cluster_rows(names, level="company", *, within=None, **columns):
    """Return the cluster labels of `names`, with every column but `within` compared."""
    frame = pd.DataFrame({"name": names, **columns})
    compare = [column for column in columns if column != within]
    return compute_labels(frame, name="name", compare=compare, level=level, within=within)


def score_first_pair(names, **columns):
    result = matcher.pairs(pd.DataFrame({"name": names, **columns}), "name", compare=list(columns), threshold=0.01)
    return result.match_score[(result.left_row == 0) & (result.right_row == 1)].sum()
