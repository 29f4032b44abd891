"""Run matcher and string_grouper 0.8 side by side, as whole processes from CSV to CSV.

    python benchmarks/side_by_side.py NAMES.csv [--rows 1000 100000 0] [--job dedupe|link|cosine] [--runs 3]

The file needs a column called "name". --rows takes its first rows, and 0 all of them. link takes the first tenth as
queries and the rest as the reference. cosine times only the join, on a TF-IDF matrix of words, at 0.8.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from processes import format_stage_seconds, measure_matcher, measure_process

import matcher
from matcher.runtime.parallel import count_usable_cores

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
MAX_REPEATED_PEER_ROWS = 500_000  # on a longer list the peer takes minutes, and runs once


def install_peer(directory: Path) -> Path:
    python = directory / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "string_grouper==0.8.*"], check=True, capture_output=True)
    return python


def compare_joins(table: pd.DataFrame, peer: Path, directory: Path) -> None:
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    matrix = TfidfVectorizer().fit_transform(table["name"])
    sparse.save_npz(directory / "matrix.npz", matrix, compressed=False)
    matcher.cosine_pairs(matrix[:100], 0.8)
    start = time.perf_counter()
    pairs = matcher.cosine_pairs(matrix, 0.8).nnz
    seconds = time.perf_counter() - start
    peer_result = float(
        measure_process(
            peer, BENCHMARK_DIRECTORY / "peer.py", "cosine", count_usable_cores(), directory / "matrix.npz"
        ).output
    )
    print(f"cosine, {len(table):,} rows: matcher {seconds:.2f} s for all {pairs:,} pairs; ", end="")
    print(f"sp_matmul_rs {peer_result:.2f} s for the top 20; {peer_result / seconds:.1f}x")


def compare_commands(job: str, table: pd.DataFrame, peer: Path, directory: Path, run_count: int) -> None:
    parts = [table] if job == "dedupe" else [table[: len(table) // 10], table[len(table) // 10 :]]
    inputs, output = [directory / f"input{index}.csv" for index in range(len(parts))], directory / "output.csv"
    for part, path in zip(parts, inputs, strict=True):
        part.to_csv(path, index=False)
    matcher_runs, peer_runs = [], []
    for run_index in range(run_count):
        run, stages = measure_matcher(directory, job, *inputs, "--name", "name", "-o", output)
        matcher_runs.append(run)
        # A long run of the peer already averages over the machine's noise.
        if run_index == run_count // 2 or len(table) <= MAX_REPEATED_PEER_ROWS:
            peer_runs.append(
                measure_process(peer, BENCHMARK_DIRECTORY / "peer.py", job, count_usable_cores(), *inputs, output)
            )
    matcher_run, peer_run = statistics.median_low(matcher_runs), statistics.median_low(peer_runs)
    ratio = peer_run.seconds / matcher_run.seconds
    print(f"{job}, {len(table):,} rows: matcher {matcher_run}; string_grouper {peer_run}; {ratio:.1f}x")
    print(f"  {format_stage_seconds(stages)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[0])
    parser.add_argument("--job", choices=["dedupe", "link", "cosine"], default="dedupe")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the median of")
    parser.add_argument(
        "--peer", type=Path, help="a Python that has string_grouper; by default one is set up in build/"
    )
    args = parser.parse_args()
    peer = args.peer or install_peer(BENCHMARK_DIRECTORY.parent / "build/peer")
    table = pd.read_csv(args.names, dtype=str, keep_default_na=False)
    matcher.link(table[:1000], matcher.dedupe(table[:1000], "name"), "name")  # compiles, if that is still to do
    with tempfile.TemporaryDirectory() as directory:
        for rows in args.rows:
            if args.job == "cosine":
                compare_joins(table[: rows or None], peer, Path(directory))
            else:
                compare_commands(args.job, table[: rows or None], peer, Path(directory), args.runs)


if __name__ == "__main__":
    main()
