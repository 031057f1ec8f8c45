"""`shiftsweep import predictions`: a file of any model's outputs becomes a launch and its runs."""

import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...analysis.render.phrases import counted, listed
from ...analysis.summary.columns import titled
from ...analysis.summary.summarize import View, summarize
from ...datasets.core.errors import InputError
from ...datasets.core.names import sorted_classes
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from ..planning.launch_file import name_for_import, store_launch
from .prediction_file import PredictionFile, read_prediction_file
from .prediction_runs import PredictedRun, RunName, predicted_run, rows_by

log = logging.getLogger("shiftsweep")


def import_predictions(path: Path, name: str, results: Results) -> Launch:
    """The file is only read. The latest import of a name is the one shown, and a refused one leaves nothing behind."""
    name = name_for_import(name, results, lambda launch: bool(launch.imported_from))
    file = read_prediction_file(path)
    entries, added = [], []
    layouts: dict[RunName, tuple[RunName, dict[str, list[str]]]] = {}
    try:
        for run_name, rows in _in_table_order(file, dict(_runs(file, results))):
            run = predicted_run(file, run_name, rows)
            _require_same_layout(path, run, *layouts.setdefault(run_name._replace(seed=0), (run_name, _layout(run))))
            if not (folder := results.run_folder(run.key)).exists():
                added.append(folder)
            run.store(results)
            entries.append(run.entry())
        launch = Launch(
            name=name,
            select=None,
            baseline=None,
            published=None,
            search=None,
            overrides=[],
            imported_from=path.name,
            runs=entries,
            launched=time.time(),
        )
        # This refuses algorithms that were tested on different examples.
        summarize(results, launch, View())
    except BaseException:
        for folder in added:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    store_launch(results, launch)
    log.info("%s: imported %s. Results: %s", name, counted(len(entries), "run"), results.root)
    return launch


def _runs(file: PredictionFile, results: Results) -> Iterator[tuple[RunName, np.ndarray]]:
    """Test rows alone cannot say whether one model predicted them all, so they follow the sweeps on their dataset."""
    held_out_in_turn = _held_out_in_turn(results)
    by_run = rows_by(file, np.arange(len(file.sheet)), "dataset", "held_out", "algorithm", "seed")
    divided = {(dataset, algorithm) for dataset, held_out, algorithm, _ in by_run if held_out}
    for (dataset, held_out, algorithm, seed), rows in by_run.items():
        name = RunName(dataset, held_out or None, algorithm, int(seed))
        if not held_out and (dataset, algorithm) in divided:
            raise file.sheet.error(rows[0], f"it has no held_out, though other rows of {algorithm} on {dataset} do")
        if not held_out and dataset in held_out_in_turn and file.roles["split"].take(rows).values == ["ood_test"]:
            yield from (
                (name._replace(held_out=env), part) for (env,), part in rows_by(file, rows, "environment").items()
            )
        else:
            yield name, rows


def _held_out_in_turn(results: Results) -> set[str]:
    """The datasets that the sweeps in this folder have only under `test_envs: each`."""
    latest = {launch.name: launch for launch in results.launches() if not launch.imported_from}
    runs = [(titled(run.dataset, run.variant), run.held_out) for launch in latest.values() for run in launch.runs]
    return {dataset for dataset, held_out in runs if held_out} - {dataset for dataset, held_out in runs if not held_out}


def _in_table_order(file: PredictionFile, runs: dict[RunName, np.ndarray]) -> list[tuple[RunName, np.ndarray]]:
    """Datasets and algorithms keep the file's order, so its first algorithm is the baseline."""
    datasets, algorithms = (file.roles[role].values for role in ("dataset", "algorithm"))
    held_out = sorted_classes(name.held_out or "" for name in runs)

    def position(name: RunName) -> tuple[int, ...]:
        data = datasets.index(name.dataset), held_out.index(name.held_out or "")
        return *data, algorithms.index(name.algorithm), name.seed

    return [(name, runs[name]) for name in sorted(runs, key=position)]


def _layout(run: PredictedRun) -> dict[str, list[str]]:
    parts = [f"{split} {env}" for split, envs in run.splits.items() for env in envs]
    return {"rows of": parts, "a column for": run.classes, "the column": ["group"] * bool(run.attributes)}


def _require_same_layout(path: Path, run: PredictedRun, first: RunName, expected: dict[str, list[str]]) -> None:
    """A cell's seeds must all measure the same thing."""
    for what, names in _layout(run).items():
        if odd := sorted(set(names) ^ set(expected[what])):
            raise InputError(f"{path}: only one of {first} and seed {run.name.seed} has {what} {listed(odd)}")
