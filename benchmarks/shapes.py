"""Time lists of awkward shapes at several sizes, to show which grow faster than their rows.

    python benchmarks/shapes.py NAMES.csv [--rows 10000 100000] [--only WORD]

The shapes are made from the real names in the file's "name" column. "recombined" perturbs and recombines them, and so
can be larger than the file: --only recombined --rows 10000000.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from processes import format_stage_seconds, measure_matcher

RANDOM = np.random.default_rng(0)
FORMS = np.array(["", " Inc", " Inc.", " LLC", " Ltd", " Corp", " Co", " Limited"], object)


def add_typo(name: str) -> str:
    offset = RANDOM.integers(max(len(name), 1))
    return name[:offset] + chr(RANDOM.integers(97, 123)) + name[offset + RANDOM.integers(2) :]


def sample_names(
    words: object, rows: int, word_count: int, separator: str = " ", p: np.ndarray | None = None
) -> list[str]:
    return [separator.join(row) for row in RANDOM.choice(np.asarray(words, object), (rows, word_count), p=p)]


def generate_chinese_names(_: pd.Series, rows: int) -> list[str]:
    characters, frequencies = [chr(0x4E00 + code) for code in range(3000)], 1 / np.arange(10, 3010)
    locations = sample_names(["北京", "上海", "深圳市", "广州市", "杭州", "江苏", "山东", "成都"], rows, 1)
    trades = sample_names(["科技", "贸易", "电子", "建筑工程", "物流", "投资管理", "食品", "机械设备"], rows, 1)
    brands = sample_names(characters, rows, 3, "", frequencies / frequencies.sum())
    return [f"{location}{name}{trade}有限公司" for location, name, trade in zip(locations, brands, trades, strict=True)]


def recombine_names(names: pd.Series, rows: int) -> pd.Series:
    """The real names and more: a tenth misspelled, and the rest one name's first word before another's other words."""
    synthetic_count = max(rows - len(names), rows // 2)
    parts = names.str.partition(" ")
    first, rest = (
        parts[column].sample(synthetic_count, replace=True, random_state=column).to_numpy() for column in (0, 2)
    )
    synthetic_names = first + " " + rest
    synthetic_names[: synthetic_count // 10] = [
        add_typo(name) for name in names.sample(synthetic_count // 10, replace=True, random_state=1)
    ]
    return pd.concat([names[: rows - synthetic_count], pd.Series(synthetic_names)]).sample(frac=1, random_state=0)


def find_common_words(names: pd.Series) -> pd.Index:
    return names[:50_000].str.lower().str.split().explode().value_counts().index[:200]


SHAPES: dict[str, Callable[[pd.Series, int], object]] = {
    "real": lambda names, rows: names[:rows],
    "low threshold": lambda names, rows: names[:rows],
    "recombined": recombine_names,
    "numbered": lambda _, rows: [f"Solarpark Wendorf {number} GmbH" for number in range(rows)],
    "common words": lambda names, rows: sample_names(find_common_words(names), rows, 4),
    "one company": lambda _, rows: [
        add_typo(add_typo("Thornquist Pharmaceutical Laboratories")) + form for form in RANDOM.choice(FORMS, rows // 5)
    ],
    "long names": lambda names, rows: sample_names(names[:200_000], rows, 8),
    "Chinese": generate_chinese_names,
    "six names repeated": lambda names, rows: np.tile(names[:6], rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    names = pd.read_csv(args.names, dtype=str, keep_default_na=False)["name"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for shape in (shape for shape in SHAPES if args.only in shape):
            for rows in args.rows:
                table = pd.DataFrame({"name": SHAPES[shape](names, rows)})
                table.to_csv(directory / "in.csv", index=False)
                options = ["--threshold", 0.01] if shape == "low threshold" else []
                run, stages = measure_matcher(
                    directory, "dedupe", directory / "in.csv", "-o", directory / "out.csv", *options
                )
                print(f"{shape}, {len(table):,} rows: {run}\n  {format_stage_seconds(stages)}", flush=True)


if __name__ == "__main__":
    main()
