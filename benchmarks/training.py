"""Measure what `matcher train` adds on each ledger, starting from a model that was fitted without that ledger.

    python benchmarks/training.py DATA HELD_OUT

DATA has the labeled ledgers, and HELD_OUT the models that `tools/refit.py --held-out` wrote.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import matcher
from matcher.api.training.adaptation import adapt_model
from matcher.api.training.labels import label_candidate_pairs, label_decided_pairs, resolve_training_decisions
from matcher.api.training.metrics import compute_bcubed_exclusive
from matcher.fields.columns import build_keyed_table
from matcher.names.normalization.rule_compiler import load_rules
from matcher.scoring.model import PairModel, parse_model

QUESTION_COUNT = 200
LABELED_ENTITY_FRACTION = 1 / 3


def compute_f1(result: pd.DataFrame) -> float:
    keys = (["entity", "cluster_id"], ["cluster_id"], ["entity"])
    return compute_bcubed_exclusive(*(result.groupby(key).name.transform("size") for key in keys)).f1


def measure_ledger(records: pd.DataFrame, base: PairModel) -> dict[str, float]:
    def dedupe_records(model: PairModel, decisions: pd.DataFrame | None = None) -> pd.DataFrame:
        return matcher.dedupe(records, "name", id="id", model=model, decisions=decisions)

    matches = matcher.Matches(records, "name", id="id", model=base)
    result = matches.dedupe()
    scored = matches.scored
    record_of_row = scored.table.record_of_row

    review = matches.review(limit=QUESTION_COUNT)
    entity_of_id = records.set_index("id").entity
    review["decision"] = np.where(review.left_id.map(entity_of_id) == review.right_id.map(entity_of_id), "yes", "no")
    table = build_keyed_table(records, "name", "id", [], None)
    resolved, _ = resolve_training_decisions(review, table, load_rules(matches.settings))
    review_model = adapt_model(scored, label_decided_pairs(resolved, record_of_row)).apply_to(base)

    entities = pd.factorize(records.entity, sort=True)[0]
    is_labeled = (np.random.default_rng(0).random(entities.max() + 1) < LABELED_ENTITY_FRACTION)[entities]
    pairs = label_candidate_pairs(
        scored.graph, scored.table.record_keys, record_of_row, np.where(is_labeled, entities, -1)
    )
    truth_model = adapt_model(scored, pairs).apply_to(base)
    return {
        "built-in": compute_f1(result),
        "answers obeyed": compute_f1(dedupe_records(base, review)),
        "answers obeyed and trained on": compute_f1(dedupe_records(review_model, review)),
        "other entities": compute_f1(result[~is_labeled]),
        "other entities, trained": compute_f1(dedupe_records(truth_model)[~is_labeled]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("held_out", type=Path)
    args = parser.parse_args()
    scores = {}
    for path in sorted(args.data.glob("ledger/*/records.csv.gz")):
        base = parse_model((args.held_out / f"{path.parent.name}.json").read_text("utf-8"))
        scores[path.parent.name] = measure_ledger(pd.read_csv(path, dtype=str, keep_default_na=False), base)
    table = pd.DataFrame(scores).T
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
