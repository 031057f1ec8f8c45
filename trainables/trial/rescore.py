"""Score a finished run's weights on other test environments, without training again."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...datasets.storage.scratch import gathered, scratch_file
from ..metrics import Scores
from ..metrics.definitions import Parts
from ..store.files import json_bytes, parse_json
from ..store.layout import RunFile
from ..store.records import History
from ..training.evaluation import Predictions
from .derivation import Derivation
from .outputs import RunOutputs
from .transfer import receive

VALUES_AT_ONCE = 2**18


def rescore(run: Derivation) -> RunOutputs:
    [source], setup = run.parents, run.setup
    run.network.load_state_dict(run.weights())

    # If the data's identity differs, a test environment may hold other examples under the same name.
    same_data = source.spec.data_identity == setup.spec.data_identity
    reusable = {split: set(envs) for split, envs in setup.splits.items() if same_data or split != "ood_test"}
    with scratch_file() as file, zipfile.ZipFile(receive(run.writer, source.key, RunFile.PREDICTIONS, file)) as npz:
        reordered = {split for split, _ in setup.saved_orders}
        known = _saved_logits(npz, {split: envs for split, envs in reusable.items() if split not in reordered})
    outputs = run.score(known)

    history = parse_json(run.read(source.key, RunFile.HISTORY), History, f"the history of run {source.key}")
    points = []
    for point in history.points:
        shown = outputs.scores if point.step == source.step else _complete_splits(point.scores, reusable)
        points.append(point.model_copy(update={"scores": shown}))
    files = outputs.files | {RunFile.HISTORY: json_bytes(History(points=points))}
    return replace(outputs, files=files, seconds=source.seconds, trained_as=source.key)


def _saved_logits(npz: zipfile.ZipFile, environments: dict[str, set[str]]) -> Predictions:
    paths = [f"{split}/{name}/logits" for split, names in environments.items() for name in names]
    saved = set(npz.namelist())
    return gathered({path: _row_blocks(npz, f"{path}.npy") for path in paths if f"{path}.npy" in saved})


def _row_blocks(npz: zipfile.ZipFile, member: str) -> Iterator[np.ndarray]:
    """`np.load` would read the whole array into memory."""
    with npz.open(member) as file:
        np.lib.format.read_magic(file)
        (_, classes), by_column, dtype = np.lib.format.read_array_header_1_0(file)
        if by_column:
            yield np.frombuffer(file.read(), dtype).reshape(classes, -1).T
        while block := file.read(math.ceil(VALUES_AT_ONCE / classes) * classes * dtype.itemsize):
            yield np.frombuffer(block, dtype).reshape(-1, classes)


def _complete_splits(scores: Scores, environments: dict[str, set[str]]) -> Scores:
    """The scores of these environments. A split that lacks one is left out, since its mean would be of the rest."""
    kept: Scores = {}
    for split, names in environments.items():
        # Only the test environments can differ. The curves of the other splits may hold a sample of theirs.
        if names and (split != "ood_test" or names == scores.get(split, {}).keys()):
            # Groups are pooled, so they hold only for the very same environments.
            kept |= {entry: scores[entry] for parts in Parts if (entry := parts.entry(split)) in scores}
        elif names and names.issubset(scores.get(split, {})):
            kept[split] = {name: values for name, values in scores[split].items() if name in names}
    return kept
