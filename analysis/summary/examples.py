"""Every prediction of a launch, as columns of a table."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ...trainables.metrics.scores import log_softmax, outcomes_of
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .columns import Column, assignments
from .errors import not_found
from .ids import DataAtHand, Ids, NoIds, read_ids
from .logits import has_logits, read_logits
from .runs import ScoredRun

log = logging.getLogger("shiftsweep")


def prediction_blocks(
    results: Results, columns: Sequence[Column], splits: Collection[str] | None, probabilities: bool, data: DataAtHand
) -> Iterator[dict[str, Any]]:
    """For each run and environment: arrays of shape (n,), and values that all its rows share."""
    runs = [(column, run) for column in columns for run in column.scored]
    kept = [(column, run) for column, run in runs if has_logits(results, run)]
    if not kept:
        raise ResultsError(f"this needs the runs' logits, but {results.root} keeps none for this sweep")
    known = list(dict.fromkeys(split for _, run in kept for split in run.scores if "/" not in split))
    for split in splits or ():
        if split not in known:
            raise not_found("split", split, known)
    if len(kept) < len(runs):
        log.warning("%d of %d runs are left out, because their logits were not kept.", len(runs) - len(kept), len(runs))
    causes: Counter[str] = Counter()
    for column, run in kept:
        ids: Ids = {}
        try:
            ids = read_ids(results, run, data)
        except NoIds as error:
            causes[error.cause] += 1
        for split, envs in read_logits(results, run).items():
            for env, (logits, labels) in envs.items() if split in (splits or known) else ():
                place = {"split": split, "environment": env, "id": ids[split][env] if ids else None}
                yield _block(column, run, place, logits, labels, probabilities)
    for cause, count in causes.items():
        log.warning("%d of %d runs have no ids. For each, %s.", count, len(kept), cause)


def _block(
    column: Column, run: ScoredRun, place: dict[str, Any], logits: np.ndarray, labels: np.ndarray, probabilities: bool
) -> dict[str, Any]:
    outcomes, names = outcomes_of(logits, labels), np.array(run.classes, object)
    block = {
        "key": run.key,
        "algorithm": column.algorithm,
        "seed": run.seed,
        **place,
        "label": names[labels],
        "prediction": names[outcomes.predicted],
        "confidence": outcomes.confidence,
        "dataset": column.data.dataset,
        "held_out": column.held_out,
        "setting": assignments(column.setting),
        "state": run.state.value,
        "step": run.step,
    }
    if probabilities:
        block |= {f"p:{name}": each for name, each in zip(run.classes, np.exp(log_softmax(logits)).T, strict=True)}
    return block
