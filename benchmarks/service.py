"""Measure a saved index and the reconciliation service, on loopback.

    python benchmarks/service.py NAMES.csv [--queries 20000]

The file's "name" column is the reference. The queries are random names of it, a third of them with a typo. Resident
memory comes from /proc, so this needs Linux.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from processes import measure_process
from shapes import add_typo

import matcher

COMMAND = (sys.executable, "-m", "matcher")
CLIENT_COUNT = 8
BATCH_SIZE = 10
ROUND_COUNT = 4


def measure_index(names: Path, queries: list[str], directory: Path) -> None:
    pd.DataFrame({"name": queries[:50]}).to_csv(directory / "queries.csv", index=False)
    print("index:", measure_process(*COMMAND, "index", names, "--name", "name", "-o", directory / "index"))
    print(f"size: {sum(path.stat().st_size for path in (directory / 'index').iterdir()) / 2**20:,.0f} MB")
    outputs = []
    for label, reference in (("the file", names), ("the index", directory / "index")):
        arguments = ("link", directory / "queries.csv", reference, "--name", "name", "-o", directory / "out.csv")
        print(f"50 queries against {label}:", sorted(measure_process(*COMMAND, *arguments) for _ in range(3))[1])
        outputs.append((directory / "out.csv").read_bytes())
    assert outputs[0] == outputs[1]


def run_client(port: int, queries: list[str]) -> tuple[list[str], list[float]]:
    """Return each query's matched name or "", and each batch's latency."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    matches, latencies = [], []
    for start in range(0, len(queries), BATCH_SIZE):
        batch = {index: {"query": name} for index, name in enumerate(queries[start : start + BATCH_SIZE])}
        start_time = time.perf_counter()
        connection.request("POST", "/", urlencode({"queries": json.dumps(batch)}).encode())
        answers = json.load(connection.getresponse()).values()
        latencies.append(time.perf_counter() - start_time)
        matches += ["".join(entry["name"] for entry in answer["result"] if entry["match"]) for answer in answers]
    return matches, latencies


def measure_service(index: Path, queries: list[str]) -> None:
    with subprocess.Popen([*COMMAND, "serve", index, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(next(match[1] for line in process.stderr if (match := re.search(r":(\d+)/", line))))
            matches = []
            for round_queries in np.array_split(np.array(queries, object), ROUND_COUNT):
                start_time = time.perf_counter()
                with ThreadPoolExecutor(CLIENT_COUNT) as pool:
                    parts = np.array_split(round_queries, CLIENT_COUNT)
                    results = list(pool.map(lambda part: run_client(port, list(part)), parts))
                rate = len(round_queries) / (time.perf_counter() - start_time)
                matches += [name for names, _ in results for name in names]
                latency = np.percentile(np.concatenate([latencies for _, latencies in results]), 99)
                private_kilobytes = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
                print(f"{rate:,.0f} queries/s, p99 {1e3 * latency:.0f} ms, {int(private_kilobytes) >> 10} MB private")
        finally:
            process.terminate()
    assert matches == matcher.link(queries, index).ref_name.fillna("").tolist()
    print(f"All {len(queries):,} answers equal those of link; {sum(map(bool, matches)):,} are matches.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("--queries", type=int, default=20_000)
    arguments = parser.parse_args()
    names = pd.read_csv(arguments.names, dtype=str, keep_default_na=False)["name"]
    sample = names.sample(arguments.queries, replace=True, random_state=0)
    queries = [name if index % 3 else add_typo(name) for index, name in enumerate(sample)]
    with tempfile.TemporaryDirectory() as directory:
        measure_index(arguments.names, queries, Path(directory))
        measure_service(Path(directory, "index"), queries)


if __name__ == "__main__":
    main()
