"""Rebuild the background counts that tell a brand from a surname, a place or a common word.

    pip install pyspellchecker
    python tools/build_continuation_counts.py NAMES.csv INSTITUTIONS.csv [OTHER.csv ...]

NAMES.csv is the corpus, and each OTHER.csv a list in a language that it covers poorly. Each has a column called "name".
INSTITUTIONS.csv is the Research Organization Registry, with the columns name, entity, parent, category and country.
The shipped file has the ledgers br_deputies, es_grants, fr_recipients, it_tenders and ro_suppliers as OTHER.csv.
Run it from a checkout that is installed as editable. The columns of the result, for a token or a bigram:

    continuations   The distinct first tokens of the names that contain it further on.
    dictionary      The equivalent for a common word of a language that the corpus covers poorly.
    personal        The percentage of those first tokens that are a person's name: high for "plumbing".
    corporate       The percentage of them that are rare and start several names: high for "americas".
    followers       For a first token, the distinct tokens that follow it.
    sites           For a first token, the percentage of its names that also have a location: high for a multinational.
    securities      For a first token, the percentage of its names whose column "source" is one of SECURITY_SOURCES.
    frequency       For a first token that a dictionary has, log2 of its occurrences in a billion words of any language.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from spellchecker import SpellChecker

import matcher
from matcher.names.word_roles import GIVEN_NAME, PLACE, SURNAME, load_word_roles
from matcher.resolution.groups.knowledge import BACKGROUND_FILE, load_group_rules
from matcher.runtime.arrays import to_string_array
from matcher.runtime.hashing import hash_strings
from retraining.datasets import read_corpus_names, read_string_table
from retraining.output import write_builtin_file

MIN_TOKEN_COUNT = 2
MIN_BIGRAM_COUNT = 3
LANGUAGES = ("de", "es", "fr", "it", "nl", "pt")
MIN_WORD_FREQUENCY = 3e-6
MIN_RATIO_TO_ENGLISH = 10  # an international brand is about as frequent in every language
COUNT_PER_FREQUENCY = 4e7
OTHER_LIST_SCALE = 15  # the corpus has about this many times the first tokens of another list
MIN_OTHER_LIST_COUNT = 6
MAX_DICTIONARY_COUNT = 3000
MIN_FOLLOWER_COUNT = 3
MIN_PROFILED_COUNT = 10  # a percentage of fewer first tokens is noise
MAX_RARE_COUNT = 5
SECURITY_SOURCES = ("equities", "sec")  # lists of the issuers of traded securities
COUNTRY_WORDS = ("us", "uk", "america", "americas", "europe", "asia", "international")  # they lack the role PLACE
MIN_INSTITUTION_COUNT = 3
# A word's share of a country's institutions is scaled to the first count, and is a share of at least the second.
SCALED_INSTITUTION_COUNT, MIN_COUNTRY_SIZE = 20_000, 500
TRADE_COUNT = 500  # for the trades of groups.toml, which mostly start names and so continue few


def count_continuations(names: pd.Series) -> pd.DataFrame:
    tokens = matcher.normalize(names).normalized.drop_duplicates().str.split().explode().dropna()
    by_name = tokens.groupby(level=0)
    table = pd.DataFrame({"first": by_name.transform("first"), "token": tokens, "next_token": by_name.shift(-1)})
    later = table[by_name.cumcount() > 0]
    unigrams = later.assign(next_token="").groupby(["token", "next_token"])["first"].nunique()
    bigrams = later.groupby(["token", "next_token"])["first"].nunique()
    followers = table[by_name.cumcount() == 0].groupby("token").next_token.nunique()

    first_tokens = followers.index
    continuations = unigrams.droplevel("next_token").reindex(first_tokens, fill_value=0)
    roles = load_word_roles().lookup_roles(hash_strings(to_string_array(first_tokens.tolist())))
    later_roles = load_word_roles().lookup_roles(hash_strings(to_string_array(later.token.tolist())))
    is_located = pd.Series((later_roles == PLACE) | later.token.isin(COUNTRY_WORDS), later.index).groupby(level=0).any()
    located_shares = is_located.groupby(later["first"].groupby(level=0).first()).mean()
    is_personal = roles & (GIVEN_NAME | SURNAME) != 0
    is_corporate = (roles == 0) & (continuations <= MAX_RARE_COUNT) & (followers >= MIN_FOLLOWER_COUNT)
    traits = pd.DataFrame({"personal": is_personal, "corporate": is_corporate}, first_tokens)
    uses = later[["first", "token"]].drop_duplicates().join(traits, on="first").groupby("token")[list(traits)]
    columns = pd.concat(
        [
            (100 * uses.mean()[uses.size() >= MIN_PROFILED_COUNT]).round(),
            followers[followers >= MIN_FOLLOWER_COUNT].rename("followers"),
            (100 * located_shares[followers >= MIN_FOLLOWER_COUNT]).round(-1).rename("sites"),
        ],
        axis=1,
    )
    counts = pd.concat([unigrams[unigrams >= MIN_TOKEN_COUNT], bigrams[bigrams >= MIN_BIGRAM_COUNT]])
    columns = columns.rename_axis("token").assign(next_token="").set_index("next_token", append=True)
    return pd.concat([counts.rename("continuations"), columns], axis=1)


def index_by_token(values: pd.Series) -> pd.Series:
    """Index `values` by the normalized form of their words. Phrases are dropped."""
    tokens = matcher.normalize(list(values.index)).normalized.to_numpy()
    values = values.groupby(tokens).max()
    values = values[values.index.str.fullmatch(r"\S{3,}")]
    return values.set_axis(pd.MultiIndex.from_product([values.index, [""]], names=["token", "next_token"]))


def load_frequencies(language: str) -> pd.Series:
    counts = pd.Series(dict(SpellChecker(language).word_frequency.items()))
    return counts / counts.sum()


def count_institution_words(path: Path) -> pd.Series:
    """Count the unrelated institutions that have each word, in the country where it is commonest."""
    table = read_string_table(path)
    table = table[(table.type != "acronym") & ~table.category.str.contains("company")]
    table["owner"] = table.parent.mask(table.parent == "", table.entity)
    country_sizes = table.groupby("country").owner.nunique().clip(MIN_COUNTRY_SIZE)
    table["token"] = matcher.normalize(table.name.tolist()).normalized.str.split().to_numpy()
    counts = table.explode("token").groupby(["country", "token"]).owner.nunique()
    shares = counts[counts >= MIN_INSTITUTION_COUNT].div(country_sizes, level="country")
    return SCALED_INSTITUTION_COUNT * shares.groupby("token").max()


def load_dictionary_counts(institutions: Path, other_lists: list[Path]) -> pd.Series:
    """Return the equivalent of a continuation count for the words of languages that the corpus covers poorly."""
    english = load_frequencies("en")
    parts = [count_institution_words(institutions), pd.Series(TRADE_COUNT, load_group_rules()["trades"])]
    for language in LANGUAGES:
        frequencies = load_frequencies(language)
        minimum = (MIN_RATIO_TO_ENGLISH * english.reindex(frequencies.index, fill_value=0)).clip(MIN_WORD_FREQUENCY)
        parts.append(COUNT_PER_FREQUENCY * frequencies[frequencies >= minimum])
    for path in other_lists:
        counts = count_continuations(read_corpus_names(path)).continuations.xs("", level="next_token")
        parts.append(OTHER_LIST_SCALE * counts[counts >= MIN_OTHER_LIST_COUNT])
    return index_by_token(pd.concat(parts).clip(upper=MAX_DICTIONARY_COUNT).round(-1))


def load_first_word_frequencies(names: pd.Series) -> pd.Series:
    """Unrelated companies are named after the same ordinary word, however rare: "Convoy", "Dandelion"."""
    frequencies = pd.concat([load_frequencies(language) for language in ("en", *LANGUAGES)])
    frequencies = frequencies[frequencies.index.isin(names.str.lower().str.extract(r"(\w+)")[0])]
    return index_by_token(np.log2(1e9 * frequencies).round().clip(1)).rename("frequency")


def compute_security_shares(corpus: pd.DataFrame) -> pd.Series:
    """A word that mostly starts the names of listed companies is the brand of a large one."""
    words = corpus.name.str.lower().str.extract(r"(\w+)")[0]
    shares = corpus.source.isin(SECURITY_SOURCES).groupby(words).agg(["mean", "size"]).query("size > 1 and mean > 0")
    return index_by_token((100 * shares["mean"]).round(-1).clip(10)).rename("securities")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("institutions", type=Path)
    parser.add_argument("other_lists", type=Path, nargs="*")
    arguments = parser.parse_args()
    dictionary_counts = load_dictionary_counts(arguments.institutions, arguments.other_lists).rename("dictionary")
    names = read_corpus_names(arguments.names)
    frequencies = load_first_word_frequencies(pd.concat([names, *map(read_corpus_names, arguments.other_lists)]))
    securities = compute_security_shares(read_string_table(arguments.names).loc[names.index])
    columns = [count_continuations(names), dictionary_counts, frequencies, securities]
    table = pd.concat(columns, axis=1).fillna(0).astype(int).sort_index()
    write_builtin_file(BACKGROUND_FILE, table.to_csv(lineterminator="\n"))


if __name__ == "__main__":
    main()
