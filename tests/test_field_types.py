"""One column at a time: resolution, type inference, value comparison, frequencies and blocking."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matcher
from matcher.blocking.record_candidates import (
    MAX_SMALL_BLOCK_SIZE,
    BlockMembers,
    build_blocks,
    find_pairs_within,
    probe_blocks,
)
from matcher.errors import MatcherError
from matcher.fields.cleaning import get_value_list, load_column_rules
from matcher.fields.columns import resolve_columns
from matcher.fields.frequencies import count_distinct, estimate_entities_per_name
from matcher.fields.multivalued import merge_values
from matcher.fields.record_encoder import fit_transform_records, transform_records
from matcher.fields.type_inference import infer_field_type
from matcher.fields.types import FIELD_TYPES
from matcher.fields.values import NEUTRAL_SIMILARITY, ValuePairs, concatenate_values
from matcher.names.normalization.rule_compiler import compile_rules
from matcher.options import FIELD_TYPE_NAMES, Comparison
from matcher.runtime.arrays import to_string_array
from matcher.runtime.parallel import Workers
from matcher.settings import Settings

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def parse_values(type_name, strings):
    field_type = FIELD_TYPES[type_name]
    cleaned = field_type.clean_values(to_string_array(strings), compile_rules().placeholders)
    return field_type.parse_values(merge_values([cleaned])[0][: len(strings)] if field_type.is_multivalued else cleaned)


def compute_similarity(type_name, left, right):
    values = parse_values(type_name, [left, right])
    return FIELD_TYPES[type_name].compute_similarity(ValuePairs(values, values, np.array([0]), np.array([1])))[0]


@pytest.mark.parametrize(
    ("requested", "is_linking", "expected"),
    [
        ("tax", False, ("Tax", "tax", None)),
        ("Tax:Identifier", False, ("Tax", "Tax", "identifier")),
        ({"Tax": "text"}, False, ("Tax", "Tax", "text")),
        ("a:phone", False, ("a:phone", "a:phone", None)),
        ("a:phone:text", False, ("a:phone", "a:phone", "text")),
        ("x=y", True, ("x=y", "x=y", None)),
        ("ein=Tax:identifier", True, ("Tax", "ein", "identifier")),
        ("p=q=x=y", True, ("x=y", "p=q", None)),
        (7, False, (7, 7, None)),
    ],
)
def test_a_column_spec_resolves_to_its_most_literal_parse(requested, is_linking, expected):
    frame = pd.DataFrame(columns=["Tax", "a:phone", "x=y", 7])
    assert [column[:3] for column in resolve_columns(frame, Comparison(requested), is_linking=is_linking)] == [expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "tax:number"}, "field type of 'tax' must be one of identifier"),
        ({"compare": {"tax": "number"}}, "field type of 'tax' must be one of identifier"),
        ({"compare": "taxx:identifier"}, "did you mean 'tax'"),
        ({"compare": "name"}, "contains the names"),
        ({"within": "land"}, "no column 'land' for `within`"),
        ({"level": "branch"}, "`level` must be one of company, site"),
    ],
)
def test_an_invalid_option_raises_a_specific_error(options, message):
    with pytest.raises(MatcherError, match=message):
        matcher.dedupe(pd.DataFrame({"name": ["Tessel"], "tax": ["1"]}), "name", **options)


@pytest.mark.parametrize(
    ("column_name", "values", "type_name"),
    [
        ("TaxID", ["4471", "5582"], "identifier"),
        ("VAT rate", ["19%", "7%"], "code"),
        ("Tax code", ["V1", "A0", "V2"], "code"),
        ("Registration date", ["2020-01-05", "2021-11-30"], "date"),
        ("Email address", ["jo@tessel.example"], "email"),
        ("Email sent", ["yes", "no"], "text"),
        ("Name 2", ["Tessel Trading"], "name"),
        ("Straße", ["Lindenweg 4"], "address"),
        ("City", ["Ormsby"], "town"),
        ("c", ["17-7828845", "07-6676884", "N/A"], "identifier"),
        ("c", ["DE003845834", "GB008038628"], "identifier"),
        ("c", ["(402) 555-0184", "+44 117 496 0422", "5550184"], "phone"),
        ("c", ["60614", "60615-2231", "BS14 6BB"], "postcode"),
        ("c", ["12 Alder Gate Street", "Färberstraße 104", "PO Box 12"], "address"),
        ("c", ["www.tessel.example", "orm.co.uk"], "website"),
        ("c", ["Germany", "USA", "FR"], "country"),
        ("c", ["CA", "IL", "NY", "TX", "DE"], "text"),
        ("c", ["19560409", "19081119"], "date"),
        ("c", ["19.99", "$250", "4.5"], "amount"),
        ("c", ["KX-TG6700", "DSC-W80"], "code"),
        ("c", ["", "unknown"], "text"),
    ],
)
def test_the_field_type_is_inferred(column_name, values, type_name):
    assert (
        infer_field_type(column_name, to_string_array(values), None, compile_rules().placeholders).partition("/")[0]
        == type_name
    )


def test_the_registry_matches_the_public_type_names():
    assert {field_type.public_name for field_type in FIELD_TYPES.values()} == set(FIELD_TYPE_NAMES)
    assert set(load_column_rules()["headings"]) <= set(FIELD_TYPE_NAMES)


def test_every_local_word_survives_normalization():
    words = get_value_list("local_words")
    tokens = matcher.normalize([f"Grace {word} Hill" for word in words]).tokens
    assert [word for word, name_tokens in zip(words, tokens, strict=True) if word not in name_tokens] == []


@pytest.mark.parametrize(
    ("type_name", "left", "right"),
    [
        ("identifier", "07-6676884", "76676884.0"),
        ("identifier", "VAT: DE 003 845 834", "003845834"),
        ("phone", "+44 (0)117 496 0422", "0117-496-0422"),
        ("phone", "1 (402) 555-0184 ext. 12", "555 0184"),
        ("phone", "402/555-0184; 402/555-0199", "4025550184"),
        ("email", "Jo <JO@tessel.example>", "jo@tessel.example"),
        ("website", "https://www.tessel.example/about?x=1", "Tessel.example"),
        ("postcode", "02146-1234", "2146"),
        ("postcode", "BS12 2NH", "bs122nh"),
        ("country", "U.S.A.", "United States"),
        ("region", "Calif.", "CA"),
        ("country", "DEU", "Deutschland"),
        ("address", "37 West 47th Street, Suite 2", "37 W. 47 St #2"),
        ("address", "Färberstraße 104", "FÃ¤rber Str. 104"),
        ("address", "P.O. Box 48532", "PO BOX 48532"),
        ("address", "2nd Floor, 12 Alder Road", "12 Alder Rd"),
        ("town", "Saint-Louis", "St. Louis"),
        ("code", "KX-TG6700", "kx tg6700"),
        ("amount", "$19.90", "19.9"),
    ],
)
def test_two_formats_of_a_value_have_similarity_one(type_name, left, right):
    assert compute_similarity(type_name, left, right) == 1


@pytest.mark.parametrize(
    ("type_name", "left", "right", "is_agreement"),
    [
        ("identifier", "DE003845834", "FR003845834", False),
        ("identifier", "SC123450", "00123450", False),
        ("phone", "(402) 555-0184", "(303) 555-0184", False),
        ("email", "jo@tessel.example", "ap@mail.tessel.example", True),
        ("email", "jo@gmail.com", "al@gmail.com", False),
        ("email", "jo@tessel.co.uk", "jo@orm.co.uk", False),
        ("website", "facebook.com/tessel", "facebook.com/orm", False),
        ("website", "tessel.wixsite.com", "orm.wixsite.com", False),
        ("website", "shop.tessel.example", "tessel.example", True),
        ("address", "12 Alder Gate Road", "12 Adler Gate Rd, Omaha, NE 68173", True),
        ("address", "12 Alder Road", "14 Alder Road", False),
        ("address", "12 Alder Rd, Omaha, NE", "12 Heron Rd, Omaha, NE", False),
        ("address", "100 N Halsted St", "100 S Halsted St", False),
        ("address", "100 Main St, Austin, TX", "100 Main St, Dallas, TX", False),
        ("address", "100 Main St", "100 Main Street, Dallas, TX", True),
        ("postcode", "BS12 2NH", "BS12 2NJ", False),
        ("text", "Ada Orm, Li Tessel", "Li Tessel and Ada Orm", True),
        ("date", "1998", "1999", False),
    ],
)
def test_unequal_values_agree_or_differ(type_name, left, right, is_agreement):
    assert (compute_similarity(type_name, left, right) > NEUTRAL_SIMILARITY) == is_agreement


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        *(
            ("identifier", value)
            for value in ("000000000", "99-9999999", "7.73E+16", "77300000000000000", "XXX-XX-1234")
        ),
        *(("identifier", value) for value in ("pending", "applied for", "DE000000000")),
        *(("phone", value) for value in ("000-000-0000", "4.02556E+09", "123-456-7890", "12")),
        ("email", "none@none.com"),
        ("website", "www.facebook.com"),
        ("address", "Suite 200"),
        ("address", "N/A"),
        ("name", "c/o Orm Accountants"),
    ],
)
def test_an_unusable_value_is_missing(type_name, value):
    assert np.isnan(compute_similarity(type_name, value, value))


@seeded
@given(
    st.sampled_from(list(FIELD_TYPES)), st.lists(st.text("019 .-@#/aestÄß中\n٣", max_size=24), min_size=2, max_size=8)
)
def test_similarity_is_symmetric_and_independent_of_chunking(type_name, strings):
    field_type = FIELD_TYPES[type_name]
    values = parse_values(type_name, strings)
    chunked = concatenate_values([parse_values(type_name, chunk) for chunk in (strings[:1], [], strings[1:])])
    left, right = np.indices((len(strings),) * 2).reshape(2, -1)
    similarities = field_type.compute_similarity(ValuePairs(values, values, left, right))
    np.testing.assert_array_equal(
        similarities, field_type.compute_similarity(ValuePairs(chunked, chunked, right, left))
    )
    assert not ((similarities < 0) | (similarities > 1)).any()


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_counts_equal_a_brute_force_count(pairs):
    keys, members = np.array(pairs, np.int64).reshape(-1, 2).T
    counters = [Counter(member for other_key, member in pairs if other_key == key and member) for key in keys]
    expected_distinct = [len(counter) if key else 0 for key, counter in zip(keys, counters, strict=True)]
    assert count_distinct(keys, members).lookup(keys).tolist() == expected_distinct
    expected_entities = [
        round(counter.total() ** 2 / max(sum(count**2 for count in counter.values()), 1)) for counter in counters
    ]
    assert estimate_entities_per_name(keys, members).tolist() == expected_entities


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), max_size=80))
def test_candidates_stay_in_their_block_and_include_equal_values(rows):
    keys, values = np.array(rows, np.int64).reshape(-1, 2).T
    members = BlockMembers(keys, np.arange(len(rows), dtype=np.int32))
    sort_keys = [values << 40]
    blocks = build_blocks(members, sort_keys)
    pairs = {frozenset(pair) for pair in zip(*find_pairs_within(blocks), strict=True)}
    assert len(pairs) <= MAX_SMALL_BLOCK_SIZE * len(rows)
    assert all(len(pair) == 2 and len({keys[index] for index in pair}) == 1 for pair in pairs)
    for index, row in enumerate(rows):
        successors = [right for right in range(index + 1, len(rows)) if keys[right] == keys[index]]
        is_small = (keys == keys[index]).sum() <= MAX_SMALL_BLOCK_SIZE
        expected = successors if is_small else [right for right in successors if rows[right] == row][:1]
        assert all(frozenset((index, right)) in pairs for right in expected)
    left, right = probe_blocks(blocks, members, sort_keys)
    assert (keys[left] == keys[right]).all()
    assert set(left[values[left] == values[right]]) == set(range(len(rows)))


@pytest.mark.parametrize(("is_in_corpus", "expected_count"), [(True, 2), (False, 3)])
def test_an_unpickled_encoder_applies_the_fitted_frequencies(is_in_corpus, expected_count):
    frame = pd.DataFrame({"name": ["Tessel", "Ormvale", "Quillon"], "tel": ["402 555 0184"] * 2 + ["303 555 0139"]})
    raw_names = to_string_array(frame.name.tolist())
    columns = resolve_columns(frame, Comparison("tel"), is_linking=False)
    fitted = fit_transform_records(frame, raw_names, columns, Settings(), Workers(), is_site_level=False)
    encoder = pickle.loads(pickle.dumps(fitted.encoder))
    records = transform_records(
        encoder, frame[:1], raw_names[:1], columns, Workers(), is_in_corpus=is_in_corpus
    ).records
    assert records.keys.tolist() == [fitted.records.keys[fitted.record_of_row[0]]]
    assert records.fields[0].entity_counts.tolist() == [expected_count]


def test_a_missing_compared_column_of_a_link_names_its_table():
    with_city, without_city = pd.DataFrame({"name": ["Oak"], "city": ["York"]}), pd.DataFrame({"name": ["Oak"]})
    with pytest.raises(MatcherError, match="no column 'city' for `compare` in the reference"):
        matcher.link(with_city, without_city, compare="city")
    with pytest.raises(MatcherError, match="no column 'city' for `compare` in the queries"):
        matcher.link(without_city, with_city, compare="city")
