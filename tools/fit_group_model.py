"""Fit `rules/group_model.json`, or measure it on each labeled list with that list left out of training.

    python tools/fit_group_model.py DATA_DIRECTORY [--evaluate]

DATA_DIRECTORY has the lists labeled by parent company under group/, the ledgers under ledger/, the layoff notices under
layoffs/, knowledge_ror.csv.gz and the corpus names_1m.csv.gz. Run it from a checkout that is installed as editable.

Lists labeled by parent have few unrelated companies that start alike, so each is also used with unrelated names from
the corpus added, thinned out, and cut down to what a short list would have. Lists of associations and institutions,
whose legal entities are nearly all independent, give further negative examples, and so do ledgers, of which
group_labels.txt labels a sample. Each of these is used again with most words hidden from the built-in data, as in a
language that the data lacks. Generated lists teach how far the built-in brands can be trusted.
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
from matcher.resolution.groups.knowledge import (
    BRAND,
    BRANDS_FILE,
    MIN_NAMESAKE_CONTINUATIONS,
    MIN_TRUSTED_FAME,
    load_background_counts,
    load_group_rules,
    load_known_brands,
)
from matcher.resolution.groups.name_list import PRIOR_FAMILY_RATE, NameList, build_name_list
from matcher.resolution.groups.prefix_tree import compute_branch_features, iterate_forks
from matcher.resolution.groups.result import build_clusters
from matcher.runtime.arrays import FloatArray, IntArray, to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.parallel import Workers
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.scoring.model import encode_trees
from retraining.datasets import read_string_table
from retraining.output import write_builtin_file
from retraining.tree_conversion import convert_boosted_trees

LEDGERS = ("br_deputies", "it_tenders", "jp_payees", "ro_suppliers", "uk_employers", "us_13f_issuers", "us_employers")
INDEPENDENT_LEDGERS = ("us_grantees", "fr_recipients", "es_grants")
INSTITUTION_COUNTRIES = ("AU", "BR", "CZ", "DE", "ES", "GB", "IT", "PL", "RU", "TR")
INDEPENDENT_WEIGHT = 0.2  # their examples are many and easy, and a few are unlabeled relatives
STRANGER_SOURCES = ("irs", "h1b")
MAX_STRANGER_COUNT = 2000  # of each of the two kinds
SAMPLED_PREFIX_COUNT = 3000
MIN_FAMILY_SIZE = 6  # so many names that start with a rare brand are mostly its subsidiaries
MIN_PLAUSIBLE_INFORMATION = 8.5
LABELS_FILE = Path(__file__).with_name("group_labels.txt")
BRAND_LIST_COUNT, BRAND_LIST_WEIGHT = 40, 2
MAX_ACRONYM_LENGTH = 3
AMBIGUOUS_BRAND_WEIGHT = 3  # a brand with namesakes is drawn more often, since it is the hard case
ACRONYM_STRANGER_RATE = 0.65  # the probability that only namesakes of a brand with a short name are in a list
FAMILY_BUSINESS_RATE, FAMILY_BUSINESS_ENDINGS = 0.25, ("", "", "Services", "Shop", "Office", "Centre")
LEDGER_WEIGHT = 0.3
REVIEWED_WEIGHT = 5  # of an example from LABELS_FILE, which has about one in ten of a ledger's doubtful forks
FOREIGN_WEIGHT, HIDDEN_WORD_RATE = 0.4, 0.8
SITE_WORDS = ("", "", "Plant", "Plant", "Plant", "Facility", "Warehouse", "Depot", "Branch", "Distribution Center")
NEGATIVE_SAMPLE_RATE = 0.7  # per unit of weight; sampling only saves time

# The directions that hold on any list. They keep the trees from fitting the peculiarities of one.
INCREASING_FEATURES = {
    *("family_rate", "information", "max_information", "max_distinctive_information", "first_is_covered"),
    *("first_sites", "first_securities", "is_short_list"),
    *("known_kind", "known_fame", "is_attested", "other_is_attested", "both_attested", "tail_is_site", "is_bare"),
    *("tail_overlap", "other_tail_overlap", "other_is_bare", "other_bare_count", "pair_score", "pair_source_coverage"),
    *("pair_start_similarity", "mention_information", "mention_share", "mention_source_coverage", "mention_known_fame"),
    *("mention_known_kind", "alias_fame", "alias_source_coverage", "alias_information", "acronym_source_coverage"),
}
DECREASING_FEATURES = {
    *("first_continuations", "first_list_share", "first_root_share", "first_dictionary", "first_is_surname"),
    *("first_is_place", "first_is_given_name", "first_is_type", "min_root_share", "next_personal", "tail_is_trade"),
    *("tail_is_association", "other_tail_is_association", "other_next_personal"),
    *("first_frequency", "first_compound_count", "mention_token_frequency"),
    *("prefix_is_type", "prefix_is_association", "prefix_is_foreign"),
    *("source_is_association", "source_target_count", "alias_remaining_length"),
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
    reviewed: pd.DataFrame  # the entries in LABELS_FILE, with their line, entity and label


def read_labels(source: str) -> pd.DataFrame:
    lines = [line.split()[1:] for line in LABELS_FILE.read_text("utf-8").splitlines() if line.split()[0] == source]
    rows = [(index, entity, group) for index, line in enumerate(lines) for group in line for entity in group.split("+")]
    return pd.DataFrame(rows, columns=["line", "entity", "label"]).astype({"entity": "str"})


def encode_list(source: str, variant: str, records: pd.DataFrame, weight: float) -> TrainingList:
    run = matcher.Matches(records[["name"]], "name").run
    clusters = build_clusters(run.scored, run.get_clusters(DEDUPE_THRESHOLD))
    encoded = clusters.table.names
    names = build_name_list(encoded, clusters.cluster_of_row)
    if variant == "thinned":  # so that the model also works with --no-priors, and for brands that it does not know
        names = replace(names, brands=load_known_brands(False))
    if variant == "short":  # it stands for many short lists, each too short to show how common groups are in it
        vars(names).update(family_rate=PRIOR_FAMILY_RATE, is_short=True)
    rows = pd.DataFrame({"name": encoded.normalized.name_indices, "label": pd.factorize(records.entity)[0]})
    labels = rows.value_counts().reset_index().drop_duplicates("name").set_index("name").label[names.name_indices]
    rows = rows[["name"]].assign(entity=records.entity.to_numpy()).drop_duplicates().merge(read_labels(source))
    reviewed = rows.merge(pd.DataFrame({"name": names.name_indices, "entry": np.arange(len(names))}))
    return TrainingList(
        source, variant, weight, names, clusters.pairs, labels.to_numpy(), clusters.cluster_of_row, records, reviewed
    )


def hide_words(names: NameList) -> NameList:
    """Change the hashes of most tokens, so that the background counts and the word roles lack them."""
    is_hidden = np.random.default_rng(0).random(len(names.hashes)) < HIDDEN_WORD_RATE
    return replace(names, hashes=names.hashes ^ is_hidden, rule_roles=names.rule_roles * ~is_hidden)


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


def sample_list(records: pd.DataFrame, key: str, random: np.random.Generator) -> pd.DataFrame:
    """Keep two to four names for each of some beginnings. `key` is a column of `extract_leading_words`."""
    records = records.sample(frac=1, random_state=random)
    codes = pd.factorize(extract_leading_words(records.name)[key])[0]
    is_kept = records.groupby(codes).cumcount() < random.integers(2, 5, codes.max() + 1)[codes]
    return records[is_kept & (codes < SAMPLED_PREFIX_COUNT)]


def is_surname(word: str) -> bool:
    return bool(load_word_roles().lookup_roles(hash_strings(to_string_array([word])))[0] & SURNAME)


def generate_brand_lists(
    corpus: pd.DataFrame, subsidiaries: "pd.Series[str]", random: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Yield lists of a few names for each of some known brands, the famous ones more often, and of their namesakes.

    A member is the brand, another known name of its group, or the brand with a site or with the end of a name of
    another brand: a known one, or one of `subsidiaries`.
    """
    known = read_string_table(RULES_DIRECTORY / BRANDS_FILE)
    known = known[known.name.str.isascii()]
    known["group"] = known.group.mask(known.group == "", known.name)
    names_by_group = known.groupby("group").name.agg(list)
    brands = known[(known.kind == str(BRAND)) & (known.name == known.group) & (known.name.str.count(" ") < 3)].name
    candidates = pd.concat([known.name, subsidiaries], keys=["known", "other"])
    parts = candidates.str.extract(r"^(?P<first>\S+) (?P<rest>.+)").assign(name=candidates).dropna()
    parts["first"] = parts["first"].str.lower()
    parts = parts[parts["first"].isin(brands.str.lower())]
    first_hashes = hash_strings(to_string_array(parts["first"].tolist()))
    parts = parts[load_background_counts().lookup_column("continuations", first_hashes) < MIN_NAMESAKE_CONTINUATIONS]
    extensions = parts.loc["known"].groupby("first").name.agg(list)
    parts = parts.loc["other"].groupby("first").filter(lambda rows: len(rows) >= MIN_FAMILY_SIZE)
    businesses = corpus[corpus.source == "h1b"]
    towns = gzip.decompress((RULES_DIRECTORY / "towns.txt.gz").read_bytes()).decode().splitlines()
    locations = [*random.choice(towns, 1000), *random.choice(businesses.two[businesses.one.map(is_surname)], 300)]
    sites = [f"{location} {word}" for location in locations for word in SITE_WORDS]
    endings = [parts.groupby("first").head(20).rest.to_numpy(object), np.array(sites, object)]
    namesakes = corpus[corpus.continuations >= MIN_NAMESAKE_CONTINUATIONS].groupby("one").name.agg(list)
    trades = (
        businesses.name[businesses.one.map(is_surname)].str.extract(r"^\w+ (\w+ .{5,})")[0].dropna().to_numpy(object)
    )
    trade_words = [word for word in load_group_rules()["trades"] if word.isascii()]
    fame = known.fame[brands.index].to_numpy(float)
    words = brands.str.lower().str.removesuffix("'s")
    is_acronym = (words.str.len() <= MAX_ACRONYM_LENGTH).to_numpy()
    is_ambiguous = is_acronym | words.isin(namesakes.index) | (words.map(is_surname) & (fame < MIN_TRUSTED_FAME))
    weights = fame * np.where(is_ambiguous, AMBIGUOUS_BRAND_WEIGHT, 1)

    def draw_member(brand: str) -> str:
        kind = random.random()
        if kind < 0.4:
            return (
                str(random.choice(names_by_group[brand] + extensions.get(brand.lower(), []))) if kind > 0.2 else brand
            )
        return f"{brand} {random.choice(endings[kind > 0.7])}"

    for _ in range(BRAND_LIST_COUNT):
        rows = []
        for index in random.choice(len(brands), 200, replace=False, p=weights / weights.sum()):
            brand, word = brands.iloc[index], words.iloc[index]
            strangers = namesakes.get(word, [])
            if is_ambiguous.iloc[index]:
                tails = endings[0] if is_acronym[index] else trades  # large companies share an acronym too
                strangers = strangers + [f"{word} {tail}" for tail in random.choice(tails, len(strangers) + 3)]
            # The more famous a brand is, the likelier it is that the names with its word are its own.
            stranger_rate = ACRONYM_STRANGER_RATE if is_acronym[index] else 1 / (1 + fame[index] / MIN_TRUSTED_FAME)
            is_present = not strangers or random.random() > stranger_rate
            rows += [(draw_member(brand), brand) for _ in range(random.integers(2, 5) if is_present else 0)]
            stranger_count = random.poisson(stranger_rate) if is_present else random.integers(2, 4)
            strangers = random.choice(strangers, min(len(strangers), stranger_count)).tolist()
            if random.random() < FAMILY_BUSINESS_RATE:
                strangers.append(f"{word} {random.choice(trade_words)} {random.choice(FAMILY_BUSINESS_ENDINGS)}")
            rows += [(name, f"stranger {name}") for name in strangers]
        yield pd.DataFrame(rows, columns=["name", "entity"])


def read_ledger(directory: Path, source: str) -> pd.DataFrame:
    return read_string_table(directory / f"ledger/{source}/records.csv.gz")


def read_layoffs(directory: Path) -> pd.DataFrame:
    names = pd.concat([read_string_table(path).iloc[:, 0] for path in sorted(directory.glob("layoffs/*.csv.gz"))])
    return pd.DataFrame({"name": names.to_numpy(), "entity": np.arange(len(names)).astype(str)})


def load_lists(directory: Path) -> Iterator[TrainingList]:
    random = np.random.default_rng(0)
    corpus = read_string_table(directory / "names_1m.csv.gz")
    layoffs = read_layoffs(directory)
    subsidiaries = pd.concat([layoffs.name.drop_duplicates(), corpus.name[corpus.source.isin(("gleif", "h1b"))]])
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
        yield encode_list(source, "short", sample_list(mixed, "one", random), 1)

    for records in generate_brand_lists(corpus, subsidiaries, random):
        yield encode_list("brands", "short", records, BRAND_LIST_WEIGHT)
    yield encode_list("layoffs", "ledger", layoffs, 0)  # it has no labels but those of LABELS_FILE
    for source in LEDGERS:
        yield encode_list(source, "ledger", read_ledger(directory, source), LEDGER_WEIGHT)

    independent = {name: read_ledger(directory, name) for name in INDEPENDENT_LEDGERS}
    registry = read_string_table(directory / "knowledge_ror.csv.gz").query("type == 'label' and parent == ''")
    registry = registry[~registry.category.str.contains("company") & registry.country.isin(INSTITUTION_COUNTRIES)]
    independent["institutions"] = registry.assign(name=registry.name.str.replace(COUNTRY_SUFFIX, "", regex=True))
    for source, records in independent.items():
        yield encode_list(source, "independent", records, INDEPENDENT_WEIGHT)
        yield encode_list(source, "short", sample_list(records, "two", random), INDEPENDENT_WEIGHT)


class Examples(NamedTuple):
    features: pd.DataFrame
    targets: FloatArray  # the fraction of the example's names that belong
    weights: FloatArray


def mark_plausible(features: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the branches whose prefix might be a brand. In a ledger, the others' legal entities are unrelated."""
    is_proper = features.first_is_surname + features.first_is_given_name + features.first_is_place > 0
    is_rare = features.information >= MIN_PLAUSIBLE_INFORMATION * np.where(features.length > 1, 1.25, 1)
    return (features.known_kind > 0) | (is_rare & ~(is_proper & (features.length == 1)))


def compute_targets(table: pd.DataFrame, keys: list[str]) -> "pd.Series[float]":
    """A branch belongs if its names are of the group with most branches among equal `keys`, and that has several."""
    spans = table.groupby([*keys, "label"]).branch.transform("nunique")
    is_member = (spans > 1) & (spans == table.assign(span=spans).groupby(keys).span.transform("max"))
    return is_member.groupby(table.branch).mean()


def build_branch_examples(data: TrainingList) -> Iterator[Examples]:
    names = data.names
    is_eligible = find_governments(names)[0] == NO_BRAND
    foreign_names = hide_words(names) if data.variant in ("ledger", "independent") else None
    for forks in iterate_forks(names, is_eligible):
        table = pd.DataFrame({"entry": forks.entries, "branch": forks.branch_of_entry})
        table["fork"] = forks.fork_of_branch[forks.branch_of_entry]
        targets = compute_targets(table.assign(label=data.labels[forks.entries]), ["fork"]).to_numpy(copy=True)
        features = pd.DataFrame(compute_branch_features(names, forks), dtype=np.float32)
        # A branch counts less in a large fork, which would otherwise be most of the examples of its kind.
        fork_sizes = np.bincount(forks.fork_of_branch)[forks.fork_of_branch]
        weights = np.full(len(targets), float(data.weight))
        if data.variant == "ledger":
            weights[mark_plausible(features)] = 0
        table = table.merge(data.reviewed)
        distinct_counts = table.groupby(["fork", "line"])[["branch", "entity"]].transform("nunique")
        reviewed_targets = compute_targets(table[distinct_counts.min(axis=1) > 1], ["fork", "line"])
        targets[reviewed_targets.index], weights[reviewed_targets.index] = reviewed_targets, REVIEWED_WEIGHT
        weights *= np.sqrt(np.bincount(forks.branch_of_entry)) / fork_sizes**0.3
        yield Examples(features, targets, weights)
        if foreign_names is not None:
            features = pd.DataFrame(compute_branch_features(foreign_names, forks), dtype=np.float32)
            yield Examples(features, targets, FOREIGN_WEIGHT * weights)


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
    if data.variant == "ledger":  # two legal entities with a well-known name in common may well be related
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
        max_iter=150,
        learning_rate=0.14,
        max_leaf_nodes=32,
        min_samples_leaf=20,
        l2_regularization=10,
        max_features=0.3,
        max_bins=32,
        monotonic_cst=[(name in INCREASING_FEATURES) - (name in DECREASING_FEATURES) for name in features],
        early_stopping=False,
        random_state=0,
    )
    classifier.fit(features.to_numpy()[rows % len(targets)], rows < len(targets), sample_weight=weights[rows])
    return inference.Classifier(features.columns.tolist(), convert_boosted_trees(classifier))


def fit_model(lists: list[tuple[TrainingList, list[Examples]]]) -> inference.GroupModel:
    """Fit both steps on `lists`, each with its `build_branch_examples`."""
    branches = fit_classifier([part for _, examples in lists for part in examples])
    return inference.GroupModel(
        branches, fit_classifier([build_affiliation_examples(data, branches) for data, _ in lists])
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
    write_builtin_file(inference.MODEL_FILE, json.dumps(content) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--evaluate", action="store_true", help="print the held-out measures, and write nothing")
    arguments = parser.parse_args()
    lists = [(data, list(build_branch_examples(data))) for data in load_lists(arguments.directory)]
    if not arguments.evaluate:
        write_model(fit_model(lists))
        return
    for data, _ in lists:
        if data.variant == "whole":
            print(measure_model(data, fit_model([pair for pair in lists if pair[0].source != data.source])))


if __name__ == "__main__":
    main()
