"""The disk cache of tables that are compiled from rule files."""

import pytest

from matcher.runtime import table_cache


@pytest.fixture
def cached_reader(tmp_path, monkeypatch):
    """Return a cached function that reads `words.toml`, and the list of its uncached calls."""
    monkeypatch.setattr(table_cache, "RULES_DIRECTORY", tmp_path)
    monkeypatch.setattr(table_cache, "find_cache_directory", lambda: tmp_path)
    (tmp_path / "words.toml").write_text("first")
    calls = []

    @table_cache.cache_on_disk("*.toml")
    def read_words(is_uppercase):
        calls.append(is_uppercase)
        text = (tmp_path / "words.toml").read_text()
        return text.upper() if is_uppercase else text

    return read_words, calls


def test_an_entry_is_reused_until_a_rule_file_changes(cached_reader, tmp_path):
    read_words, calls = cached_reader
    assert [read_words(False), read_words(True), read_words(False)] == ["first", "FIRST", "first"]
    assert calls == [False, True]
    (tmp_path / "words.toml").write_text("other")
    assert read_words(False) == "other"
    assert len(list(tmp_path.glob("*.pickle"))) == 2


def test_a_truncated_entry_is_rebuilt(cached_reader, tmp_path):
    read_words, calls = cached_reader
    read_words(False)
    (path,) = tmp_path.glob("*.pickle")
    path.write_bytes(path.read_bytes()[:-4])
    assert read_words(False) == "first"
    assert len(calls) == 2
