"""A record without a `StoredNetwork`: working out what that would hold."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from ...datasets.array_checks import shaped_inputs
from ...datasets.base import Dataset, Examples
from ...datasets.builtin.shifts.study import ShiftStudy
from ...datasets.catalogue import DATASETS
from ...datasets.images.dataset import ImageDataset
from ...datasets.input_format import InputFormat, table_format
from ...datasets.inputs import Images, Vectors, kind_of
from ...datasets.tables.encoding import Encoding
from ...datasets.tables.features import TableFormat
from ...datasets.tables.table import Table
from ..models import MLP, Model
from ..settings import Settings
from ..store.files import ResultsError
from ..store.layout import RunFile
from ..store.records import Adaptation, Record
from ..store.results import Results
from ..training.setup import sampler_for
from .classes import Rebuilder


class UnknownShape(ResultsError):
    """Some inputs would settle it."""


def earlier_format(
    rebuilder: Rebuilder,
    record: Record,
    model: Model,
    weights: dict[str, Tensor],
    fitted: dict[str, Any] | None,
    like: np.ndarray | None,
) -> InputFormat:
    dataset = _built_in_dataset(rebuilder, record)
    if table_format(dataset):
        if not fitted:
            raise ResultsError(f"run {record.key} lacks its {RunFile.PREPROCESSING}. Restore it from a copy.")
        return InputFormat.of(dataset, Vectors((Encoding.model_validate(fitted).width,)))
    if dataset and not fitted and (shape := _image_shape(dataset)):
        return InputFormat.of(dataset, Images.stored_as(shape))
    if like is not None:
        return InputFormat.of(dataset, kind_of(shaped_inputs(like)))
    if type(model) is MLP:
        first_layer = next(weight for weight in weights.values() if weight.ndim == 2)
        return InputFormat.of(dataset, Vectors((first_layer.shape[1],))).model_copy(update={"is_image": None})
    raise UnknownShape(
        f"run {record.key} has no record of its inputs' shape. Give it an npy or npz file, "
        "or in Python pass some of its dataset's inputs as `like=ARRAY`."
    )


def earlier_adaptation(results: Results, record: Record) -> Adaptation:
    """The sampler needs only the training examples' labels and attributes, which were saved beside their logits."""
    saved = results.predictions(record.key, ending="/labels") | results.predictions(record.key, ending="/attributes")
    training = {}
    for name in record.spec.train_envs:
        labels, attributes = saved[f"id_train/{name}/labels"], saved.get(f"id_train/{name}/attributes")
        training[name] = Examples(labels, labels, np.arange(len(labels)), all_attributes=attributes)
    sampler = sampler_for(Settings.model_construct(**record.spec.settings), {"id_train": training})
    return Adaptation(environments=len(sampler.pools), batch_size=sampler.smallest_part)


def _built_in_dataset(rebuilder: Rebuilder, record: Record) -> Dataset | None:
    """None for a user's class. Its code is not run just to learn a shape."""
    if (stored := record.spec.dataset).sources:
        return None
    kind = rebuilder.kind(stored, DATASETS.values())
    options = stored.options | (_table_options(rebuilder.results, record) if issubclass(kind, Table) else {})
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
