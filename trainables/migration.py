"""Everything that exists only for results of earlier releases. The rest of the code sees today's format alone.

It works as a folder is read, and renames and rewrites nothing. So a folder may be read-only, be linked into another,
or have a copy on a cluster, and a key that was noted in a paper still finds its run.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from ..datasets.array_checks import shaped_inputs
from ..datasets.base import Dataset, Examples
from ..datasets.builtin.shifts.study import ShiftStudy
from ..datasets.catalogue import DATASETS
from ..datasets.images.dataset import ImageDataset
from ..datasets.input_format import InputFormat, table_format
from ..datasets.inputs import Images, Vectors, kind_of
from ..datasets.loading.samplers import Sampler
from ..datasets.tables.encoding import Encoding
from ..datasets.tables.features import TableFormat
from ..datasets.tables.table import Table
from .algorithms import ALGORITHMS, Algorithm
from .algorithms.coral import CORAL
from .code_tracking.edited_code import PACKAGE
from .code_tracking.stored_code import copy_paths, find_copy, named
from .code_tracking.user_code import Source, sources_of
from .models import MLP, Model
from .store.files import ResultsError
from .store.layout import RunFile
from .store.records import Adaptation, CodeDigests, Record, StoredNetwork
from .store.results import Results

# Keys

UPLOADED_PRECISION = ".default-precision"
"""Beside a sweep file on a cluster's head, which must plan the same runs as the machine that sent it."""


def as_released(described: dict[str, Any], algorithm: Algorithm) -> dict[str, Any]:
    """A spec's JSON with the two marks by which 0.1.0 told its rounding from an earlier one. They change no number."""
    settings = described["settings"]
    if settings["precision"] == "bfloat16":
        settings["scored_in"] = "float32"
    drawn = settings.get("envs_per_step")
    if isinstance(algorithm, CORAL) and (drawn if isinstance(drawn, int) else len(described["train_envs"])) > 8:
        described["algorithm"]["version"] += 1
    return described


def default_precision(results: Results, sweep_name: str, sweep_path: Path) -> str:
    """Up to 0.1.0 it was float32. A sweep keeps the one that it began with, and a new sweep takes its folder's."""
    if (uploaded := sweep_path.with_name(UPLOADED_PRECISION)).is_file():
        return uploaded.read_text()
    trained = [launch for launch in results.launches() if not (launch.is_imported or launch.imported_from)]
    deciding = [launch for launch in trained if launch.name == sweep_name] or trained
    return "float32" if any(launch.default_precision == "float32" for launch in deciding) else "auto"


def code_marks(model: Model) -> CodeDigests:
    """Runs from before 0.1.0 lack this mark. They took a user's model in chunks even where that was not exact."""
    in_chunks = sources_of(model) and type(model).chunk is not Model.chunk
    return {f"{PACKAGE}.trainables.chunks": "checked"} if in_chunks else {}


def source_as_stored(results: Results, sweep_name: str, source: Source) -> Source:
    """With the digest under which this folder has runs of the same code. Up to 0.1.0 that was a hash of its text."""
    copies = {digest: copy for digest in results.code_digests() if (copy := _equal_copy(results, source, digest))}
    if len(copies) == 1:
        return named(source, *copies)
    last_used = _last_uses(results, sweep_name)
    if not copies:
        # The folder may have been passed on without them.
        return named(source, source.text_digest if source.text_digest in last_used else source.digest)

    def preference(digest: str) -> tuple[bool, bool, float, float]:
        written = copy_paths(results, source, digest)[source.name].stat().st_mtime
        return digest in last_used, copies[digest].files == source.files, last_used.get(digest, 0), written

    return named(source, max(copies, key=preference))


def _equal_copy(results: Results, source: Source, digest: str) -> Source | None:
    try:
        texts = {name: path.read_bytes().decode() for name, path in copy_paths(results, source, digest).items()}
    except (OSError, UnicodeError):
        return None
    copy = replace(source, text=texts.pop(source.name), helpers=tuple(texts.items()))
    return copy if digest in (source.digest, copy.text_digest) and copy.syntax_hash == source.syntax_hash else None


def _last_uses(results: Results, sweep_name: str) -> dict[str, float]:
    """For each digest, the time of the sweep's latest launch that has a run of it."""
    return {
        digest: launch.launched
        for launch in results.launches(sweep_name)
        for spec in results.specs(launch)
        for part in spec.components
        for digest in part.sources
    }


# Records from before 0.1.0, which do not describe their network


class UnknownShape(ResultsError):
    """Some inputs would settle it."""


def stored_network(
    results: Results, record: Record, weights: dict[str, Tensor], fitted: dict[str, Any] | None, like: np.ndarray | None
) -> StoredNetwork:
    """The record's, or else what it would hold. No code of the user's is run."""
    if record.network:
        return record.network
    return StoredNetwork(
        inputs=_input_format(results, record, weights, fitted, like).model_dump(mode="json"),
        fitted=bool(fitted),
        adapted=_adaptation(results, record) if _may_adapt_network(results, record) else None,
        files={},
    )


def _input_format(
    results: Results, record: Record, weights: dict[str, Tensor], fitted: dict[str, Any] | None, like: np.ndarray | None
) -> InputFormat:
    dataset = _built_in_dataset(results, record)
    if table_format(dataset):
        if not fitted:
            raise ResultsError(f"run {record.key} lacks its {RunFile.PREPROCESSING}. Restore it from a copy.")
        return InputFormat.of(dataset, Vectors((Encoding.model_validate(fitted).width,)))
    if dataset and not fitted and (shape := _image_shape(dataset)):
        return InputFormat.of(dataset, Images.stored_as(shape))
    if like is not None:
        return InputFormat.of(dataset, kind_of(shaped_inputs(like)))
    if record.spec.model.class_name == MLP.__name__ and not record.spec.model.sources:
        first_layer = next(weight for weight in weights.values() if weight.ndim == 2)
        return InputFormat.of(dataset, Vectors((first_layer.shape[1],))).model_copy(update={"is_image": None})
    raise UnknownShape(
        f"run {record.key} has no record of its inputs' shape. Give it an npy or npz file, "
        "or in Python pass some of its dataset's inputs as `like=ARRAY`."
    )


def _may_adapt_network(results: Results, record: Record) -> bool:
    """Of a user's class, whether it could define or inherit `adapt_network`. Its files are read, but not run."""
    stored = record.spec.algorithm
    adapting = [kind.__name__ for kind in ALGORITHMS.values() if kind.adapt_network is not Algorithm.adapt_network]
    if not stored.sources:
        return stored.class_name in adapting
    source, pattern = find_copy(results, stored.sources[0]), rf"\b(adapt_network|{'|'.join(adapting)})\b"
    has_unstored_code = any(not name.startswith(f"{PACKAGE}.") for name in record.provenance.code)
    return not source or has_unstored_code or any(re.search(pattern, text) for text in source.files.values())


def _adaptation(results: Results, record: Record) -> Adaptation:
    """The sampler needs only the training examples' labels and attributes, which were saved beside their logits."""
    saved = results.predictions(record.key, ending="/labels") | results.predictions(record.key, ending="/attributes")
    training, settings = {}, record.spec.settings
    for name in record.spec.train_envs:
        labels, attributes = saved[f"id_train/{name}/labels"], saved.get(f"id_train/{name}/attributes")
        training[name] = Examples(labels, labels, np.arange(len(labels)), all_attributes=attributes)
    size = None if settings["batch_size"] == "full" else settings["batch_size"]
    sampler = Sampler(training, size, settings.get("sampler", "per_environment"), settings.get("envs_per_step"))
    return Adaptation(environments=len(sampler.pools), batch_size=sampler.smallest_part)


def _built_in_dataset(results: Results, record: Record) -> Dataset | None:
    """None for a user's class. Its code is not run just to learn a shape."""
    if (stored := record.spec.dataset).sources:
        return None
    kind = next(kind for kind in DATASETS.values() if kind.__name__ == stored.class_name)
    options = stored.options | (_table_options(results, record) if issubclass(kind, Table) else {})
    # Without validation, since the record has none of its paths.
    return kind.model_construct(**options)


def _image_shape(dataset: Dataset) -> tuple[int, ...] | None:
    if isinstance(dataset, ImageDataset):
        return dataset.decoding().shape
    if isinstance(dataset, ShiftStudy):
        return dataset.shape
    outline = dataset.outline()
    return outline.shape if outline and len(outline.shape) == 3 else None


def _table_options(results: Results, record: Record) -> dict[str, Any]:
    """They are not in the key, so only the sweep file has them. It may have been edited since the first launch."""
    for launch, run in ((each, run) for each in results.launches() for run in each.runs if run.key == record.key):
        block = launch.sweep.get("datasets", {}).get(run.dataset) or {}
        with suppress(ValidationError):
            return dict(TableFormat(**{name: block[name] for name in TableFormat.model_fields if name in block}))
    raise ResultsError(f"no launch in {results.root} says how run {record.key} read its table. Launch its sweep again.")
