"""Time `dedupe` on lists in other scripts, each beside as many rows of a list in the Latin script.

    python benchmarks/languages.py LATIN.csv OTHER.csv... [--runs 3]

Each file needs a column called "name", and the Latin one must be the longest.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import pandas as pd
from processes import measure_matcher


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("latin", type=Path)
    parser.add_argument("others", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the median of")
    args = parser.parse_args()
    latin, *others = (pd.read_csv(path, dtype=str, usecols=["name"]) for path in (args.latin, *args.others))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        inputs = directory / "other.csv", directory / "latin.csv"
        for path, table in zip(args.others, others, strict=True):
            table.to_csv(inputs[0], index=False)
            latin[: len(table)].to_csv(inputs[1], index=False)
            runs = [
                [measure_matcher(directory, "dedupe", source, "-o", directory / "out.csv")[0] for source in inputs]
                for _ in range(args.runs)
            ]
            run, latin_run = map(statistics.median_low, zip(*runs, strict=True))
            ratio = run.seconds / latin_run.seconds
            print(f"{path}, {len(table):,} rows: {run}; Latin {latin_run}; {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    main()
