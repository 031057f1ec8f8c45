"""The cache entries of frozen backbones' features: one for each backbone, array of images and view.

An entry is named after the pixels themselves, since a dataset may arrange or even compute its arrays by the seed.
"""

import hashlib
import logging
import math
import mmap
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
import torch

from ...datasets.base import Data, Dataset
from ...datasets.core.options import digest, exact_name
from ...datasets.images.dataset import ImageDataset
from ...datasets.inputs import Augmentation, InputKind, Inputs, Texts
from ...datasets.loading.features import FEATURES_FILE, FeatureEntries, Features, input_arrays
from ...datasets.loading.splits import Roles, assigned
from ...datasets.storage.streaming import Originals, StreamedInputs, is_streamed
from ...trainables.algorithms.base import reads_unlabelled
from ...trainables.backend.devices import take_device
from ...trainables.backend.extraction import FEATURE_BYTES, extract, images_in_view
from ...trainables.code_tracking.user_code import sources_of
from ...trainables.models.backbones import Backbone, frozen_backbone
from ...trainables.spec import Spec
from ...trainables.training.setup import check_images
from ..config.registry import user_errors
from .data_sources import DataSources, RunSize
from .runs import Run, dataset_name

log = logging.getLogger("shiftsweep")
HASHED_VALUES, HASHED_TEXTS = 2**24, 2**12
UNFINISHED = ".unfinished"


class Used(NamedTuple):
    """An array of images, or of texts, that a run reads."""

    images: Inputs
    kind: InputKind
    views: int
    """Besides the clean one. An array that does not train needs none."""
    label: str
    """Tells it from the dataset's other arrays, if there are any."""
    contents: np.ndarray | None
    """As in `Examples`."""


@cache
def feature_width(backbone: Backbone, kind: InputKind) -> int:
    """Raises InputError if it cannot take such images."""
    return int(backbone.extractor(kind, None)(backbone.example(kind)).shape[1])


def stand_in_features(spec: Spec, entry: Path) -> Features | None:
    """Zeros of the right shapes, so that a run can be tried before any image goes through the backbone."""
    if not (model := frozen_backbone(spec.model)):
        return None
    return {
        position: [np.broadcast_to(np.float32(0), (len(images), feature_width(model.alone(), kind)))] * (1 + views)
        for position, (images, kind, views, *_) in _used(spec, model, spec.dataset.load(entry, spec.seed)).items()
    }


def _used(spec: Spec, model: Backbone, data: Data) -> dict[int, Used]:
    positions = {id(array): position for position, array in enumerate(input_arrays(data))}
    used: dict[int, Used] = {}
    splits = assigned(data, Roles(spec.train_envs, spec.valid_envs, spec.test_envs))
    trained = ["id_train", "ood_test"] if reads_unlabelled(spec.algorithm) else ["id_train"]
    # The splits that train come first.
    for split in dict.fromkeys([*trained, *splits]):
        for name, examples in splits[split].items():
            if (position := positions[id(examples.all_inputs)]) not in used:
                model.encode(examples.all_inputs)
                check_images(spec, examples)
                views = (model.views or 0) if split in trained else 0
                label = f" {name}" * (len(positions) > 1)
                used[position] = Used(examples.all_inputs, examples.kind, views, label, examples.all_contents)
    return used


def _is_mixed(spec: Spec) -> bool:
    """Such features have entries of their own, so that a run that asks for float32 never reads them."""
    return spec.settings.precision == "auto"


class FeatureCache:
    def __init__(self, data: DataSources) -> None:
        self._data = data
        self._entries: dict[tuple[object, ...], FeatureEntries] = {}

    def prepare(self, runs: list[Run]) -> None:
        for run in runs:
            self.entries(run)

    def entries(self, run: Run) -> FeatureEntries | None:
        """None unless the run's backbone is frozen. Whatever is missing is extracted first."""
        spec = run.spec
        if not (model := frozen_backbone(spec.model)):
            return None
        environments = map(tuple, (spec.train_envs, spec.valid_envs, spec.test_envs))
        backbone = exact_name(model.alone())
        views = model.views, spec.settings.augment, reads_unlabelled(spec.algorithm)
        kind = (dataset_name(spec.dataset), spec.seed, *environments, backbone, _is_mixed(spec), *views)
        if kind not in self._entries:
            with user_errors(run.dataset):
                data = spec.dataset.load(self._data.entry(spec.dataset), spec.seed)
                self._entries[kind] = {
                    position: self._of_array(run, model, used) for position, used in _used(spec, model, data).items()
                }
        return self._entries[kind]

    def missing_bytes(self, sized: Iterable[tuple[Spec, RunSize]]) -> int:
        """At least this much is still to be written for these runs. It needs no data."""
        needed: dict[str, int] = {}
        for spec, size in sized:
            if model := frozen_backbone(spec.model):
                rows = size.examples + size.training_examples * (model.views or 0)
                family, width = self._family(spec, model, size.kind), feature_width(model.alone(), size.kind)
                needed[family] = max(needed.get(family, 0), rows * width * FEATURE_BYTES)
        return sum(max(0, size - self._written_bytes(family)) for family, size in needed.items())

    def _written_bytes(self, family: str) -> int:
        folder = self._data.folders.entry_path(family).parent
        files = [*folder.glob(f"{family}-*/{FEATURES_FILE}"), *folder.glob(f"{family}-*{UNFINISHED}")]
        return sum(path.stat().st_size for path in files)

    def _family(self, spec: Spec, model: Backbone, kind: InputKind) -> str:
        """How the names of one backbone's entries for one dataset begin."""
        backbone, dataset = model.alone(), spec.dataset
        code = [self._data.code.of_features(dataset, model), [source.digest for source in sources_of(dataset, model)]]
        network = [type(backbone).__name__, backbone.version, backbone.options(), *["mixed"] * _is_mixed(spec)]
        return f"features-{type(dataset).__name__}-{digest([spec.data_identity, kind.shape, network, code])}"

    def _of_array(self, run: Run, model: Backbone, used: Used) -> list[Path]:
        family, pixels = self._family(run.spec, model, used.kind), self._pixel_digest(run.spec.dataset, used.images)
        entries = []
        for view in range(1 + used.views):
            augmentation = run.spec.settings.augment if view else None
            seeds = [] if used.contents is None or not view else [hashlib.sha256(used.contents.data).hexdigest()]
            name = f"{family}-{digest([pixels, view, augmentation and augmentation.model_dump(), *seeds])}"
            write = partial(self._extract, run, model.alone(), used, view, augmentation)
            entries.append(self._data.folders.entry(name, write))
        return entries

    def _extract(
        self, run: Run, backbone: Backbone, used: Used, view: int, augmentation: Augmentation | None, entry: Path
    ) -> None:
        # Beside the entry, whose own folder is emptied after an interruption.
        unfinished = entry.with_suffix(UNFINISHED)
        title = run.dataset + used.label + (f", view {view} of {used.views}" if view else "")
        device = take_device(1 if run.placement.resources.gpu else 0)
        verb = "Continuing to pass" if unfinished.exists() else "Passing"
        examples = f"{len(used.images):,} {'texts' if isinstance(used.kind, Texts) else 'images'}"
        log.info("%s %s through %s: %s", verb, examples, backbone.title, title)
        network = backbone.extractor(used.kind, backbone.prepare(self._data.folders))
        images = images_in_view(backbone.encode(used.images), used.contents, view, augmentation)
        extract(network, feature_width(backbone, used.kind), images, unfinished, device, title, _is_mixed(run.spec))
        unfinished.rename(entry / FEATURES_FILE)
        # The trials need the card's memory.
        network.cpu()
        torch.cuda.empty_cache()

    def _pixel_digest(self, dataset: Dataset, images: Inputs) -> str:
        entry = self._data.entry(dataset)
        if isinstance(images, StreamedInputs) and isinstance(dataset, ImageDataset) and is_streamed(entry):
            return digest([Originals(entry).content_digest, dataset.decoding(), PIL.__version__])
        if not (file := _file_behind(images, entry)):
            return _digest_of_values(images)
        # An entry never changes, so its files are read only once.
        name = f"checksum-{digest([entry.name, file])}"
        kept = self._data.folders.entry(name, lambda folder: _write_digest(images, folder / "checksum.txt"))
        return (kept / "checksum.txt").read_text()


def _file_behind(images: Inputs, entry: Path) -> list[object] | None:
    """What identifies an array within the entry, if it maps one of its files unchanged."""
    if not (isinstance(images, np.memmap) and isinstance(images.base, mmap.mmap) and images.mode == "r"):
        return None
    path = Path(images.filename or "")
    return [path.name, images.offset, images.shape, images.dtype.str] if path.parent == entry else None


def _write_digest(images: Inputs, path: Path) -> None:
    path.write_text(_digest_of_values(images))


def _digest_of_values(images: Inputs) -> str:
    checksum, step = hashlib.sha256(images.dtype.str.encode()), max(1, HASHED_VALUES // math.prod(images.shape[1:]))
    if is_text := images.dtype == Texts.dtype:
        step = HASHED_TEXTS
    for start in range(0, len(images), step):
        values = images[np.arange(start, min(start + step, len(images)))]
        checksum.update(digest(values.tolist()).encode() if is_text else np.ascontiguousarray(values).data)
    return checksum.hexdigest()
