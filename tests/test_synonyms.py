import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from matcher.names.normalization.normalizer import normalize_chunk
from matcher.names.normalization.rule_compiler import compile_rules
from matcher.names.vocabulary.spelling_index import build_spelling_index
from matcher.names.vocabulary.synonyms import fit_vocabulary
from matcher.names.vocabulary.token_attributes import IS_CODE, IS_NUMBER, build_lexicon
from matcher.names.vocabulary.tokens import load_priors, split_tokens
from matcher.runtime.arrays import to_string_array
from matcher.runtime.parallel import Workers

CORPORATION_NAMES = ["Apple Corporation, USA", "IBM (USA) Corporation", "Corp. Apple"]


def fit_synonyms(names, **options):
    table = matcher.Matches(names, **options).synonyms()
    return dict(zip(table.word, table.read_as, strict=True))


def fit_lexicon(raw_names):
    rules = compile_rules()
    names, _ = normalize_chunk(to_string_array(raw_names), rules)
    tokens = split_tokens(names.strings, Workers())
    return build_lexicon(rules, fit_vocabulary(names, tokens, load_priors(True), "jaro-winkler", Workers()))


def compute_attributes(lexicon, text):
    return lexicon.compute_attributes(split_tokens(to_string_array([text]), Workers()))


def test_abbreviation_is_learned_without_builtin_rules():
    assert fit_synonyms(CORPORATION_NAMES, shipped_rules=False) == {"corp": "corporation"}
    names = [*CORPORATION_NAMES, "Marine Corps", "Peace Corps"]
    assert fit_synonyms(names, shipped_rules=False)["corp"] == "corporation"
    assert fit_synonyms(CORPORATION_NAMES, shipped_rules=False, synonym_measure="none") == {}


def test_misspellings_and_compounds_are_learned_but_similar_real_words_are_not():
    names = [
        "Orb Pharmaceuticals",
        "Zed Pharmacueticals",
        "Bright Wave Optics",
        "Brightwave Labs",
        "Austria Timber",
        "Australia Timber",
        "Capitol Inks",
        "Capital Glues",
    ]
    assert fit_synonyms(names) == {"pharmacueticals": "pharmaceuticals", "brightwave": "bright wave"}


def test_synonyms_are_not_transitive():
    tokens = ["zorvanix"] * 3 + ["zorvanex"] * 2 + ["zorbanex"]
    assert fit_synonyms([f"{token} {index}" for index, token in enumerate(tokens)]) == {"zorvanex": "zorvanix"}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("abc", min_size=4, max_size=7), unique=True, max_size=40))
def test_spelling_index_finds_the_most_frequent_token_that_shares_a_deletion(tokens):
    def generate_deletions(token):
        return {token} | {token[:index] + token[index + 1 :] for index in range(len(token)) if len(token) > 4}

    deletions = [generate_deletions(token) for token in tokens]
    expected = [max(index for index, right in enumerate(deletions) if left & right) for left in deletions]
    spelling_index, nearest_ids = build_spelling_index(to_string_array(tokens))
    np.testing.assert_array_equal(np.maximum(nearest_ids, np.arange(len(tokens))), expected)
    np.testing.assert_array_equal(spelling_index.find_nearest(to_string_array(tokens)), expected)


def test_long_and_zero_padded_numbers_are_codes_but_years_are_not():
    flags = compute_attributes(fit_lexicon(["Acme"]), "1999 2024 42 12345 007").records["flags"]
    assert flags.tolist() == [IS_NUMBER] * 3 + [IS_NUMBER | IS_CODE] * 2


def test_lexicon_lookup_works_from_read_only_buffers_and_does_not_modify_them():
    lexicon = fit_lexicon(["Zorvanix Optics", "Bright Wave Optics", "Brightwave Labs"])
    buffers = []
    payload = pickle.dumps(lexicon, protocol=5, buffer_callback=buffers.append)
    read_only_buffers = [bytes(buffer.raw()) for buffer in buffers]
    restored = pickle.loads(payload, buffers=read_only_buffers)
    assert not restored.vocabulary.spelling_index.slots.flags.writeable

    text = "zorvanix zorvanex brightwave unseen"
    actual = compute_attributes(restored, text)

    assert read_only_buffers == [bytes(buffer.raw()) for buffer in buffers]
    expected = compute_attributes(lexicon, text)
    assert actual.records.tolist() == expected.records.tolist()
    assert actual.terms.tolist() == expected.terms.tolist()
    assert actual.terms[0].tolist() == actual.terms[1].tolist()
