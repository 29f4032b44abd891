"""Encode a table's rows as records. Without compared columns, a record is a name."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from matcher.fields.columns import ResolvedColumn
from matcher.io.tables.conversion import to_strings
from matcher.names.encoder import EncodedNames, fit_transform_names
from matcher.options import EncodingOptions
from matcher.runtime.arrays import Int64Array, IntArray
from matcher.runtime.parallel import Workers

if TYPE_CHECKING:
    from matcher.fields.record_encoder import EncodedRecords


@dataclass(frozen=True)
class EncodedTable:
    """A list, a reference or its queries, ready for blocking and scoring. Equal rows are one record."""

    raw_names: pa.Array  # one for each row
    names: EncodedNames
    records: "EncodedRecords | None" = None  # None if only the names are compared
    columns: Sequence[ResolvedColumn] = ()

    @property
    def record_of_row(self) -> IntArray:
        """Each row's record index, or -1 for a row with no name."""
        return self.names.normalized.name_indices if self.records is None else self.records.record_of_row

    @property
    def record_keys(self) -> Int64Array:
        """Each record's content hash, in ascending order."""
        return self.names.names.hashes if self.records is None else self.records.records.keys

    def get_name_indices(self, records: IntArray) -> IntArray:
        """Return the index of each record's main name."""
        return records if self.records is None else self.records.records.name_indices[records]

    @property
    def notes(self) -> list[str]:
        return [] if self.records is None else list(self.records.notes)


def encode_table(
    frame: pd.DataFrame,
    name_column: Hashable,
    columns: Sequence[ResolvedColumn],
    options: EncodingOptions,
    workers: Workers,
    reference: EncodedTable | None = None,
) -> EncodedTable:
    """Encode `frame` with the encoders of `reference`, or fit them on `frame` if `reference` is None."""
    raw_names = to_strings(frame[name_column])
    if not columns:
        if reference is None:
            return EncodedTable(raw_names, fit_transform_names(raw_names, options.settings, workers))
        return EncodedTable(raw_names, reference.names.encoder.transform(raw_names, workers))

    # Imported here, so that a run on names alone starts sooner.
    from matcher.fields.record_encoder import fit_transform_records, transform_records

    if reference is None:
        records = fit_transform_records(
            frame, raw_names, list(columns), options.settings, workers, is_site_level=options.is_site_level
        )
    else:
        assert reference.records is not None
        records = transform_records(reference.records.encoder, frame, raw_names, list(columns), workers)
    return EncodedTable(raw_names, records.encoded_names, records, columns)
