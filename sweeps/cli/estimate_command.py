"""The command line of `estimate`."""

import argparse
import json
import logging
from typing import TYPE_CHECKING

import numpy as np

from ...analysis.render.formats import aligned
from ...analysis.stats.estimates import TITLES, estimate_accuracy
from ...analysis.summary.runs import RunState, ScoredRun, has_logits
from ...analysis.summary.scoring import Scorer
from ...trainables.metrics.groups import Pair
from ...trainables.store.records import Record
from ...trainables.store.results import Results
from .predict_command import add_input_options, add_model_options, load_for_paths, running_own_code

if TYPE_CHECKING:
    from ...trainables.trained.model import TrainedModel

FEW_EXAMPLES = 100
log = logging.getLogger("shiftsweep")


def add_estimate_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_estimate)
    add_model_options(parser)
    add_input_options(parser)
    parser.add_argument("--format", choices=["text", "json"], default="text", help="default text")


def _estimate(options: argparse.Namespace) -> int:
    results = Results(options.results)
    with running_own_code():
        model = load_for_paths(options.key, options)
        logits, others = model.logits(options.paths), _other_seeds(results, model, options)
    validation = _validation(results, _as_run(model.record), options.calibrate)
    found = {name: 100 * each for name, each in estimate_accuracy(logits, validation, others).items()}
    if options.format == "json":
        print(
            json.dumps({"key": model.key, "n": len(logits), **{name: found.get(name) for name in TITLES}}), flush=True
        )
    else:
        lines = aligned([[TITLES[name], f"{value:.1f}"] for name, value in found.items()])
        print(f"Estimated accuracy (%) of run {model.key}, n = {len(logits):,}", *lines, sep="\n", flush=True)
    if not validation:
        log.warning("No DoC, ATC or IWV, for lack of the run's saved id_valid logits.")
    if not others:
        log.warning("No agreement, for lack of another seed that has weights of its own.")
    if len(logits) < FEW_EXAMPLES:
        log.warning("With so few examples, chance alone can move the accuracy by over 10 points.")
    hint = " For its sweep, `table --estimates` shows their errors on the test data." * (
        "ood_test" in model.record.scores
    )
    log.info("These estimates may be far too high.%s", hint)
    return 0


def _as_run(record: Record) -> ScoredRun:
    spec = record.spec
    return ScoredRun(record.key, spec.seed, RunState.OK, record.scores, record.step, record=record, spec=spec)


def _validation(results: Results, run: ScoredRun, calibrator: str | None) -> list[Pair]:
    if "id_valid" not in run.scores or not has_logits(results, run):
        return []
    return list(Scorer(results).logits(run, calibrator)["id_valid"].values())


def _other_seeds(results: Results, model: "TrainedModel", options: argparse.Namespace) -> list[np.ndarray]:
    """The classes that each predicts."""
    from ...trainables.trained.finding import other_seeds

    if _as_run(model.record).is_zero_shot:
        return []
    # Each would repeat what was said of the files.
    log.disabled = True
    try:
        others = (load_for_paths(key, options) for key in other_seeds(results, model.key))
        return [each.logits(options.paths).argmax(axis=1) for each in others if each.classes == model.classes]
    finally:
        log.disabled = False
