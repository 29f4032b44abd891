"""Checksums of the source and the rules that determine a reference's fitted state.

A version number would not track them. An edit elsewhere, such as in the command, the report or the pair model, leaves
a saved index usable, and so does an edit of a comment, a docstring or the formatting.
"""

import ast
import functools
import tomllib
from pathlib import Path

import xxhash

import matcher
from matcher.runtime.resources import RULES_DIRECTORY

# A test checks that these include every module that computes the fitted state or defines one of its classes.
_SOURCE_PATTERNS = (
    "api/storage/frame_file.py",
    "api/storage/object_graph.py",
    "blocking/*.py",
    "fields/**/*.py",
    "io/tables/conversion.py",
    "io/tables/dates.py",
    "io/tables/locales.py",
    "io/tables/numbers.py",
    "io/tables/row_keys.py",
    "io/tables/spreadsheet.py",
    "names/**/*.py",
    "resolution/clustering/survivorship.py",
    "resolution/link.py",
    "resolution/linking/aliases.py",
    "resolution/linking/entities.py",
    "resolution/linking/periods.py",
    "resolution/linking/preferences.py",
    "runtime/arrays.py",
    "runtime/hashing.py",
    "scoring/record_pairs.py",
    "scoring/stages.py",
)
_QUERY_TIME_RULES = (
    "__init__.py",
    "brands.csv.gz",
    "group_model.json",
    "groups.toml",
    "location_weights.json",
    "pair_model.json",
)


def list_determining_files() -> list[Path]:
    package_directory = Path(matcher.__file__).parent
    sources = [path for pattern in _SOURCE_PATTERNS for path in sorted(package_directory.glob(pattern))]
    return sources + [path for path in sorted(RULES_DIRECTORY.glob("*.*")) if path.name not in _QUERY_TIME_RULES]


@functools.cache
def compute_file_checksum() -> str:
    """Hash the bytes of the determining files."""
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in list_determining_files()))


@functools.cache
def compute_syntax_checksum() -> str:
    """Hash the determining files without their comments, docstrings and formatting."""
    return xxhash.xxh3_128_hexdigest(b"".join(map(read_syntax, list_determining_files())))


def read_syntax(path: Path) -> bytes:
    if path.suffix == ".toml":
        return repr(tomllib.loads(path.read_text("utf-8"))).encode()
    if path.suffix != ".py":
        return path.read_bytes()
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree).encode()
