"""A table in the cache: its values as they are in the file, which each run encodes for itself."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..base import Examples, Preprocessed
from ..core.names import sorted_classes, whole_number
from ..core.options import digest
from ..loading.contents import write_contents
from ..loading.copies import fingerprint, write_copies
from ..storage.index import INPUTS_FILE, inputs_writer, read_index, write_index
from .array_input import row_blocks
from .columns import Annotations
from .encoding import EncodedRows, Encoding
from .features import Feature, FeatureOptions, Notation, read_features
from .sheet import column_key

FEATURES_FILE = "features.json"
NOTATION_FILE = "notation.json"


def write_table(entry: Path, table: Annotations, options: FeatureOptions) -> None:
    features, values, notation = read_features(table.sheet, table.other_columns, table.parts, options)
    with inputs_writer(entry, values.dtype, values.shape) as file:
        file.write(values.data)
    (entry / FEATURES_FILE).write_text(json.dumps(features))
    (entry / NOTATION_FILE).write_text(notation.model_dump_json(exclude_defaults=True), "utf-8")
    write_index(
        entry,
        sorted_classes(table.labels.values),
        table.labels.cells(),
        table.environments,
        attributes=table.attributes,
        units=table.units,
        official=table.official,
        ids=table.rows.tolist(),
    )
    write_contents(entry, fingerprints := list(_fingerprints(features, values)))
    write_copies(entry, fingerprints, values)


def _fingerprints(features: list[Feature], values: np.ndarray) -> Iterator[bytes]:
    """A category counts by its name, since its number depends on which others the file has."""
    hashes = {
        position: np.array([int(digest(category)[:12], 16) for category in categories], float)
        for position, (_, categories) in enumerate(features)
        if categories is not None
    }
    for rows in row_blocks(len(values), values.shape[1]):
        block = values[rows].copy()
        for position, of_category in hashes.items():
            block[:, position] = of_category[block[:, position].astype(int)]
        yield from map(fingerprint, block)


def stored_features(entry: Path) -> list[Feature]:
    return [Feature(*feature) for feature in json.loads((entry / FEATURES_FILE).read_bytes())]


def encode_table(entry: Path, training: Sequence[Examples]) -> Preprocessed:
    features, values = stored_features(entry), np.asarray(training[0].all_inputs)
    encoding = Encoding.fit(features, values, np.concatenate([examples.rows for examples in training]))
    if (path := entry / NOTATION_FILE).exists():
        encoding.notation = Notation.model_validate_json(path.read_bytes())
    return Preprocessed(EncodedRows(encoding, features, values), encoding.model_dump())


def table_identity(entry: Path, environments: list[str] | None = None) -> str:
    """Of these environments, or of all. It does not depend on which categories the other environments have."""
    index, values = read_index(entry), np.load(entry / INPUTS_FILE, mmap_mode="r")
    parts = {name: index.rows[name] for name in environments or index.rows}
    rows = np.concatenate(list(parts.values()))
    content, columns = hashlib.sha256(index.labels[rows].astype("<i8").tobytes()), []
    if environments is None:
        # Stored predictions name their rows.
        content.update(np.asarray(index.ids, "<i8")[rows].tobytes())
    for position, (name, categories) in enumerate(stored_features(entry)):
        column = values[rows, position]
        if categories is not None:
            codes, column = np.unique(column, return_inverse=True)
            categories = [categories[int(code)] for code in codes]
            # A lone `250.0` gives the inputs that `250` would.
            if len(set(plain := list(map(whole_number, categories)))) == len(plain):
                categories = plain
        content.update(column.astype("<f8").tobytes())
        columns.append([column_key(name), categories])
    return digest([content.hexdigest(), columns, index.classes, [(name, len(each)) for name, each in parts.items()]])
