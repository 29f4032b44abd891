"""Fit `rules/group_model.json`, or measure it on each labeled list with that list left out of training.

    python tools/fit_group_model.py DATA_DIRECTORY [--evaluate]

DATA_DIRECTORY has the lists labeled by parent company under group/, the ledgers under ledger/, knowledge_ror.csv.gz
and the corpus names_1m.csv.gz. Run it from a checkout that is installed as editable.

Lists labeled by parent have few unrelated companies that start alike, so each is also used with unrelated names from
the corpus added, thinned out, and cut down to what a short list would have. Lists of associations and institutions,
whose legal entities are nearly all independent, give further negative examples, and so do ledgers, of which
group_labels.txt labels a sample. Generated lists teach how far the built-in brands can be trusted.
"""

import argparse
import gzip
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import matcher
from build_brands import COUNTRY_SUFFIX
from matcher.names.word_roles import SURNAME, load_word_roles
from matcher.options import DEDUPE_THRESHOLD
from matcher.resolution.groups import inference
from matcher.resolution.groups.affiliations import ClusterPairs, generate_affiliations
from matcher.resolution.groups.governments import NO_BRAND, find_governments
from matcher.resolution.groups.knowledge import BRAND, BRANDS_FILE, load_background_counts, load_known_brands
from matcher.resolution.groups.name_list import PRIOR_FAMILY_RATE, NameList, build_name_list
from matcher.resolution.groups.prefix_tree import compute_branch_features, iterate_forks
from matcher.resolution.groups.result import build_clusters
from matcher.runtime.arrays import BoolArray, FloatArray, IntArray, to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.parallel import Workers
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.scoring.model import encode_trees
from retraining.datasets import read_string_table
from retraining.tree_conversion import convert_boosted_trees

INDEPENDENT_LEDGERS = ("us_grantees", "fr_recipients", "es_grants")
INSTITUTION_COUNTRIES = ("AU", "DE", "ES", "GB", "IT")
INDEPENDENT_WEIGHT = 0.2  # their examples are many and easy, and a few are unlabeled relatives
STRANGER_SOURCES = ("irs", "h1b")
MAX_STRANGER_COUNT = 2000  # of each of the two kinds
MIN_NAMESAKE_CONTINUATIONS = 15  # a corpus name that starts with a rarer word is probably a relative
MIN_PLAUSIBLE_INFORMATION = 8.5
LABELS_FILE = Path(__file__).with_name("group_labels.txt")
BRAND_LIST_COUNT = 25
LEDGER_WEIGHT = 0.3
REVIEWED_WEIGHT = 20  # relative to LEDGER_WEIGHT: about one such fork in twenty is labeled
NEGATIVE_SAMPLE_RATE = 0.7  # per unit of weight; sampling only saves time

# The directions that hold on any list. They keep the trees from fitting the peculiarities of one.
INCREASING_FEATURES = {
    *("family_rate", "information", "first_information", "known_kind", "known_branch_agrees", "tail_overlap"),
    *("other_tail_overlap", "other_is_bare", "other_bare_count", "pair_score", "pair_source_coverage"),
    *("pair_start_similarity", "mention_information", "mention_share", "mention_source_coverage"),
    *("known_fame", "other_known_agrees", "mention_known_fame", "alias_fame"),
    *("mention_known_kind", "alias_source_coverage", "alias_information", "acronym_source_coverage"),
}
DECREASING_FEATURES = {
    *("first_continuations", "first_list_share", "first_dictionary", "first_is_surname", "first_is_place"),
    *("first_is_given_name", "first_is_type", "tail_is_association", "other_tail_is_association", "next_personal"),
    *("other_next_personal", "source_is_association", "source_target_count", "alias_remaining_length"),
}


class TrainingList(NamedTuple):
    source: str
    variant: str
    weight: float
    names: NameList
    pairs: ClusterPairs
    labels: IntArray  # for each entry, its true group
    cluster_of_row: IntArray
    records: pd.DataFrame
    is_reviewed: BoolArray | None = None  # in a ledger, whether LABELS_FILE has the entry's entity


def encode_list(source: str, variant: str, records: pd.DataFrame, weight: float) -> TrainingList:
    run = matcher.Matches(records[["name"]], "name").run
    clusters = build_clusters(run.scored, run.get_clusters(DEDUPE_THRESHOLD))
    encoded = clusters.table.names
    names = build_name_list(encoded, clusters.cluster_of_row)
    if variant == "thinned":  # so that the model also works with --no-priors, and for brands that it does not know
        names = replace(names, brands=load_known_brands(False))
    if variant == "short":  # it stands for many short lists, each too short to show how common groups are in it
        vars(names)["family_rate"] = PRIOR_FAMILY_RATE
    rows = pd.DataFrame({"name": encoded.normalized.name_indices, "label": pd.factorize(records.entity)[0]})
    labels = rows.value_counts().reset_index().drop_duplicates("name").set_index("name").label[names.name_indices]
    return TrainingList(
        source, variant, weight, names, clusters.pairs, labels.to_numpy(), clusters.cluster_of_row, records
    )


def extract_leading_words(names: "pd.Series[str]") -> pd.DataFrame:
    return names.str.lower().str.extract(r"^(?P<two>(?P<one>\w+)(?:\W+\w+)?)").fillna("")


def add_strangers(records: pd.DataFrame, corpus: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Add names from `corpus` as groups of their own. Half of them share only their first word with a record."""
    words = extract_leading_words(records.name)
    is_namesake = corpus.one.isin(words.one)
    namesakes = corpus[is_namesake & ~corpus.two.isin(words.two) & (corpus.continuations >= MIN_NAMESAKE_CONTINUATIONS)]
    count = min(len(records) // 2, MAX_STRANGER_COUNT)
    names = pd.concat(
        [part.sample(frac=1, random_state=random).name[:count] for part in (namesakes, corpus[~is_namesake])]
    )
    return pd.concat([records, pd.DataFrame({"name": names, "entity": "stranger " + names})])


def sample_list(records: pd.DataFrame, word_count: int, random: np.random.Generator) -> pd.DataFrame:
    """Keep two to four names for each of `word_count` first words."""
    records = records.sample(frac=1, random_state=random)
    codes = pd.factorize(extract_leading_words(records.name).one)[0]
    is_kept = records.groupby(codes).cumcount() < random.integers(2, 5, codes.max() + 1)[codes]
    return records[is_kept & (codes < word_count)]


def is_surname(word: str) -> bool:
    return bool(load_word_roles().lookup_roles(hash_strings(to_string_array([word])))[0] & SURNAME)


def generate_brand_lists(corpus: pd.DataFrame, random: np.random.Generator) -> Iterator[pd.DataFrame]:
    """Yield lists of a few names for each of some known brands, the famous ones more often, and of their namesakes.

    A member is the brand, another known name of its group, or the brand with the end of another brand's name or a town.
    """
    known = read_string_table(RULES_DIRECTORY / BRANDS_FILE)
    known = known[known.name.str.isascii()]
    known["group"] = known.group.mask(known.group == "", known.name)
    names_by_group = known.groupby("group").name.agg(list)
    brands = known[(known.kind == str(BRAND)) & (known.name == known.group) & (known.name.str.count(" ") < 3)].name
    parts = known.name.str.extract(r"^(?P<first>\S+) (?P<rest>.+)")
    parts = parts[parts["first"].isin(brands)].assign(name=known.name)
    first_hashes = hash_strings(to_string_array(parts["first"].str.lower().tolist()))
    parts = parts[load_background_counts().lookup_column("continuations", first_hashes) < MIN_NAMESAKE_CONTINUATIONS]
    extensions = parts.groupby("first").name.agg(list)
    towns = gzip.decompress((RULES_DIRECTORY / "towns.txt.gz").read_bytes()).decode().splitlines()
    endings = [parts.rest.to_numpy(object), np.array(towns, object)]
    namesakes = corpus[corpus.continuations >= MIN_NAMESAKE_CONTINUATIONS].groupby("one").name.agg(list)
    businesses = corpus[corpus.source == "h1b"]
    trades = businesses.name[businesses.one.map(is_surname)].str.extract(r"^\w+ (.+)")[0].dropna().to_numpy(object)
    fame = known.fame[brands.index].to_numpy(float)
    fame_by_brand = dict(zip(brands, fame, strict=True))

    def draw_member(brand: str) -> str:
        kind = random.random()
        if kind < 0.45:
            return str(random.choice(names_by_group[brand] + extensions.get(brand, []))) if kind > 0.15 else brand
        return f"{brand} {random.choice(endings[kind > 0.85])}"

    for _ in range(BRAND_LIST_COUNT):
        rows = []
        for brand in random.choice(brands.to_numpy(object), 200, replace=False, p=fame / fame.sum()):
            word = brand.lower().removesuffix("'s")
            strangers = namesakes.get(word, [])
            if strangers or is_surname(word) or len(word) <= 3:
                strangers = strangers + [f"{word} {trade}" for trade in random.choice(trades, len(strangers) + 3)]
            # The more namesakes a brand has for its fame, the likelier it is that a list has only those.
            is_present = random.random() * len(strangers) < 10 * fame_by_brand[brand]
            rows += [(draw_member(brand), brand) for _ in range(random.integers(1, 5) if is_present else 0)]
            stranger_count = min(len(strangers), random.integers(0, 3) if is_present else 3)
            rows += [(str(name), f"stranger {name}") for name in random.choice(strangers, stranger_count)]
        yield pd.DataFrame(rows, columns=["name", "entity"])


def load_ledgers(directory: Path) -> Iterator[TrainingList]:
    """Read the ledgers of LABELS_FILE. Each legal entity is a group of its own, unless that file joins it to others."""
    lines = [line.split() for line in LABELS_FILE.read_text("utf-8").splitlines() if not line.startswith("#")]
    for source in sorted({line[0] for line in lines}):
        groups = [group.split("+") for line in lines if line[0] == source for group in line[1:]]
        group_of_entity = {entity: min(group) for group in sorted(groups, key=len) for entity in group}
        records = read_string_table(directory / f"ledger/{source}/records.csv.gz")
        records["entity"] = [group_of_entity.get(entity, entity) for entity in records.entity]
        data = encode_list(source, "ledger", records, LEDGER_WEIGHT)
        yield data._replace(is_reviewed=pd.factorize(records.entity)[1].isin(group_of_entity.values())[data.labels])


def load_lists(directory: Path) -> Iterator[TrainingList]:
    random = np.random.default_rng(0)
    corpus = read_string_table(directory / "names_1m.csv.gz")
    corpus = corpus[corpus.source.isin(STRANGER_SOURCES)].sample(150_000, random_state=random)
    corpus = corpus.join(extract_leading_words(corpus.name))
    first_hashes = hash_strings(to_string_array(corpus.one.tolist()))
    corpus["continuations"] = load_background_counts().lookup_column("continuations", first_hashes)
    for path in sorted(directory.glob("group/*/records.csv.gz")):
        source, records = path.parent.name, read_string_table(path)
        mixed = add_strangers(records, corpus, random)
        yield encode_list(source, "whole", records, 1)
        yield encode_list(source, "mixed", mixed, 1)
        yield encode_list(source, "thinned", mixed.sample(frac=0.25, random_state=random), 1)
        yield encode_list(source, "short", sample_list(mixed, 3000, random), 1)

    for records in generate_brand_lists(corpus, random):
        yield encode_list("brands", "short", records, 1)
    yield from load_ledgers(directory)

    independent = {name: read_string_table(directory / f"ledger/{name}/records.csv.gz") for name in INDEPENDENT_LEDGERS}
    registry = read_string_table(directory / "knowledge_ror.csv.gz").query("type == 'label' and parent == ''")
    registry = registry[~registry.category.str.contains("company") & registry.country.isin(INSTITUTION_COUNTRIES)]
    independent["institutions"] = registry.assign(name=registry.name.str.replace(COUNTRY_SUFFIX, "", regex=True))
    for source, records in independent.items():
        yield encode_list(source, "whole", records, INDEPENDENT_WEIGHT)
        yield encode_list(source, "short", sample_list(records, 1000, random), INDEPENDENT_WEIGHT)


class Examples(NamedTuple):
    features: pd.DataFrame
    targets: FloatArray  # the fraction of the example's names that belong
    weights: FloatArray


def mark_plausible(features: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the branches whose prefix might be a brand. In a ledger, the others' legal entities are unrelated."""
    is_proper = features.first_is_surname + features.first_is_given_name + features.first_is_place > 0
    is_rare = features.information >= MIN_PLAUSIBLE_INFORMATION * np.where(features.length > 1, 1.25, 1)
    return (features.known_kind > 0) | (is_rare & ~(is_proper & (features.length == 1)))


def build_branch_examples(data: TrainingList) -> Iterator[Examples]:
    """A branch belongs if its names are of the group with most branches in its fork, and that has more than one."""
    names = data.names
    for forks in iterate_forks(names, find_governments(names)[0] == NO_BRAND):
        table = pd.DataFrame({"branch": forks.branch_of_entry, "label": data.labels[forks.entries]})
        table["fork"] = forks.fork_of_branch[forks.branch_of_entry]
        spans = table.groupby(["fork", "label"]).branch.transform("nunique")
        targets = ((spans > 1) & (spans == spans.groupby(table.fork).transform("max"))).groupby(table.branch).mean()
        features = pd.DataFrame(compute_branch_features(names, forks), dtype=np.float32)
        # A branch counts less in a large fork, which would otherwise be most of the examples of its kind.
        fork_sizes = np.bincount(forks.fork_of_branch)[forks.fork_of_branch]
        weights = data.weight * np.sqrt(np.bincount(forks.branch_of_entry)) / fork_sizes**0.3
        if data.is_reviewed is not None:
            is_reviewed = data.is_reviewed[forks.first_entries]
            is_reviewed &= np.bincount(forks.fork_of_branch, is_reviewed)[forks.fork_of_branch] > 1
            weights *= np.where(mark_plausible(features), REVIEWED_WEIGHT * is_reviewed, 1)
        yield Examples(features, np.asarray(targets, float), weights)


def build_affiliation_examples(data: TrainingList, branches: inference.Classifier) -> Examples:
    names = data.names
    brands = inference.find_brands(names, branches, Workers())
    groups = inference.group_by_brand(names, brands, inference.select_cluster_entries(names, brands))
    proposals = generate_affiliations(names, groups, ~brands.is_government, data.pairs)
    entries = pd.DataFrame({"group": groups, "label": data.labels})
    shares = entries.groupby("group").label.value_counts(normalize=True).rename("share").reset_index()
    table = pd.DataFrame({"group": proposals.sources, "target": proposals.targets}).reset_index().merge(shares)
    table = table.merge(shares.set_axis(["target", "label", "target_share"], axis=1))
    targets = np.bincount(table["index"], table.share * table.target_share, len(proposals.sources))
    weights = data.weight * np.sqrt(proposals.features["source_size"])
    features = pd.DataFrame(proposals.features, dtype=np.float32)
    if data.is_reviewed is not None:  # two legal entities with a well-known name in common may well be related
        weights *= (features.mention_known_kind <= 0) & (
            (features.alias_kind <= 0) | (features.alias_information < MIN_PLAUSIBLE_INFORMATION)
        )
    return Examples(features, targets.clip(0, 1), weights)


def fit_classifier(examples: list[Examples]) -> inference.Classifier:
    features = pd.concat([part.features for part in examples])
    targets, weights = (np.concatenate([part[column] for part in examples]) for column in (1, 2))
    is_sampled = np.random.default_rng(0).random(len(targets)) < np.minimum(weights * NEGATIVE_SAMPLE_RATE, 1)
    weights = np.where(targets > 0, weights, is_sampled * np.maximum(weights, 1 / NEGATIVE_SAMPLE_RATE))
    # A fractional target is a positive and a negative example, with that ratio of weights.
    weights = np.append(weights * targets, weights * (1 - targets))
    rows = np.flatnonzero(weights > 1e-6)
    classifier = HistGradientBoostingClassifier(
        max_iter=100,
        learning_rate=0.12,
        max_leaf_nodes=16,
        min_samples_leaf=40,
        l2_regularization=10,
        max_features=0.3,
        max_bins=32,
        monotonic_cst=[(name in INCREASING_FEATURES) - (name in DECREASING_FEATURES) for name in features],
        early_stopping=False,
        random_state=0,
    )
    classifier.fit(features.to_numpy()[rows % len(targets)], rows < len(targets), sample_weight=weights[rows])
    return inference.Classifier(features.columns.tolist(), convert_boosted_trees(classifier))


def fit_model(lists: list[TrainingList]) -> inference.GroupModel:
    branches = fit_classifier([examples for data in lists for examples in build_branch_examples(data)])
    return inference.GroupModel(
        branches, fit_classifier([build_affiliation_examples(data, branches) for data in lists])
    )


def measure_model(data: TrainingList, model: inference.GroupModel) -> str:
    """Return the precision, recall and F1 of B-cubed without the row itself."""
    groups = -1 - np.arange(data.cluster_of_row.max() + 1)
    groups[data.names.clusters] = inference.infer_memberships(data.names, data.pairs, model, Workers()).groups
    rows = data.records.assign(group=groups[data.cluster_of_row])
    correct, actual, claimed = (
        rows.groupby(keys).name.transform("size") - 1 for keys in (["entity", "group"], "entity", "group")
    )
    precision, recall = (correct / claimed).mean(), (correct / actual).mean()
    return f"{data.source}: {precision:.3f} {recall:.3f} {2 * precision * recall / (precision + recall):.3f}"


def write_model(model: inference.GroupModel) -> None:
    content = {
        name: {"features": part.feature_names, "trees": encode_trees(part.trees)}
        for name, part in model._asdict().items()
    }
    (RULES_DIRECTORY / inference.MODEL_FILE).write_text(json.dumps(content) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--evaluate", action="store_true", help="print the held-out measures, and write nothing")
    arguments = parser.parse_args()
    lists = list(load_lists(arguments.directory))
    if not arguments.evaluate:
        write_model(fit_model(lists))
        return
    for data in lists:
        if data.variant == "whole" and (arguments.directory / "group" / data.source).exists():
            print(measure_model(data, fit_model([other for other in lists if other.source != data.source])))


if __name__ == "__main__":
    main()
