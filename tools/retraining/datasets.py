"""Read labeled datasets, and derive more from them.

A dataset is a directory CATEGORY/NAME with `records.csv.gz` (id, name, entity), or with `queries.csv.gz` and
`reference.csv.gz` (id, name) and `truth.csv.gz` (query_id, reference_id). A register, in which every entity has one
record, measures false merges.

A knowledge file, `knowledge_NAME.csv.gz`, has the columns name, entity and type, and may have town and country. An
entity's names are matches. Blocking finds the hard non-matches: its parent, its siblings and its town's other entities.
"""

import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from matcher.names.normalization.tokenizer import normalize_plain_text
from matcher.names.word_roles import ORGANIZATION_TYPE, load_word_roles
from matcher.runtime.arrays import to_string_array
from matcher.runtime.hashing import hash_strings

EXCLUDED_SOURCE = "opensecrets"  # its terms are probably non-commercial
_MAIN_NAME_TYPES = ("label", "legal")
_KNOWLEDGE_LIST_ROW_COUNT = 25_000  # the size of a usual ledger
_KNOWLEDGE_LIST_COUNT = 4  # for each file
_SHORT_FORM_LIST_COUNT = 12  # for each file
_SHORT_FORM_ROW_COUNT = 400
_OTHER_QUERY_COUNT = 1000  # organizations of other types, which have no match


class LinkDataset(NamedTuple):
    name: str
    queries: pd.DataFrame
    reference: pd.DataFrame  # an id may have several rows
    truth: pd.DataFrame


class DedupeDataset(NamedTuple):
    name: str
    records: pd.DataFrame

    def to_link_dataset(self, absent_interval: int = 4, seed: int = 0) -> LinkDataset:
        """Use one record of each entity as the reference, and all other records as the queries.

        One entity in `absent_interval` is left out of the reference, so that its queries have no match.
        """
        shuffled = self.records.sample(frac=1, random_state=seed)
        is_entity_present = pd.factorize(shuffled.entity)[0] % absent_interval > 0
        is_reference = ~shuffled.entity.duplicated().to_numpy() & is_entity_present
        return build_link_dataset(self.name, shuffled[~is_reference], shuffled[is_reference])


Dataset = DedupeDataset | LinkDataset


def build_link_dataset(name: str, queries: pd.DataFrame, reference: pd.DataFrame) -> LinkDataset:
    """Label `queries` against `reference`. Both have the columns id, name and entity."""
    truth = queries.merge(reference, on="entity")[["id_x", "id_y"]].set_axis(["query_id", "reference_id"], axis=1)
    return LinkDataset(name, queries[["id", "name"]], reference[["id", "name"]], truth)


def read_string_table(path: Path) -> pd.DataFrame:
    """Read a CSV file with every value as a string."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def read_corpus_names(path: Path) -> "pd.Series[str]":
    """Read the column `name` of a background corpus, without the rows whose `source` is EXCLUDED_SOURCE."""
    table = read_string_table(path)
    return table["name"][table["source"] != EXCLUDED_SOURCE] if "source" in table else table["name"]


def load_datasets(directory: Path) -> list[Dataset]:
    """Load the name-only datasets under `directory`. Those with further columns label sites, not companies."""
    datasets: list[Dataset] = []
    for path in sorted(directory.glob("*/*/")):
        name = path.relative_to(directory).as_posix()
        tables = {file.name.partition(".")[0]: read_string_table(file) for file in path.glob("*.csv*")}
        if "records" in tables and set(tables["records"]) == {"id", "name", "entity"}:
            datasets.append(DedupeDataset(name, tables["records"]))
        elif "queries" in tables and set(tables["queries"]) == {"id", "name"}:
            datasets.append(LinkDataset(name, tables["queries"], tables["reference"], tables["truth"]))
    return datasets


def _compute_checksums(values: "pd.Series[str]") -> "pd.Series[int]":
    return values.map(lambda value: zlib.crc32(value.encode()))


def _link_to_main_names(name: str, queries: pd.DataFrame, main_names: pd.DataFrame) -> LinkDataset:
    """Link `queries` to the `main_names` of two entities in three."""
    return build_link_dataset(name, queries, main_names[_compute_checksums(main_names.entity) % 3 > 0])


def _build_short_form_datasets(source: str, main_names: pd.DataFrame) -> Iterator[LinkDataset]:
    """Yield registers of one type of organization, with queries that omit the word for the type."""
    words = pd.Series(normalize_plain_text(to_string_array(list(main_names.name))).to_pylist(), main_names.index)
    occurrences = words.str.split().explode().dropna()
    counts = occurrences.value_counts()
    roles = load_word_roles().lookup_roles(hash_strings(to_string_array(list(counts.index))))
    for word in counts.index[roles & ORGANIZATION_TYPE != 0][:_SHORT_FORM_LIST_COUNT]:
        rows = main_names.loc[occurrences.index[occurrences == word].unique()[:_SHORT_FORM_ROW_COUNT]]
        short_forms = words[rows.index].str.replace(rf"\b{word}\b( of\b)?", "", regex=True)
        others = main_names[~main_names.index.isin(occurrences.index[occurrences == word])][:_OTHER_QUERY_COUNT]
        queries = pd.concat([rows.assign(name=short_forms), others])
        yield _link_to_main_names(f"short_forms/{source}/{word}", queries, rows)


def load_knowledge_datasets(directory: Path, excluded_countries: Collection[str] = ()) -> Iterator[Dataset]:
    """Yield lists to dedupe and to link from each knowledge file. A town's entities stay in one list."""
    for path in sorted(directory.glob("knowledge_*.csv*")):
        source = path.name.partition(".")[0].removeprefix("knowledge_")
        rows = read_string_table(path).assign(id=lambda table: table.index)
        if "country" in rows:
            rows = rows[~rows.country.isin(excluded_countries)]
        list_count = len(rows) // _KNOWLEDGE_LIST_ROW_COUNT + 1
        list_indices = _compute_checksums(rows["town" if "town" in rows else "entity"]) % list_count
        is_main = rows.type.isin(_MAIN_NAME_TYPES) & ~rows.duplicated(["entity", "type"])
        for index in range(min(list_count, _KNOWLEDGE_LIST_COUNT)):
            is_in_list = list_indices == index
            # Without its expansion, an acronym is no more a match in a list than any other acronym.
            yield DedupeDataset(f"knowledge/{source}/{index}", rows[is_in_list & (rows.type != "acronym")])
            name = f"knowledge_link/{source}/{index}"
            yield _link_to_main_names(name, rows[is_in_list & ~is_main], rows[is_in_list & is_main])
        yield from _build_short_form_datasets(source, rows[is_main])


def read_labeled_pairs(path: Path) -> pd.DataFrame:
    """Read lines of `A = B` or `A ≠ B` into the columns left, right and is_match. Skip `#` and `[section]` lines."""
    lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith(("#", "["))]
    pairs = pd.DataFrame([re.split(" ([=≠]) ", line) for line in lines], columns=["left", "operator", "right"])
    return pairs[["left", "right"]].assign(is_match=pairs.operator == "=")
