"""`load_model`: from a run's key to its trained model."""

import json
import os
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...datasets.core.options import file_digest
from ...datasets.core.streams import stream_seed
from ...datasets.input_format import InputFormat
from ...datasets.inputs import InputKind, Vectors
from ...datasets.new_examples import Reader
from ...datasets.storage.folders import Folders
from ..adaptation import ADAPTERS, Adapter
from ..algorithms import ALGORITHMS, Algorithm, Shapes
from ..backend.process_state import remember_generators, seed_globals
from ..metrics.calibrators import CALIBRATORS, TEMPERATURE, Calibrator
from ..metrics.groups import Pair
from ..migration import stored_network
from ..models import MODELS, Model, Network
from ..models.backbones import Backbone, frozen_backbone
from ..store.files import ResultsError
from ..store.layout import RunFile
from ..store.records import Adaptation, Record
from ..store.results import Results
from ..trial.weights import load_weights
from .adapting import NewStreams
from .classes import Rebuilder, require_same_code, with_options
from .finding import find_run
from .model import OnFrozenBackbone, TrainedModel

CPU = torch.device("cpu")


def load_model(
    key: str,
    results: str | Path = "results",
    *,
    calibrate: str | bool | None = None,
    adapt: str | Adapter | None = None,
    trust_code: bool = False,
    own_code: bool = True,
    files: Iterable[str | Path] = (),
    like: np.ndarray | None = None,
) -> TrainedModel:
    """A finished run's network, on the CPU, with its preprocessing and class names. It needs no training data.

    Args:
        key: the run's key, or its first few characters. `shiftsweep status` lists them. `SWEEP/LABEL`, such as
            `quickstart/ERM`, names that column's best run on validation data.
        results: the results folder.
        calibrate: `temperature` (or True), `vector`, `isotonic` or `robust-isotonic`. It is fitted on the run's saved
            `id_valid` logits, as in a table.
        adapt: a method of test-time adaptation, by name or as an `Adapter`, which `logits` and `predict` then apply
            to what they are given. By default the run's own, if it has one.
        trust_code: a model that is not built in, or an algorithm that changes its layers, is built by running the copy
            of its Python files in the results folder. Unless you launched that code yourself, this needs True.
        own_code: False refuses such a run, whoever launched it.
        files: if an option of your model names a file that has since moved, its new path.
        like: some inputs of the run's dataset. Only an earlier version's run on your own arrays may need them.
    """
    if adapt and calibrate:
        raise ResultsError(
            "a calibrator that was fitted before adaptation does not fit after it. Add a row with `adapt` to the "
            "sweep, which trains nothing, and calibrate that row's run"
        )
    if isinstance(adapt, str) and adapt not in ADAPTERS:
        raise ResultsError(f"there is no method {adapt!r}; choose one of {', '.join(ADAPTERS)}, or give an Adapter")
    adapter = ADAPTERS[adapt].model_validate({}) if isinstance(adapt, str) else adapt
    folder = Results(results)
    record = find_run(folder, str(key))
    calibrator = _calibrator(folder, record, TEMPERATURE if calibrate is True else calibrate) if calibrate else None
    path = folder.run_file(record.key, RunFile.WEIGHTS)
    weights, fitted = load_weights(path, str(path)), _preprocessing(folder, record)
    rebuilder = Rebuilder(folder, own_code, trust_code)
    described = stored_network(folder, record, weights, fitted, like)
    moved = [Path(file).expanduser() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    paths = {digest: Path(path) for digest, path in described.files.items()}
    paths |= {file_digest(path): path.resolve() for path in moved}

    rewind = remember_generators(CPU)
    try:
        model = with_options(rebuilder.kind(record.spec.model, MODELS.values()), record.spec.model, paths)
        form, adapted = InputFormat.model_validate(described.inputs), None
        # Otherwise the algorithm left the network as the model built it, and a user's file need not be run.
        if described.adapted:
            algorithm = rebuilder.kind(record.spec.algorithm, ALGORITHMS.values())
            adapted = with_options(algorithm, record.spec.algorithm, paths), described.adapted
        for component in (model, adapted[0]) if adapted else (model,):
            require_same_code(folder, record, component)
        if not adapter and (stored := record.spec.adapter):
            adapter = with_options(rebuilder.kind(stored, ADAPTERS.values()), stored, paths)
            require_same_code(folder, record, adapter)
        network = _network(record, model, adapted, form.kind, weights)
    finally:
        rewind()
    unadapted = record.spec.parents[0] if record.spec.adapter else record.key
    validation = cache(partial(_validation, folder, record, unadapted))
    streams = NewStreams(adapter, record, validation, bool(frozen_backbone(model))) if adapter else None
    return TrainedModel(record, network, Reader(form, fitted, encode=model.encode), calibrator, streams)


def _network(
    record: Record,
    model: Model,
    adapted: tuple[Algorithm, Adaptation] | None,
    kind: InputKind,
    weights: dict[str, Tensor],
) -> Network:
    classes, seed, backbone = len(record.classes), record.spec.seed, None
    if frozen := frozen_backbone(model):
        backbone = frozen.alone().extractor(kind, frozen.prepare(Folders.choose()))
        kind = Vectors(tuple(backbone(frozen.example(kind)).shape[1:]))
    # Seeded as in training, for whatever a network draws and keeps outside its state dict.
    seed_globals(stream_seed(seed, "weights"), CPU)
    network = model.build_for(kind, record.classes)
    if isinstance(model, Backbone) and model.trains_in_part and (entry := model.prepare(Folders.choose())):
        model.load_pretrained(network, entry)
    if adapted:
        algorithm, sizes = adapted
        seed_globals(stream_seed(seed, "modules"), CPU)
        network = algorithm.adapt_network(Shapes(kind, classes, sizes.environments, sizes.batch_size, network))
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ResultsError(
            f"the weights of run {record.key} do not fit the network that is built here for inputs of shape "
            f"{kind.shape}. It was trained with {record.provenance.versions}. {str(error)[:600]}"
        ) from None
    return OnFrozenBackbone(backbone, network) if backbone else network


def _preprocessing(results: Results, record: Record) -> dict[str, Any] | None:
    path = results.run_file(record.key, RunFile.PREPROCESSING)
    if not (path.exists() or (record.network and record.network.fitted)):
        return None
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        raise ResultsError(f"{path} is missing or damaged. Restore it from a copy.") from None


def _calibrator(results: Results, record: Record, name: str) -> Calibrator:
    if name not in CALIBRATORS:
        raise ResultsError(f"there is no calibrator {name!r}; choose one of {', '.join(CALIBRATORS)}")
    if "id_valid" not in record.scores:
        raise ResultsError(f"a calibrator is fitted on id_valid, but run {record.key} has valid_fraction 0")
    return CALIBRATORS[name](_validation(results, record, record.key))


def _validation(results: Results, record: Record, key: str) -> list[Pair]:
    """The logits and labels that the run `key` saved, for each of the record's validation environments."""
    environments = record.scores.get("id_valid", {})
    saved = results.predictions(key) if environments else {}
    return [(saved[f"id_valid/{env}/logits"], saved[f"id_valid/{env}/labels"]) for env in environments]
