"""Time each feature through the command, through Python and through the app, and print Markdown tables.

    python benchmarks/features.py NAMES.csv [--rows 1000 0] [--runs 3] [--only REGEX]

--rows takes the first rows of the file; 0 is a million, the app's limit. Every column but the names is synthetic. A
link has the odd rows as its queries and the even rows as its reference. The app's times exclude the browser.
For a file format, Python only reads and writes the file.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pandas as pd
from processes import measure_process

import matcher
from matcher.cli.app.session import MAX_ROW_COUNT
from matcher.read import read_table
from matcher.write import write_table

COMMAND = (sys.executable, "-m", "matcher")
COMPARED = ["address", "postcode", "phone"]
MAX_NEW_ROW_COUNT = 1000
MIN_TRAINING_ROW_COUNT = 100_000  # a short sample of distinct names has too few matching pairs to train on


def measure_function(function: Callable[[], object], run_count: int) -> float:
    def measure_once() -> float:
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    return statistics.median(measure_once() for _ in range(run_count))


def write_tables(names: pd.Series) -> SimpleNamespace:
    """Build each input table, and write it to NAME.csv."""
    random, row_count = np.random.default_rng(0), len(names)
    plain = pd.DataFrame({"id": "V" + pd.RangeIndex(row_count).astype(str), "name": names})
    new_row_count = min(MAX_NEW_ROW_COUNT, row_count // 10)
    matches = matcher.Matches(plain[:-new_row_count], id="id")
    previous, review = matches.dedupe(), matches.review()
    # Seven in ten rows of a cluster share its address, postcode and phone.
    clusters = np.append(pd.factorize(previous.cluster_id)[0], np.arange(len(previous), row_count))
    sites = np.where(random.random(row_count) < 0.7, clusters, row_count + np.arange(row_count))
    house, street, postcode, phone, year = (
        pd.Series(random.integers(*bounds, 2 * row_count)[sites]).astype(str)
        for bounds in ((1, 9_999), (0, row_count), (10_000, 99_999), (2 * 10**9, 10**10), (1990, 2026))
    )
    address = house + " " + names.str.partition(" ")[0].to_numpy()[street.astype(int)] + " Street"
    tables = SimpleNamespace(
        plain=plain,
        wide=plain.assign(address=address, postcode=postcode, phone=phone),
        ledger=plain.assign(amount=[f"${value:,.2f}" for value in random.lognormal(7, 2, row_count)]),
        previous=previous,
        new=plain[-new_row_count:],
        decisions=review.assign(decision="no"),
        judgments=review[["left_name", "right_name"]].assign(probability=0.11),
        queries=plain.assign(paid="2015-06-30")[1::2],
        register=plain.assign(opened=year + "-01-01", closed="")[::2],
        aliases=pd.DataFrame({"id": plain.id, "alias": names + " Group"})[::20],
    )
    for name, table in vars(tables).items():
        write_table(table, f"{name}.csv")
    write_table(plain, "plain.parquet")
    write_table(plain, "plain.xlsx")
    plain.to_json("plain.json", orient="records")
    return tables


def list_features(tables: SimpleNamespace) -> dict[str, tuple[str, Callable[[], object]]]:
    """Return each feature's command line, and the Python call that does the same on tables in memory."""
    plain, previous = tables.plain, tables.previous

    def dedupe(flags: str, method: str = "dedupe", table: str = "plain", **keywords: object) -> tuple[str, Callable]:
        line = f"dedupe {table}.csv --id id -o out.csv {flags}"
        return line, lambda: getattr(matcher.Matches(getattr(tables, table), id="id", **keywords), method)()

    def link(flags: str, **keywords: object) -> tuple[str, Callable]:
        line = f"link queries.csv register.csv --ref-id id -o out.csv {flags}"
        return line, lambda: matcher.link(tables.queries, tables.register, ref_id="id", **keywords)

    def convert(input_file: str, output_file: str) -> tuple[str, Callable]:
        line = f"dedupe {input_file} --id id -o {output_file}"
        return line, lambda: write_table(read_table(input_file).frame, output_file)

    features = {
        "`dedupe`": dedupe(""),
        "`--threads 1`": dedupe("--threads 1", threads=1),
        "`--compare`, three columns": dedupe(" --compare ".join(["", *COMPARED]), table="wide", compare=COMPARED),
        "`--review`": dedupe("--review review.csv", "review"),
        "`--report`": dedupe("--report report.html", "report"),
        "`--decisions`": dedupe("--decisions decisions.csv", decisions=tables.decisions),
        "`--judgments`": dedupe("--judgments judgments.csv", judgments=tables.judgments),
        "`--previous`": dedupe("--previous previous.csv", previous=previous),
        f"`--append`, {len(tables.new):,} rows": dedupe(
            "--previous previous.csv --append", table="new", previous=previous, append=True
        ),
        "`--golden`": dedupe("--golden golden.csv", "golden"),
        "`--groups`, `--totals`": dedupe(
            "--groups --amount amount --totals totals.csv", "totals", "ledger", amount="amount", groups=True
        ),
        "Two inputs": (
            "dedupe queries.csv register.csv -o out.csv",
            lambda: matcher.dedupe([tables.queries, tables.register]),
        ),
        "`pairs`": ("pairs plain.csv -o out.csv", lambda: matcher.pairs(plain)),
        "`link`": link(""),
        "`--aliases`": link("--aliases aliases.csv", aliases=tables.aliases),
        "`--prefer`": link("--prefer opened:max", prefer="opened:max"),
        "`--valid`": link("--valid paid=opened:closed", valid="paid=opened:closed"),
        "`index`": ("index register.csv -o index", lambda: matcher.Reference(tables.register).save("index")),
        f"`link`, {len(tables.new):,} rows to the `index`": (
            "link new.csv index -o out.csv",
            lambda: matcher.link(tables.new, "index"),
        ),
        "`normalize`": ("normalize plain.csv -o out.csv", lambda: matcher.normalize(plain)),
        "`suggest-rules`": ("suggest-rules plain.csv -o rules.toml", lambda: matcher.terms.suggest_rules(plain)),
        "`train`": (
            "train previous.csv --name name --truth cluster_id -o model.json",
            lambda: matcher.train(previous, "name", truth="cluster_id"),
        ),
        "JSON input": convert("plain.json", "out.csv"),
        "Parquet in and out": convert("plain.parquet", "out.parquet"),
        "xlsx in and out": convert("plain.xlsx", "out.xlsx"),
    }
    if len(plain) < MIN_TRAINING_ROW_COUNT:
        del features["`train`"]
    return features


def measure_app(tables: SimpleNamespace, *table_names: str) -> list[float]:
    """Return the seconds until the setup form has its previews, for the first result, and for one decision."""
    files = [f"{name}.csv" for name in table_names]
    choices = {"register": "".join(files[1:]), "columns": [{"role": "name", "byFile": dict.fromkeys(files, "name")}]}
    row = ["no", *(getattr(tables, table_names[index]).name.iloc[index] for index in (0, -1))]
    edit = {"deletedRows": [], "header": ["decision", "left_name", "right_name"], "rows": [row]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    times = [time.perf_counter()]

    def send_request(path: str, body: object = None) -> dict:
        return json.load(opener.open(url + path, body and json.dumps(body).encode()))

    with tempfile.TemporaryDirectory() as directory:
        command = [*COMMAND, "app", *files, "--no-browser", "--directory", directory]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"http\S+", process.stdout.readline())[0]
                send_request("setup")
                times.append(time.perf_counter())
                send_request("run", choices)
                revision = send_request("result")["app"]["revision"]
                times.append(time.perf_counter())
                send_request("decisions", edit | {"revision": revision})
                times.append(time.perf_counter())
            finally:
                process.terminate()
    return np.diff(times).tolist()


def print_tables(names: pd.Series, run_count: int, pattern: str) -> None:
    tables = write_tables(names)
    print(f"\n| {len(names):,} rows | Command | Python, warm |\n|---|---:|---:|")
    for feature, (line, function) in list_features(tables).items():
        if re.search(pattern, feature):
            runs = sorted(measure_process(*COMMAND, *line.split()) for _ in range(run_count))
            print(f"| {feature} | {runs[run_count // 2]} | {measure_function(function, run_count):.2f} s |", flush=True)
    if re.search(pattern, "The app"):
        print(f"\n| The app, {len(names):,} rows | Load | First result | One decision |\n|---|---:|---:|---:|")
        for job, table_names in (("dedupe", ["plain"]), ("link", ["queries", "register"])):
            medians = np.median([measure_app(tables, *table_names) for _ in range(run_count)], axis=0)
            print(f"| {job} | {' | '.join(f'{seconds:.2f} s' for seconds in medians)} |", flush=True)


def print_latencies(names: pd.Series, skip_first_run: bool) -> None:
    print(f"| Latency | Time |\n|---|---:|\n| `--help` | {measure_process(*COMMAND, '--help')} |")
    if not skip_first_run:
        names[:1000].to_csv("small.csv", index=False)
        first_run = measure_process("env", "NUMBA_CACHE_DIR=cache", *COMMAND, "dedupe", "small.csv", "-o", "out.csv")
        print(f"| The first run, on 1,000 names | {first_run} |")
    reference = matcher.Reference(names)
    for label, function in {
        "A warm `dedupe` of 100 names": lambda: matcher.dedupe(names.sample(100)),
        f"One query against {len(names):,} names": lambda: reference.link(names.sample() + " Inc"),
    }.items():
        print(f"| {label} | {1e3 * measure_function(function, 31):.1f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 0])
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--only", default="", help='time only the features that match this regex, or "The app"')
    parser.add_argument("--skip-first-run", action="store_true", help="do not time a run that compiles the kernels")
    args = parser.parse_args()
    names = pd.read_csv(args.names, dtype=str, keep_default_na=False)["name"]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        print_latencies(names[:10_000], args.skip_first_run)
        for row_count in args.rows:
            print_tables(names[: row_count or MAX_ROW_COUNT], args.runs, args.only)


if __name__ == "__main__":
    main()
