"""Read labeled datasets.

A dataset is a directory CATEGORY/NAME with `records.csv.gz` (id, name, entity), or with `queries.csv.gz` and
`reference.csv.gz` (id, name) and `truth.csv.gz` (query_id, reference_id). A register, in which every entity has one
record, measures false merges.
"""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

EXCLUDED_SOURCE = "opensecrets"  # its terms are probably non-commercial
_ABSENT_ENTITY_INTERVAL = 4


class LinkDataset(NamedTuple):
    name: str
    queries: pd.DataFrame
    reference: pd.DataFrame
    truth: pd.DataFrame


class DedupeDataset(NamedTuple):
    name: str
    records: pd.DataFrame

    def to_link_dataset(self) -> LinkDataset:
        """Use one record of three entities in four as the reference, and all other records as the queries."""
        shuffled = self.records.sample(frac=1, random_state=0)
        is_entity_present = pd.factorize(shuffled.entity)[0] % _ABSENT_ENTITY_INTERVAL > 0
        is_reference = ~shuffled.entity.duplicated().to_numpy() & is_entity_present
        queries, reference = shuffled[~is_reference], shuffled[is_reference]
        truth = queries.merge(reference, on="entity")[["id_x", "id_y"]].set_axis(["query_id", "reference_id"], axis=1)
        return LinkDataset(self.name, queries[["id", "name"]], reference[["id", "name"]], truth)


def read_string_table(path: Path) -> pd.DataFrame:
    """Read a CSV file with every value as a string."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def read_corpus_names(path: Path) -> "pd.Series[str]":
    """Read the column `name` of a background corpus, without the rows whose `source` is EXCLUDED_SOURCE."""
    table = read_string_table(path)
    return table["name"][table["source"] != EXCLUDED_SOURCE] if "source" in table else table["name"]


def load_datasets(directory: Path) -> list[DedupeDataset | LinkDataset]:
    """Load the name-only datasets under `directory`. Those with further columns label sites, not companies."""
    datasets: list[DedupeDataset | LinkDataset] = []
    for path in sorted(directory.glob("*/*/")):
        name = path.relative_to(directory).as_posix()
        tables = {file.name.partition(".")[0]: read_string_table(file) for file in path.glob("*.csv*")}
        if "records" in tables and set(tables["records"]) == {"id", "name", "entity"}:
            datasets.append(DedupeDataset(name, tables["records"]))
        elif "queries" in tables and set(tables["queries"]) == {"id", "name"}:
            datasets.append(LinkDataset(name, tables["queries"], tables["reference"], tables["truth"]))
    return datasets


def read_labeled_pairs(path: Path) -> pd.DataFrame:
    """Read lines of `A = B` or `A ≠ B` into the columns left, right and is_match. Skip `#` and `[section]` lines."""
    lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith(("#", "["))]
    pairs = pd.DataFrame([re.split(" ([=≠]) ", line) for line in lines], columns=["left", "operator", "right"])
    return pairs[["left", "right"]].assign(is_match=pairs.operator == "=")
