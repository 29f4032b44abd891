"""Retrain the pair model and the location weights, and score each dataset with a model trained without it.

    python tools/refit.py DATA [--names FILE] [--write] [--folds N] [--columns-only] [--held-out DIRECTORY]

DATA is a directory of labeled datasets; see retraining/datasets.py. Run it from an editable installation.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process

import matcher
from matcher.api.training.metrics import compute_bcubed_exclusive, compute_pair_accuracy, count_cluster_sizes
from matcher.blocking.name_candidates import find_dedupe_candidates
from matcher.io.tables.conversion import to_strings
from matcher.names.encoder import fit_transform_names
from matcher.names.normalization.normalizer import normalize_rows
from matcher.names.normalization.rule_compiler import compile_rules
from matcher.names.vocabulary.tokens import PRIORS_FILE, TOTAL_ROW_TOKEN, split_tokens
from matcher.names.vocabulary.vocabulary import count_document_frequencies
from matcher.options import DEDUPE_THRESHOLD
from matcher.runtime.arrays import find_connected_components, pack_pairs
from matcher.runtime.parallel import Workers, count_usable_cores
from matcher.scoring.field_weights import LOCATION_WEIGHTS_FILE
from matcher.scoring.list_prior import NOISE_OFFSET_RANGE
from matcher.scoring.model import MODEL_FILE, PairModel, format_model, load_builtin_model
from matcher.scoring.scale import to_probability
from matcher.settings import Settings
from retraining.datasets import (
    EXCLUDED_SOURCE,
    Dataset,
    DedupeDataset,
    LinkDataset,
    load_datasets,
    load_knowledge_datasets,
    read_corpus_names,
    read_labeled_pairs,
)
from retraining.examples import (
    Examples,
    build_dedupe_examples,
    build_isolated_pair_examples,
    build_link_examples,
    build_pair_examples,
    concatenate_examples,
)
from retraining.fit import LINK_OFFSET, fit_model, sample_datasets, select_rows
from retraining.location_weights import (
    build_labeled_records,
    fit_location_weights,
    load_column_datasets,
    measure_location_weights,
)
from retraining.output import write_builtin_file
from retraining.templates import build_misspelling_dataset, expand_templates

TRAINING_PAIRS_PATH = Path(__file__).with_name("training_pairs.txt")
MIN_DOCUMENT_FREQUENCY = 3
MIN_TOKEN_SORT_RATIO = 85
# Never trained on: labels that miss many duplicates or name the parent company, labels under a copyleft or
# non-commercial license, and a register that repeats a knowledge file.
UNTRAINED_DATASETS = ("group/", "patentsview", "patstat", "nhs_suppliers", EXCLUDED_SOURCE, "distinct/institutions")
# A dataset's examples are scaled so that its matches weigh MATCH_WEIGHT times its importance.
MATCH_WEIGHT = 2000
MAX_EXAMPLE_WEIGHT = 2
IMPORTANCE_BY_CATEGORY = {
    "ledger": 1.0,
    "ledger_link": 0.35,
    "ledger_absent": 0.25,
    "link": 0.5,
    "register": 0.5,
    "knowledge": 0.35,
    "knowledge_link": 0.2,
    "short_forms": 0.15,
}
DEFAULT_IMPORTANCE = 0.4
REGISTER_EXAMPLE_WEIGHT = 0.45


class InventedSet(NamedTuple):
    weight: float  # of each pair
    offset: float


INVENTED_SETS = {
    "alone": InventedSet(4, 0),
    "misspellings": InventedSet(0.4, 0),
    "matches": InventedSet(1, NOISE_OFFSET_RANGE[0] - 0.3),  # must merge even in a clean list
    "non-matches": InventedSet(1, 1),  # must stay apart in a usual ledger
    "link": InventedSet(1.6, LINK_OFFSET),
}
ISOLATED_COPY_COUNT = 4
TEMPLATE_COPY_COUNT = 2  # in one list; more would make the templates' own words frequent
TEMPLATE_LIST_COUNT = 8
OTHER_NAME_COUNT = 15_000  # real names around the invented pairs
INVENTED_SOURCE = "templates"
THRESHOLDS = [0.3, DEDUPE_THRESHOLD, 0.7, 0.9]
SCORE_BANDS = [0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1]


def write_priors(names_path: Path) -> None:
    workers = Workers(count_usable_cores())
    names = normalize_rows(to_strings(read_corpus_names(names_path)), compile_rules(), workers).names
    tokens = split_tokens(names.strings, workers)
    counts = pd.DataFrame({"word": tokens.strings.to_pylist(), "names": count_document_frequencies(names, tokens)})
    counts = counts[counts.names >= MIN_DOCUMENT_FREQUENCY].sort_values(["names", "word"], ascending=[False, True])
    total_row = pd.DataFrame({"word": [TOTAL_ROW_TOKEN], "names": [len(names)]})
    text = pd.concat([total_row, counts]).to_csv(index=False, lineterminator="\n")
    write_builtin_file(PRIORS_FILE, text)


def measure_clusters(rows: pd.DataFrame) -> dict[str, float]:
    """Return exclusive B-cubed or, for a register, the fraction of rows that are merged."""
    overlap_sizes, predicted_sizes, actual_sizes = count_cluster_sizes(rows.cluster_id, rows.entity)
    if rows.entity.is_unique:
        return {"merged": float((predicted_sizes > 1).mean())}
    bcubed = compute_bcubed_exclusive(overlap_sizes, predicted_sizes, actual_sizes)
    return {**bcubed._asdict(), "f1": bcubed.f1}


def measure_links(rows: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    rows = rows.query("match_status == 'match'")
    true_pairs = set(zip(truth.query_id, truth.reference_id, strict=True))
    true_positives = sum(pair in true_pairs for pair in zip(rows.id, rows.ref_id, strict=True))
    precision, recall, f1 = compute_pair_accuracy(true_positives, len(rows), truth.query_id.nunique())
    return {"precision": precision, "recall": recall, "f1": f1}


def measure_dataset(dataset: Dataset, model: PairModel, thresholds: list[float]) -> pd.DataFrame:
    """Return a row of measures for each threshold."""
    if isinstance(dataset, LinkDataset):
        links = matcher.Reference(dataset.reference, "name", id="id", model=model).score(dataset.queries, "name")
        rows = [measure_links(links.link(threshold), dataset.truth) for threshold in thresholds]
    else:
        matches = matcher.Matches(dataset.records, "name", model=model)
        rows = [measure_clusters(matches.dedupe(threshold)) for threshold in thresholds]
    return pd.DataFrame(rows, thresholds)


def add_link_datasets(datasets: list[Dataset]) -> list[Dataset]:
    """Return `datasets`, and two link datasets for each ledger: without a quarter of its entities, and without half."""
    ledgers = [data for data in datasets if isinstance(data, DedupeDataset) and data.name.startswith("ledger/")]
    return [
        *datasets,
        *(data.to_link_dataset()._replace(name=data.name.replace("/", "_link/")) for data in ledgers),
        *(data.to_link_dataset(2, seed=1)._replace(name=data.name.replace("/", "_absent/")) for data in ledgers),
    ]


def get_source(dataset_name: str) -> str:
    """Return the second part of the name. Datasets with one source are held out together."""
    return dataset_name.split("/")[1]


def get_fixed_offset(dataset_name: str) -> float | None:
    """Return the offset at which an invented dataset must be right. That of a real one is fitted."""
    category, *_, kind = dataset_name.split("/")
    return LINK_OFFSET if category == "short_forms" else INVENTED_SETS[kind].offset if category == "invented" else None


def is_trained_on(dataset: Dataset) -> bool:
    return not any(pattern in dataset.name for pattern in UNTRAINED_DATASETS)


def build_invented_examples(templates: pd.DataFrame, datasets: list[Dataset]) -> dict[str, Examples]:
    """Return the invented pairs, which cover short lists and kinds of difference that the datasets seldom have."""
    real_names = pd.concat([data.records.name for data in datasets if isinstance(data, DedupeDataset)])
    by_name = {
        "alone": build_isolated_pair_examples(expand_templates(templates, ISOLATED_COPY_COUNT)),
        "misspellings": build_dedupe_examples(build_misspelling_dataset()),
    }
    for job in ("dedupe", "link"):
        parts = []
        for seed in range(1, TEMPLATE_LIST_COUNT + 1):
            other_names = real_names.sample(min(OTHER_NAME_COUNT * (seed % 4 > 0), len(real_names)), random_state=seed)
            pairs = expand_templates(templates, TEMPLATE_COPY_COUNT, seed)
            parts.append(build_pair_examples(pairs, is_link=job == "link", other_names=list(other_names)))
        by_name[job] = concatenate_examples(parts)
    in_lists = by_name.pop("dedupe")
    by_name["matches"] = select_rows(in_lists, np.flatnonzero(in_lists.labels))
    by_name["non-matches"] = select_rows(in_lists, np.flatnonzero(in_lists.labels == 0))
    return {
        f"invented/{INVENTED_SOURCE}/{name}": examples._replace(weights=examples.weights * INVENTED_SETS[name].weight)
        for name, examples in by_name.items()
    }


def build_weighted_examples(datasets: Iterable[Dataset]) -> dict[str, Examples]:
    """Return the examples of each dataset. The short-form datasets of one source are joined."""
    parts = defaultdict(list)
    for data in datasets:
        examples = build_link_examples(data) if isinstance(data, LinkDataset) else build_dedupe_examples(data)
        name = data.name.rpartition("/")[0] if data.name.startswith("short_forms/") else data.name
        parts[name].append(examples)
    by_name = {}
    for name, example_sets in parts.items():
        examples = concatenate_examples(example_sets)
        if match_weight := float(examples.weights @ examples.labels):
            importance = IMPORTANCE_BY_CATEGORY.get(name.partition("/")[0], DEFAULT_IMPORTANCE)
            scale = importance * min(MATCH_WEIGHT / match_weight, MAX_EXAMPLE_WEIGHT)
        else:
            scale = REGISTER_EXAMPLE_WEIGHT
        by_name[name] = examples._replace(weights=examples.weights * scale)
    return by_name


def count_labels_by_band(dataset: DedupeDataset, examples: Examples, model: PairModel) -> pd.DataFrame:
    """Return the sums of the pairs' weights, weighted probabilities and weighted labels in each score band."""
    scorer = matcher.Matches(dataset.records, "name", model=model).scored.scorer.name_scorer
    probabilities = to_probability(scorer.compute_log_odds(examples.left_names, examples.right_names))
    sums = pd.DataFrame({"weight": 1, "score": probabilities, "match_rate": examples.labels})
    sums = sums.mul(examples.weights, axis=0).assign(pairs=1)
    return sums.groupby(pd.Series(pd.cut(probabilities, SCORE_BANDS)), observed=False).sum()


def measure_blocking_recall(dataset: DedupeDataset) -> dict[str, float]:
    """Of the true pairs of similar names, return the fraction that are candidates, and that true candidates connect."""
    encoded = fit_transform_names(to_strings(dataset.records.name), Settings(), Workers())
    names = pd.DataFrame({"name": encoded.normalized.name_indices, "entity": dataset.records.entity})
    names = names.query("name >= 0").drop_duplicates()
    left, right = names.merge(names, on="entity").query("name_x < name_y")[["name_x", "name_y"]].to_numpy().T
    is_candidate = np.isin(pack_pairs(left, right), find_dedupe_candidates(encoded, Workers()).pairs)
    strings = np.array(encoded.names.strings.take(encoded.names.offsets[:-1]).to_pylist(), object)
    is_similar = process.cpdist(strings[left], strings[right], scorer=fuzz.token_sort_ratio) >= MIN_TOKEN_SORT_RATIO
    components = find_connected_components(len(strings), left[is_candidate], right[is_candidate])
    is_connected = components[left] == components[right]
    return dict(pd.DataFrame({"candidate": is_candidate, "connected": is_connected})[is_similar].mean())


def print_report(
    datasets: list[Dataset],
    examples: dict[str, Examples],
    full_model: PairModel,
    held_out_models: dict[str, PairModel],
) -> None:
    trained_scores, held_out_scores, band_sums, blocking_recalls = {}, {}, {}, {}
    for data in datasets:
        if data.name.startswith(("group/", "ledger_absent/")):
            continue
        held_out_model = held_out_models.get(get_source(data.name), full_model)
        category, _, source = data.name.partition("/")
        trained_scores[category, source] = measure_dataset(data, full_model, [DEDUPE_THRESHOLD])
        held_out_scores[category, source] = measure_dataset(data, held_out_model, THRESHOLDS)
        if isinstance(data, DedupeDataset) and category == "ledger":
            band_sums[source] = count_labels_by_band(data, examples[data.name], held_out_model)
            blocking_recalls[source] = measure_blocking_recall(data)
    scores = pd.concat({"held out": pd.concat(held_out_scores), "trained on all": pd.concat(trained_scores)}, axis=1)
    tables = {
        "Scores": scores[scores.index.get_level_values(2) == DEDUPE_THRESHOLD].droplevel(2),
        "Means by threshold": scores.groupby(level=[0, 2]).mean(),
    }
    if band_sums:
        total = pd.concat(band_sums).groupby(level=1, observed=False).sum()
        tables["Calibration on the ledgers, held out"] = (
            total[["score", "match_rate"]].div(total.weight, axis=0).assign(pairs=total.pairs)
        )
        tables["Match rate by ledger, held out"] = pd.DataFrame(
            {name: sums.match_rate / sums.weight for name, sums in band_sums.items()}
        ).T
        tables["Blocking recall"] = pd.DataFrame(blocking_recalls).T
    for title, table in tables.items():
        print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}")


def update_location_weights(
    directory: Path, full_model: PairModel, held_out_models: dict[str, PairModel], *, should_write: bool
) -> None:
    """Fit and report the location weights. A held-out list also gets its held-out pair model, if there is one."""
    datasets = load_column_datasets(directory)
    if not datasets:
        return
    lists = {data.name: build_labeled_records(data.records, full_model) for data in datasets}
    weights = fit_location_weights(list(lists.values()))
    if should_write:
        write_builtin_file(LOCATION_WEIGHTS_FILE, json.dumps(weights._asdict(), indent=2) + "\n")
    scores = {}
    for data in datasets:
        scores["trained on all", data.name] = measure_location_weights(lists[data.name], weights)
        model = held_out_models.get(get_source(data.name))
        records = lists[data.name] if model is None else build_labeled_records(data.records, model)
        other_weights = fit_location_weights([other for name, other in lists.items() if name != data.name])
        scores["held out", data.name] = measure_location_weights(records, other_weights)
    table = pd.DataFrame({key: {**bcubed._asdict(), "f1": bcubed.f1} for key, bcubed in scores.items()}).T.sort_index()
    print(f"\nCompared columns: {weights}\n{table.to_string(float_format='{:.3f}'.format)}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--names", type=Path, help="a CSV file with a name column: rewrite the priors from it first")
    parser.add_argument("--write", action="store_true", help=f"rewrite rules/{MODEL_FILE} and {LOCATION_WEIGHTS_FILE}")
    parser.add_argument("--columns-only", action="store_true", help="keep the pair model; fit the location weights")
    parser.add_argument(
        "--folds", type=int, help="hold out datasets in this many groups (default: one by one; 0: none)"
    )
    parser.add_argument("--held-out", type=Path, help="write each held-out model to this directory, as SOURCE.json")
    parser.add_argument("--pairs", type=Path, default=TRAINING_PAIRS_PATH, help="the invented pairs")
    parser.add_argument("--exclude-countries", nargs="*", default=[], help="ISO codes to drop from the knowledge files")
    args = parser.parse_args(arguments)
    if args.columns_only:
        update_location_weights(args.data, load_builtin_model(), {}, should_write=args.write)
        return
    if args.names:
        write_priors(args.names)
    datasets = add_link_datasets(load_datasets(args.data))
    if not datasets:
        parser.error(f"{args.data} contains no labeled dataset")
    trained = list(filter(is_trained_on, datasets))
    examples = build_weighted_examples([*trained, *load_knowledge_datasets(args.data, args.exclude_countries)])
    sources = sorted({get_source(data.name) for data in trained})
    examples |= build_invented_examples(read_labeled_pairs(args.pairs), trained)
    samples = dict(
        zip(examples, sample_datasets(list(examples.values()), list(map(get_fixed_offset, examples))), strict=True)
    )

    def fit_without(fold: list[str]) -> PairModel:
        return fit_model([sample for name, sample in samples.items() if get_source(name) not in fold])

    full_model = fit_without([])
    if args.write:
        write_builtin_file(MODEL_FILE, format_model(full_model))
    fold_count = len(sources) if args.folds is None else args.folds
    held_out_models = {}
    for fold in (sources[index::fold_count] for index in range(fold_count)):
        held_out_models.update(dict.fromkeys(fold, fit_without(fold)))
    if args.held_out:
        args.held_out.mkdir(parents=True, exist_ok=True)
        for source, model in held_out_models.items():
            (args.held_out / f"{source}.json").write_text(format_model(model), "utf-8")
    if held_out_models:
        print_report(datasets, examples, full_model, held_out_models)
    update_location_weights(args.data, full_model, held_out_models, should_write=args.write)


if __name__ == "__main__":
    main()
