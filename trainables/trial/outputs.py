"""What a finished run leaves: its record, and the files beside it."""

import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from ...datasets.base import Examples
from ...datasets.input_format import InputFormat
from ...datasets.loading.feed import Feed
from ...datasets.loading.splits import clusters_of, official_splits
from ...datasets.storage.scratch import gathered
from ..algorithms.base import defines
from ..backend.isolation import reads_batch
from ..metrics import Scores
from ..metrics.blocks import row_blocks
from ..store.files import json_bytes
from ..store.layout import RunFile
from ..store.records import (
    Adaptation,
    History,
    Milestone,
    Outcome,
    Record,
    Reused,
    RunMetadata,
    Shift,
    SoupContents,
    State,
    StoredNetwork,
)
from ..training.evaluation import Predictions
from ..training.readout import TrainedRun
from ..training.setup import Setup
from .transfer import Content

IDS_AT_ONCE = 2**14
TRIED_EXAMPLES = 16


@dataclass(frozen=True)
class RunOutputs:
    """What training, or a transform, has computed. The fields mean what they do in `Record`."""

    outcome: Outcome
    step: int
    penalty_weight: float | None
    scores: Scores
    milestones: list[Milestone]
    seconds: float
    files: dict[RunFile, Content]
    trained_as: str | None = None
    averaged_steps: tuple[int, int] | None = None
    reused: Reused | None = None
    parents: dict[str, float] = field(default_factory=dict)
    soup: SoupContents | None = None
    kept_shares: dict[str, float] = field(default_factory=dict)


def outputs_of(run: TrainedRun, setup: Setup, seconds: float, reused: Reused | None) -> RunOutputs:
    files: dict[RunFile, Content] = {RunFile.HISTORY: json_bytes(History(points=run.history))}
    if run.outcome != State.DIVERGED:
        files[RunFile.PREDICTIONS] = partial(save_predictions, run.reported.predictions, setup)
        files[RunFile.WEIGHTS] = partial(torch.save, run.weights)
    if run.milestones:
        arrays = {
            f"{snapshot.step}/{path}": array
            for snapshot in run.milestones.values()
            for path, array in _as_saved(snapshot.predictions, setup).items()
        }
        files[RunFile.MILESTONES] = partial(_save_npz, arrays)
    return RunOutputs(
        outcome=run.outcome,
        step=run.reported.step,
        penalty_weight=run.reported.penalty_weight,
        scores=run.reported.scores,
        milestones=[
            Milestone(name=name, step=snapshot.step, penalty_weight=snapshot.penalty_weight, scores=snapshot.scores)
            for name, snapshot in run.milestones.items()
        ],
        seconds=round(seconds, 3),
        files=files,
        averaged_steps=run.averaged_steps,
        reused=reused,
    )


def make_record(
    metadata: RunMetadata,
    setup: Setup,
    outputs: RunOutputs,
    *,
    device: str,
    threads: int,
    host: str,
    training_key: str | None,
    resumed_from: int,
    warnings: list[str],
    companions: int = 0,
    stack_size: int = 0,
) -> Record:
    """The only place where a record is built, for trained and derived runs alike."""
    shifts = setup.data.shifts
    # Only the fields that are given get stored, and most runs have none of these.
    optional: dict[str, Any] = {
        "averaged_steps": outputs.averaged_steps,
        "first_stage_steps": setup.stages[-1].steps_before,
        "refit_examples": sum(map(len, setup.refit_examples.values())),
        "trained_as": outputs.trained_as,
        "reused": outputs.reused,
        "parents": outputs.parents,
        "soup": outputs.soup,
        "kept_shares": outputs.kept_shares,
        "network": describe_network(setup),
        "companions": companions,
        "stack_size": stack_size,
        "attributes": setup.data.attributes,
        "official_splits": official_splits(setup.data, setup.splits),
    }
    return Record(
        key=metadata.key,
        spec=metadata.spec,
        provenance=metadata.provenance.model_copy(update={"device": device, "threads": threads, "host": host}),
        started=metadata.started,
        outcome=outputs.outcome,
        step=outputs.step,
        penalty_weight=outputs.penalty_weight,
        scores=outputs.scores,
        milestones=outputs.milestones,
        seconds=outputs.seconds,
        classes=setup.data.classes,
        class_counts=_class_counts(setup),
        shifts={name: Shift.model_validate(shifts[name]) for name in shifts if name in setup.spec.test_envs},
        training_key=training_key,
        resumed_from=resumed_from,
        warnings=warnings,
        finished=time.time(),
        **{name: value for name, value in optional.items() if value},
    )


def _class_counts(setup: Setup) -> dict[str, dict[str, list[int]]]:
    classes = len(setup.data.classes)
    return {
        split: {name: np.bincount(examples.labels, minlength=classes).tolist() for name, examples in envs.items()}
        for split, envs in setup.splits.items()
    }


def save_predictions(predictions: Predictions, setup: Setup, file: IO[bytes]) -> None:
    """With `SPLIT/ENVIRONMENT/ids` beside the logits, and `/units` and `/ties` for data with units and copies."""

    def id_blocks(examples: Examples) -> Iterator[np.ndarray]:
        for start in range(0, len(examples), IDS_AT_ONCE):
            yield setup.data.ids_of(examples.rows[start : start + IDS_AT_ONCE])

    parts = {(split, name): examples for split, envs in setup.splits.items() for name, examples in envs.items()}
    ids = gathered({f"{split}/{name}/ids": id_blocks(examples) for (split, name), examples in parts.items()})
    ties = None if setup.data.first_copy is None else clusters_of(setup.data)
    for kind, values in {"units": setup.data.units, "ties": ties}.items():
        if values is not None:
            ids |= {f"{split}/{name}/{kind}": np.asarray(values[each.rows]) for (split, name), each in parts.items()}
    _save_npz(_as_saved(predictions | ids, setup), file)


def _as_saved(arrays: Predictions, setup: Setup) -> Predictions:
    def blocks(array: np.ndarray, order: np.ndarray) -> Iterator[np.ndarray]:
        return (array[order[rows]] for rows in row_blocks(array))

    orders = {f"{split}/{name}": order for (split, name), order in setup.saved_orders.items()}
    moved = {path: orders[part] for path in arrays if (part := path.rpartition("/")[0]) in orders}
    return arrays | gathered({path: blocks(arrays[path], order) for path, order in moved.items()})


def _save_npz(arrays: dict[str, Any], file: IO[bytes]) -> None:
    """As `np.savez`, but text is compressed. Paths as ids would otherwise take several times the logits' room."""
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in sorted(arrays.items()):
            archive.compression = zipfile.ZIP_DEFLATED if array.dtype.kind == "U" else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def describe_network(setup: Setup) -> StoredNetwork:
    """For a built-in network it reads no example and no file, since this node may have neither."""
    spec, sampler = setup.spec, setup.sampler
    adapts = defines(spec.algorithm, "adapt_network")
    # The splits of a frozen backbone hold its features, and the data of a table is not yet encoded.
    training = setup.splits["id_train"] if setup.preprocessing else setup.data.views or setup.data.environments
    form = InputFormat.of(spec.dataset, training[spec.train_envs[0]].kind)
    parts = {"model": spec.model, "algorithm": spec.algorithm} if adapts else {"model": spec.model}
    return StoredNetwork(
        inputs=form.model_dump(mode="json", exclude_defaults=True),
        fitted=bool(setup.preprocessing),
        reads_batch=_reads_batch(setup),
        adapted=Adaptation(environments=len(sampler.pools), batch_size=sampler.smallest_part) if adapts else None,
        files={
            spec.described[part]["options"][name]: str(value)
            for part, options in parts.items()
            for name, value in options
            if isinstance(value, Path) and name in spec.described[part]["options"]
        },
    )


def _reads_batch(setup: Setup) -> bool:
    """Tried again with the trained weights on real inputs, since a network may adapt only where it is confident."""
    network, examples = setup.network, setup.splits["id_train"][setup.spec.train_envs[0]]
    if network.is_built_in or network.reads_batch or not (count := min(len(examples) // 2, TRIED_EXAMPLES)):
        return network.reads_batch
    return reads_batch(network, Feed(next(network.parameters()).device)(examples.take(slice(2 * count))))
