"""Time each tool of `matcher.terms` on the first rows of a file of names.

    python benchmarks/terms.py names.csv --sizes 1000 1000000

Prints a Markdown table of seconds. A run on a few names comes first, so that compiling and imports are left out.
"""

import argparse
import sys
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import pyplot

import matcher
from matcher import terms
from matcher.io.tables.column_lookup import find_name_column
from matcher.terms import plots
from matcher.terms.decomposition import METHODS

SMALL_ROW_COUNT = 1000


def draw_plot(plot: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    plot(*arguments, **options).figure.canvas.draw()
    pyplot.close("all")


def measure_tools(names: "pd.Series[str]", clock: Callable[[], float]) -> dict[str, float]:
    seconds: dict[str, float] = {}

    def measure_call(label: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = clock()
        result = function(*arguments, **options)
        seconds[label] = clock() - start
        print(f"{len(names):>9,} {seconds[label]:7.2f} {label}", file=sys.stderr)
        return result

    small_names, query = names[:SMALL_ROW_COUNT], names.iloc[0]
    matrix = measure_call("`from_names`", terms.from_names, names, progress=False)
    measure_call("`from_texts`, with collocations", terms.from_texts, names, collocations=5)
    measure_call("`from_counts`", terms.from_counts, matrix.matrix)
    unit = measure_call("`weighted`", matrix.weighted, unit=True)
    measure_call("`term_term`, by document", matrix.term_term)
    measure_call("`term_term`, window of 2", matrix.term_term, window=2)
    measure_call("`search`, first query", matrix.search, query)
    measure_call("`nearest`", matrix.nearest, query)
    measure_call("`nearest_terms`, first query", matrix.nearest_terms, matrix.idf.idxmin())
    space = measure_call("`lsi`, 10 dimensions", terms.lsi, unit, 10)
    measure_call("`pca`, 10 dimensions", terms.pca, unit, 10)
    measure_call("`Space.search`", space.search, query)
    for method in METHODS:
        topic_model = measure_call(
            f"`topics`, 10 by {method}, on the default sample", terms.topics, matrix, 10, method=method
        )
        measure_call(f"`Topics.project` of {SMALL_ROW_COUNT:,} names, {method}", topic_model.project, small_names)
    measure_call(
        f"`measures` of {SMALL_ROW_COUNT:,} pairs",
        terms.measures,
        list(zip(small_names, small_names[::-1], strict=True)),
    )
    measure_call("`suggest_rules`", lambda: terms.suggest_rules(names, progress=False).to_toml())
    vectorizer = measure_call("`NameVectorizer.fit`", terms.NameVectorizer().fit, names)
    measure_call("`NameVectorizer.transform`", vectorizer.transform, names)
    measure_call("`plots.lsi_map`", draw_plot, plots.lsi_map, space)
    measure_call(
        "`plots.arrows`", draw_plot, plots.arrows, matrix, list(matrix.idf.nsmallest(2).index), rows=names[:10]
    )
    measure_call("`plots.idf_curves`", draw_plot, plots.idf_curves, len(names))

    # Any labels take the same time to evaluate.
    matches = measure_call(
        "`Matches`", matcher.Matches, pd.DataFrame({"name": names, "truth": names}), "name", progress=False
    )
    result = measure_call("`Matches.dedupe`, at one threshold", matches.dedupe)
    measure_call("`plots.scores`", draw_plot, plots.scores, matches)
    measure_call("`plots.cluster_sizes`", draw_plot, plots.cluster_sizes, result)
    measure_call("`plots.cluster`", draw_plot, plots.cluster, matches, result.cluster_id[result.cluster_size.idxmax()])
    curve = partial(plots.precision_recall, thresholds=[0.5, 0.9])
    measure_call("`plots.precision_recall`, at two thresholds", draw_plot, curve, matches, "truth")
    return seconds


def read_names(path: str, name: Hashable | None, rows: int) -> "pd.Series[str]":
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, nrows=rows)
    return frame[find_name_column(frame, name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", help="a CSV file, which may be compressed")
    parser.add_argument("--name", help="the column of names")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a machine that is busy")
    options = parser.parse_args()
    matplotlib.use("Agg")
    names = read_names(options.file, options.name, max(options.sizes))
    clock = time.process_time if options.cpu else time.perf_counter
    measure_tools(names[:200], clock)
    columns = {len(names[:size]): measure_tools(names[:size], clock) for size in options.sizes}
    print("| Tool |", " | ".join(f"{size:,} names" for size in columns), "|")
    print("|---|" + "---:|" * len(columns))
    for tool, row in pd.DataFrame(columns).iterrows():
        print(f"| {tool} |", " | ".join(f"{seconds:.2f}" for seconds in row), "|")


if __name__ == "__main__":
    main()
