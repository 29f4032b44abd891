"""Fitted objects survive pickling, contain only data, and work when their arrays are read-only."""

import io
import pickle

import pytest
from helpers import read_sample
from pandas.testing import assert_frame_equal

import matcher
from matcher.runtime.parallel import Workers

VENDORS = read_sample("vendors.csv")
REGISTER = read_sample("register.csv")
OPTION_SETS = {"names": {}, "columns": {"compare": ["address", "phone", "tax_id"], "within": "city"}}

with_option_sets = pytest.mark.parametrize("options", OPTION_SETS.values(), ids=OPTION_SETS)


class DataPickler(pickle.Pickler):
    def reducer_override(self, value):
        assert not isinstance(value, Workers)
        return NotImplemented


class ReadOnlyCopy:
    """An unpickled copy whose arrays are backed by `bytes`, as if they were memory-mapped."""

    def __init__(self, original):
        stream = io.BytesIO()
        buffers = []
        DataPickler(stream, protocol=5, buffer_callback=buffers.append).dump(original)
        assert buffers
        self._buffers = [buffer.raw().tobytes() for buffer in buffers]
        self._initial_contents = [bytearray(buffer) for buffer in self._buffers]
        self.value = pickle.loads(stream.getvalue(), buffers=self._buffers)

    def assert_unchanged(self):
        """Compiled kernels ignore the read-only flag, so the memory itself is compared."""
        assert self._buffers == self._initial_contents


@with_option_sets
@pytest.mark.parametrize("is_incremental", [False, True])
def test_matches_works_from_read_only_memory(options, is_incremental):
    if is_incremental:
        first = matcher.Matches(VENDORS.head(400), id="vendor_id", **options)
        decisions = first.review(limit=2).assign(decision="no")
        options = options | {"previous": first.dedupe(), "decisions": decisions, "keep": "last_invoice:max"}
    original = matcher.Matches(VENDORS, id="vendor_id", **options)
    original.dedupe(0.5)
    copy = ReadOnlyCopy(original)
    for method in ["dedupe", "pairs", "review", "golden", *(["changes"] if is_incremental else [])]:
        for threshold in (0.5, 0.2):
            assert_frame_equal(getattr(copy.value, method)(threshold), getattr(original, method)(threshold))
    assert_frame_equal(copy.value.synonyms(), original.synonyms())
    assert copy.value.summary() | {"seconds": None} == original.summary() | {"seconds": None}
    copy.assert_unchanged()


@with_option_sets
def test_reference_works_from_read_only_memory(options):
    original = matcher.Reference(REGISTER, id="company_id", **options)
    copy = ReadOnlyCopy(original)
    for link_options in ({}, {"top": 3}, {"one_to_one": True}):
        assert_frame_equal(copy.value.link(VENDORS, **link_options), original.link(VENDORS, **link_options))
    assert_frame_equal(copy.value.score(VENDORS).review(), original.score(VENDORS).review())
    copy.assert_unchanged()


@with_option_sets
def test_links_works_from_read_only_memory(options):
    original = matcher.Reference(REGISTER, **options).score(VENDORS)
    copy = ReadOnlyCopy(original)
    assert_frame_equal(copy.value.link(), original.link())
    assert_frame_equal(copy.value.review(), original.review())
    copy.assert_unchanged()
