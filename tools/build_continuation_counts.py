"""Rebuild the background counts that tell a brand from a surname, a place or a common word.

    pip install pyspellchecker
    python tools/build_continuation_counts.py NAMES.csv [OTHER.csv ...]

NAMES.csv is the corpus, and each OTHER.csv a list in a language that it covers poorly. Each has a column called "name".
Run it from a checkout that is installed as editable. The columns of the result, for a token or a bigram:

    continuations   The distinct first tokens of the names that contain it further on.
    dictionary      The equivalent for a common word of a language that the corpus covers poorly.
    personal        The percentage of those first tokens that are a person's name: high for "plumbing".
    corporate       The percentage of them that are rare and start several names: high for "americas".
    followers       For a first token, the distinct tokens that follow it.
"""

import argparse
import gzip
from pathlib import Path

import pandas as pd
from spellchecker import SpellChecker

import matcher
from matcher.names.word_roles import GIVEN_NAME, SURNAME, load_word_roles
from matcher.resolution.groups.knowledge import BACKGROUND_FILE
from matcher.runtime.arrays import to_string_array
from matcher.runtime.hashing import hash_strings
from matcher.runtime.resources import RULES_DIRECTORY
from retraining.datasets import read_corpus_names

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
    is_personal = roles & (GIVEN_NAME | SURNAME) != 0
    is_corporate = (roles == 0) & (continuations <= MAX_RARE_COUNT) & (followers >= MIN_FOLLOWER_COUNT)
    traits = pd.DataFrame({"personal": is_personal, "corporate": is_corporate}, first_tokens)
    uses = later[["first", "token"]].drop_duplicates().join(traits, on="first").groupby("token")[list(traits)]
    columns = pd.concat(
        [
            (100 * uses.mean()[uses.size() >= MIN_PROFILED_COUNT]).round(),
            followers[followers >= MIN_FOLLOWER_COUNT].rename("followers"),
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


def load_dictionary_counts(other_lists: list[Path]) -> pd.Series:
    """Return the equivalent of a continuation count for the words of languages that the corpus covers poorly."""
    english = load_frequencies("en")
    parts = []
    for language in LANGUAGES:
        frequencies = load_frequencies(language)
        minimum = (MIN_RATIO_TO_ENGLISH * english.reindex(frequencies.index, fill_value=0)).clip(MIN_WORD_FREQUENCY)
        parts.append(COUNT_PER_FREQUENCY * frequencies[frequencies >= minimum])
    for path in other_lists:
        counts = count_continuations(read_corpus_names(path)).continuations.xs("", level="next_token")
        parts.append(OTHER_LIST_SCALE * counts[counts >= MIN_OTHER_LIST_COUNT])
    return index_by_token(pd.concat(parts).clip(upper=MAX_DICTIONARY_COUNT).round(-1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", type=Path)
    parser.add_argument("other_lists", type=Path, nargs="*")
    arguments = parser.parse_args()
    dictionary_counts = load_dictionary_counts(arguments.other_lists).rename("dictionary")
    counts = count_continuations(read_corpus_names(arguments.names))
    table = pd.concat([counts, dictionary_counts], axis=1).fillna(0).astype(int).sort_index()
    text = table.to_csv(lineterminator="\n")
    (RULES_DIRECTORY / BACKGROUND_FILE).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
