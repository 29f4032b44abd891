"""Simulate a judge: answer each ledger's whole review table from its labels, with random errors. No model is asked.

    python benchmarks/judgments.py DATA [--error-rate 0.11]

DATA has the labeled ledgers, as ledger/NAME/records.csv.gz with the columns id, name and entity.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from training import compute_f1

import matcher


def simulate_judge(records: pd.DataFrame, error_rate: float) -> dict[str, float]:
    matches = matcher.Matches(records, "name", id="id")
    review = matches.review(limit=None)
    entity_of_id = records.set_index("id").entity
    is_match = (review.left_id.map(entity_of_id) == review.right_id.map(entity_of_id)).to_numpy()
    is_error = np.random.default_rng(0).random(len(review)) < error_rate
    probabilities = np.where(is_match ^ is_error, 1 - error_rate, error_rate)
    judgments = review[["left_name", "right_name"]].assign(probability=probabilities)
    judged_result = matcher.dedupe(records, "name", id="id", judgments=judgments)
    return {"pairs": len(review), "F1": compute_f1(matches.dedupe()), "F1 with judgments": compute_f1(judged_result)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--error-rate", type=float, default=0.11)
    args = parser.parse_args()
    scores = {
        path.parent.name: simulate_judge(pd.read_csv(path, dtype=str, keep_default_na=False), args.error_rate)
        for path in sorted(args.data.glob("ledger/*/records.csv.gz"))
    }
    table = pd.DataFrame(scores).T
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.3f}".format, formatters={"pairs": "{:,.0f}".format}))


if __name__ == "__main__":
    main()
