"""Save and open a fitted reference. Its rows and keywords have a stable format; its fitted state is a cache."""

import dataclasses
import json
import logging
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from matcher.api.storage.frame_file import read_frame, write_frame
from matcher.api.storage.index_directory import open_index_directory, write_index_directory
from matcher.api.storage.object_graph import GraphReader, GraphWriter
from matcher.errors import MatcherError
from matcher.fields.columns import resolve_columns
from matcher.io.tables.column_lookup import find_column
from matcher.names.normalization.rule_loader import read_rule_file
from matcher.options import ColumnSpec, ReferenceOptions, list_option_values
from matcher.resolution.link import FittedReference, fit_reference
from matcher.runtime.mapped_files import map_file
from matcher.scoring.adapted_model import AdaptedModel, resolve_model

_RUNTIME_SETTINGS = ("threads", "progress")  # they never change a result, and are not saved


def save_reference(fitted: FittedReference, rules_text: str, directory: Path) -> None:
    """Write `fitted` to `directory`. Raises MatcherError if that fails, and then leaves any earlier index intact."""
    table = fitted.entities.table
    options = fitted.options
    comparison = options.comparison
    settings = dataclasses.asdict(options.settings)
    contents = {
        "columns": list(map(_encode_column_name, table.frame.columns)),
        "name": _encode_column_name(table.name_column),
        "id": _encode_column_name(table.id_column),
        "compare": [[_encode_column_name(column), type_name] for column, type_name in comparison.compare],
        "within": [[_encode_column_name(column), type_name] for column, type_name in comparison.within],
        "level": comparison.level,
        "prefer": list_option_values(options.prefer),
        "valid": options.valid,
        "alias_start": len(fitted.entities.primary_frame) if fitted.entities.has_aliases else None,
        "settings": {name: value for name, value in settings.items() if name not in ("rules", *_RUNTIME_SETTINGS)},
    }
    state = []

    def write_arrays(stream: BinaryIO) -> None:
        state.append(GraphWriter(stream, _get_external_objects(table.frame, options)).encode_value(fitted))

    writers: dict[str, Callable[[BinaryIO], object]] = {
        "table.arrow": lambda stream: write_frame(table.frame, stream),
        "arrays.bin": write_arrays,
        "state.json": lambda stream: stream.write(json.dumps(state[0]).encode()),
    }
    if rules_text:
        writers["rules.toml"] = lambda stream: stream.write(rules_text.encode())
    if isinstance(model := options.model, AdaptedModel):
        writers["model.json"] = lambda stream: stream.write(model.to_json().encode())
    write_index_directory(directory, contents, writers)


def load_reference(path: Path, keywords: Mapping[str, Any]) -> FittedReference:
    """Map an index. It is fitted again from its rows if other code wrote it, or if the arguments differ from its own.

    Args:
        keywords: Of `Reference`. They replace the saved ones.

    Raises:
        MatcherError: If the index is missing or damaged.
    """
    directory = open_index_directory(path)
    contents = directory.contents
    frame = read_frame(map_file(directory.paths["table.arrow"])).set_axis(contents["columns"], axis=1)
    saved_keywords = contents["settings"] | {"level": contents["level"], "rules": directory.paths.get("rules.toml")}
    saved_keywords |= {keyword: [ColumnSpec(*spec) for spec in contents[keyword]] for keyword in ("compare", "within")}
    saved_keywords["model"] = directory.paths.get("model.json")
    saved_keywords |= {"prefer": contents.get("prefer", ()), "valid": contents.get("valid")}
    saved_options = ReferenceOptions(contents["name"], id=contents["id"], **saved_keywords)
    overrides = dict(keywords)
    for keyword in ("name", "id"):
        if (column_name := overrides.pop(keyword, None)) is not None:
            overrides[keyword] = find_column(frame, column_name, f"ref_{keyword}")
    options = dataclasses.replace(saved_options, **overrides)
    options = dataclasses.replace(options, model=resolve_model(options.model))
    is_same_fit = options.aliases is None and _describe_fit(options, frame) == _describe_fit(saved_options, frame)
    alias_start = contents.get("alias_start")
    if alias_start is not None and options.aliases is None:
        aliases = frame[[options.id, contents["name"]]].iloc[alias_start:].set_axis(["id", "alias"], axis=1)
        options = dataclasses.replace(options, aliases=aliases)
    if directory.is_current and is_same_fit:
        reader = GraphReader(map_file(directory.paths["arrays.bin"]), _get_external_objects(frame, options))
        fitted: FittedReference = reader.decode_value(json.loads(directory.paths["state.json"].read_bytes()))
        return fitted._replace(stage_seconds={})
    cause = "with other options" if directory.is_current else "by another version of matcher"
    logging.getLogger("matcher").warning(
        f"The index {path} was saved {cause}, so it is rebuilt from its rows. Save it again to skip this step."
    )
    return fit_reference(frame.iloc[:alias_start], options)


def _get_external_objects(frame: pd.DataFrame, options: ReferenceOptions) -> dict[str, Any]:
    return {"frame": frame, "options": options, "settings": options.settings}


def _encode_column_name(name: Hashable) -> Any:
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | int | None):
        raise MatcherError(f"An index needs column names that are strings or integers; got {name!r}.")
    return name


def _describe_fit(options: ReferenceOptions, frame: pd.DataFrame) -> tuple[Any, ...]:
    """Return what the fitted state depends on. How the queries name their columns is not part of that."""
    columns = resolve_columns(frame, options.comparison, is_linking=True, name_column=options.name)
    settings = options.settings
    return (
        [column._replace(query_column_name=None) for column in columns],
        (options.name, options.id, options.level),
        (list_option_values(options.prefer), options.valid and options.valid.partition("=")[2]),
        settings.rules and read_rule_file(settings.rules),
        dataclasses.replace(settings, rules=None, threads=None, progress=False),
    )
