"""Rebuild `rules/brands.csv.gz`, the names of well-known brands and companies, each with the group that it belongs to.

    python tools/build_brands.py DIRECTORY

DIRECTORY has three tables with the columns name, entity and type: knowledge_osm_brands.csv.gz (the OpenStreetMap name
suggestion index), knowledge_ror.csv.gz (the Research Organization Registry) and knowledge_gdpr_companies.csv.gz
(Datenanfragen.de). Run it from a checkout that is installed as editable.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import matcher
from matcher.resolution.groups.knowledge import (
    ALIAS,
    BRAND,
    BRANDS_FILE,
    COMPANY,
    MAX_PREFIX_LENGTH,
    load_background_counts,
)
from matcher.resolution.groups.name_list import MAX_ACRONYM_LENGTH
from matcher.runtime.arrays import to_string_array
from matcher.runtime.hashing import hash_strings
from retraining.datasets import read_string_table
from retraining.output import write_builtin_file

MAX_PARENT_LEVELS = 6
COUNTRY_SUFFIX = r"\s*\([^()]*\)$"  # the registry writes "Ford (Germany)"


def find_root_labels(table: pd.DataFrame, is_label: "pd.Series[bool]") -> "pd.Series[str]":
    """Return for each row the label of its entity's ultimate parent in `table`."""
    labels = table[is_label].sort_values("name").drop_duplicates("entity").set_index("entity")
    parents = labels.parent[labels.parent.isin(labels.index)].to_dict()
    roots = table.entity
    for _ in range(MAX_PARENT_LEVELS):
        roots = roots.map(lambda entity: parents.get(entity, entity))
    return roots.map(labels.name)


def read_map_brands(path: Path) -> pd.DataFrame:
    """A brand's operator is often a contractor, so it is not taken for its parent."""
    table = read_string_table(path).assign(parent="")
    is_label = table.type == "label"
    kinds = table.category.map({"brand": BRAND, "operator": COMPANY}).where(is_label, ALIAS)
    return table.assign(group=find_root_labels(table, is_label), kind=kinds)[is_label | (table.category == "brand")]


def read_research_companies(path: Path) -> pd.DataFrame:
    """Keep the companies that have relatives or are in several countries. Most others are small, and have namesakes."""
    table = read_string_table(path)
    table = table[table.category.str.contains("company")]
    table = table.assign(name=table.name.str.replace(COUNTRY_SUFFIX, "", regex=True))
    is_label = table.type == "label"
    is_multinational = table.country.where(is_label).groupby(table.name.str.lower()).transform("nunique") > 1
    is_brand = is_label & (is_multinational | table.entity.isin(table.parent))
    table = table[(table.parent != "") | table.entity.isin(table.entity[is_brand])]
    is_label = table.type == "label"
    kinds = is_label.map({True: COMPANY, False: ALIAS}).mask(is_brand, BRAND)
    return table.assign(group=find_root_labels(table, is_label), kind=kinds)


def read_trade_names(path: Path) -> pd.DataFrame:
    table = read_string_table(path).assign(parent="")
    is_label = table.type == "legal"
    table = table.assign(group=find_root_labels(table, is_label), kind=is_label.map({True: COMPANY, False: ALIAS}))
    return table[(table.type != "domain") & table.entity.isin(table.entity[table.type == "brand"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    sources = [
        read_research_companies(directory / "knowledge_ror.csv.gz"),
        read_map_brands(directory / "knowledge_osm_brands.csv.gz"),
        read_trade_names(directory / "knowledge_gdpr_companies.csv.gz"),
    ]
    table = pd.concat([source.assign(source=index) for index, source in enumerate(sources)], ignore_index=True)
    table = table.dropna(subset="group")
    for column in ("name", "group"):
        table[f"{column}_key"] = matcher.normalize(table[column].tolist(), priors=False).normalized.to_numpy()
    table = table[table.name_key.str.count(r"\S+").between(1, MAX_PREFIX_LENGTH) & (table.group_key != "")]
    # "Ford Motor Company" is the group "Ford", since that brand starts it and a source gives both to one entity.
    brands = table[table.kind == BRAND].sort_values("name").drop_duplicates("name_key").set_index("name_key").name
    brand_of_group = {}
    for keys in sorted(set(zip(table.name_key, table.group_key, strict=True))):
        short, long = sorted(keys, key=len)
        if long.startswith(f"{short} ") and short in brands:
            brand_of_group[long] = short
    table["group_key"] = [brand_of_group.get(key, key) for key in table.group_key]
    table["group"] = table.group_key.map(brands).fillna(table.group)
    entry_counts = pd.concat([table.group_key, table.name_key[table.name_key != table.group_key]]).value_counts()
    table["fame"] = np.maximum(table.name_key.map(entry_counts), table.group_key.map(entry_counts))
    # Unrelated companies are called by the same few letters or dictionary word.
    key_hashes = hash_strings(to_string_array(table.name_key.tolist()))
    is_common = (table.name_key.str.count(r"\S") <= MAX_ACRONYM_LENGTH) & table.name_key.str.isascii()
    is_common |= load_background_counts().lookup_column("frequency", key_hashes) > 0
    table = table[(table.kind != ALIAS) | ~is_common]
    table = table.sort_values(["kind", "source", "name", "group"], ascending=[False, True, True, True])
    # A name keeps its strongest kind. It has no group if entries of that kind in its first source disagree.
    table = table[
        (table[["kind", "source"]] == table.groupby("name_key")[["kind", "source"]].transform("first")).all(axis=1)
    ]
    table["group"] = table.group.mask(table.groupby("name_key").group_key.transform("nunique") > 1, "")
    table = table.drop_duplicates("name_key").query(f"group != '' or kind != {ALIAS}")
    table["group"] = table.group.mask(table.name_key == table.group_key, "")
    text = table.sort_values(["group", "name"]).to_csv(
        columns=["name", "group", "kind", "fame"], index=False, lineterminator="\n"
    )
    write_builtin_file(BRANDS_FILE, text)


if __name__ == "__main__":
    main()
