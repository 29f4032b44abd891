"""Time each feature through the command and through Python, and the startup latency.

    python benchmarks/features.py NAMES.csv [--rows 1000 0]

--rows takes the first rows of the file, and 0 all of them. Addresses, postcodes and phones are made up.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from processes import measure_process

import matcher
from matcher.read import read_table
from matcher.write import write_table

COMMAND = (sys.executable, "-m", "matcher")
COMPARED = ["address", "postcode", "phone"]
SHEET_ROWS = 1_048_575
MIN_TRAINING_ROWS = 100_000  # a short sample of distinct names has too few matching pairs to train on


def measure_function(function: Callable[[], object], repeat_count: int = 1) -> float:
    def measure_once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return statistics.median(measure_once() for _ in range(repeat_count))


def build_vendor_table(names: pd.Series) -> pd.DataFrame:
    """The rows of a cluster share their other cells seven times in ten."""
    random, rows = np.random.default_rng(0), len(names)
    site = np.where(
        random.random(rows) < 0.7, pd.factorize(matcher.dedupe(names).cluster_id)[0], rows + np.arange(rows)
    )
    house, street, postcode, phone = (
        pd.Series(random.integers(low, high, 2 * rows)[site]).astype(str)
        for low, high in ((1, 9_999), (0, rows), (10_000, 99_999), (2_000_000_000, 9_999_999_999))
    )
    address = house + " " + names.str.partition(" ")[0].to_numpy()[street.astype(int)] + " Street"
    return pd.DataFrame(
        {
            "id": "V" + pd.RangeIndex(rows).astype(str),
            "name": names,
            "address": address,
            "postcode": postcode,
            "phone": phone,
        }
    )


def measure_features(names: pd.Series) -> None:
    table = build_vendor_table(names)
    names_only = table[["id", "name"]]
    previous_matches = matcher.Matches(names_only[: len(names_only) * 9 // 10], "name", id="id")
    previous, decisions = previous_matches.dedupe(), previous_matches.review().assign(decision="no")
    dollars = np.random.default_rng(0).lognormal(7, 2, len(table))
    amounts = names_only.assign(amount=[f"${value:,.2f}" for value in dollars])
    halves = [names_only[::2], names_only[1::2]]
    for frame, path in (
        (amounts, "amounts.csv"),
        (halves[0], "first.csv"),
        (halves[1], "second.csv"),
        (table, "wide.csv"),
        (names_only, "in.csv"),
        (names_only, "in.parquet"),
        (names_only[:SHEET_ROWS], "in.xlsx"),
        (previous, "previous.csv"),
        (decisions, "decisions.csv"),
    ):
        write_table(frame, path)
    dedupe, compare = "dedupe in.csv -o out.csv", " ".join(f"--compare {column}" for column in COMPARED)
    features: dict[str, tuple[str, Callable[[], object] | None]] = {
        "dedupe": (dedupe, lambda: matcher.dedupe(names_only)),
        "--threads 1": (f"{dedupe} --threads 1", lambda: matcher.dedupe(names_only, threads=1)),
        "pairs": ("pairs in.csv -o out.csv", lambda: matcher.pairs(names_only)),
        "--compare, three columns": (
            f"dedupe wide.csv -o out.csv {compare}",
            lambda: matcher.dedupe(table, compare=COMPARED),
        ),
        "--previous": (
            f"{dedupe} --id id --previous previous.csv",
            lambda: matcher.dedupe(names_only, id="id", previous=previous),
        ),
        "--decisions": (
            f"{dedupe} --id id --decisions decisions.csv",
            lambda: matcher.dedupe(names_only, id="id", decisions=decisions),
        ),
        "--golden": (f"{dedupe} --id id --golden golden.csv", lambda: matcher.Matches(names_only, id="id").golden()),
        "--groups, --totals": (
            "dedupe amounts.csv -o out.csv --groups --amount amount --totals totals.csv",
            lambda: matcher.Matches(amounts, amount="amount", groups=True).totals(),
        ),
        "Two inputs": ("dedupe first.csv second.csv -o out.csv", lambda: matcher.dedupe(halves)),
        "--report": (f"{dedupe} --report report.html", lambda: matcher.Matches(names_only).report()),
        "suggest-rules": ("suggest-rules in.csv -o rules.toml", lambda: matcher.terms.suggest_rules(names_only)),
        "train": (
            "train previous.csv --name name --truth cluster_id -o model.json",
            lambda: matcher.train(previous, "name", truth="cluster_id"),
        ),
        "Parquet in and out": ("dedupe in.parquet -o out.parquet", None),
        "xlsx in and out": ("dedupe in.xlsx -o out.xlsx", None),
    }
    if len(table) < MIN_TRAINING_ROWS:
        del features["train"]
    print(f"\n| {len(table):,} rows | Command | Python, warm |\n|---|---|---|")
    for feature, (line, function) in features.items():
        warm = f"{measure_function(function):.2f} s" if function else ""
        print(f"| {feature} | {measure_process(*COMMAND, *line.split())} | {warm} |", flush=True)

    matcher_seconds = measure_function(lambda: write_table(read_table("in.csv").frame, "out.csv"), 5)
    pyarrow_seconds = measure_function(lambda: pyarrow.csv.write_csv(pyarrow.csv.read_csv("in.csv"), "out.csv"), 5)
    ratio = matcher_seconds / pyarrow_seconds
    print(f"\nReading and writing the CSV: {matcher_seconds:.3f} s, {ratio:.1f} times plain pyarrow")
    reference, queries = matcher.Reference(names_only), itertools.cycle(names[:101] + " Inc")
    one_query = measure_function(lambda: reference.link([next(queries)]), 101)
    print(f"One query against the prepared reference: {1e3 * one_query:.1f} ms")


def measure_startup(names: pd.Series, skip_first_run: bool) -> None:
    names[:1000].to_csv("small.csv", index=False)
    print(f"--help: {measure_process(*COMMAND, '--help')}")
    if not skip_first_run:
        empty_cache = ("env", f"NUMBA_CACHE_DIR={os.getcwd()}/cache")
        print(f"First run: {measure_process(*empty_cache, *COMMAND, 'dedupe', 'small.csv', '-o', 'out.csv')}")
    print(f"Warm dedupe of 100 names: {1e3 * measure_function(lambda: matcher.dedupe(names.sample(100)), 31):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 0])
    parser.add_argument("--skip-first-run", action="store_true", help="do not time a run that compiles the kernels")
    args = parser.parse_args()
    names = pd.read_csv(args.names, dtype=str, keep_default_na=False)["name"]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure_startup(names[:10_000], args.skip_first_run)
        for rows in args.rows:
            measure_features(names[: rows or None])


if __name__ == "__main__":
    main()
