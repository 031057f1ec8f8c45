"""Each run's estimates of its accuracy on each test environment, beside the true one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.store.files import ResultsError
from ..stats.estimates import estimate_accuracy
from .columns import Column, grouped, short_names
from .ensembles import held_out, shared_examples
from .notes import DETAIL, KEY, WARNING, Note, naming, note
from .run_data import DataAtHand
from .runs import ScoredRun, has_logits
from .scoring import Scorer

TESTED = "ood_test"
MIN_RANKED = 3


class Estimated(NamedTuple):
    """One run on one test environment, in percent."""

    column: Column
    run: ScoredRun
    environment: str
    accuracy: float
    estimates: dict[str, float]
    """By the name of each estimator that it has what is needed for."""

    def error(self, estimator: str) -> float:
        return abs(self.estimates[estimator] - self.accuracy)


@dataclass(frozen=True)
class Estimates:
    found: Sequence[Estimated]
    lacking: Sequence[tuple[tuple[str, str], Column]]
    """What a column lacks and why, with that column."""

    def rank_correlation(self, estimator: str) -> float | None:
        """Spearman's with the accuracy, among the uncalibrated runs on each test environment, and then their mean."""
        from scipy.stats import spearmanr

        pairs = grouped(
            ((each.column.data, each.environment), (each.estimates[estimator], each.accuracy))
            for each in self.found
            if estimator in each.estimates and not each.column.calibrator
        )
        varied = [np.array(runs) for runs in pairs.values() if len(runs) >= MIN_RANKED and np.ptp(runs, axis=0).all()]
        return fmean(spearmanr(*runs.T).statistic for runs in varied) if varied else None

    def notes(self, columns: Sequence[Column]) -> Iterator[Note]:
        yield note("estimates", KEY)
        yield note("estimators", DETAIL)
        for (what, cause), members in grouped(self.lacking).items():
            yield note("no_estimate", WARNING, members, what=what, cause=cause, names=short_names(members, columns))
        yield from naming("no_ensemble_estimate", DETAIL, (each for each in columns if each.ensemble), columns)


def estimate_columns(columns: Sequence[Column], scorer: Scorer, data: DataAtHand) -> Estimates:
    found: list[Estimated] = []
    lacking: list[tuple[tuple[str, str], Column]] = []
    for column in (each for each in columns if not each.ensemble):
        tested = [run for run in column.usable if TESTED in run.scores]
        runs = [run for run in tested if has_logits(scorer.results, run)]
        if len(runs) < len(tested):
            lacking.append((("estimate from some or all seeds", "their logits were not kept"), column))
        if any("id_valid" not in run.scores for run in runs):
            lacking.append((("DoC, ATC or IWV", "there is no ID-Valid"), column))
        if runs:
            others, obstacle = _other_seeds(column, runs, scorer, data)
            found += (each for run in runs for each in _estimated(column, run, scorer, others.get(run.key, {})))
            lacking += [(("agreement", obstacle), column)] if obstacle else []
    if not found:
        raise ResultsError("--estimates needs the logits of a finished run on a test environment, and there are none")
    return Estimates(found, lacking)


def _estimated(
    column: Column, run: ScoredRun, scorer: Scorer, others: dict[str, list[np.ndarray]]
) -> Iterator[Estimated]:
    logits = scorer.logits(run, column.calibrator)
    validation = list(logits.get("id_valid", {}).values())
    for env, (target, labels) in logits[TESTED].items():
        estimates = estimate_accuracy(target, validation, others.get(env, ()))
        accuracy = float((target.argmax(axis=1) == labels).mean())
        yield Estimated(column, run, env, 100 * accuracy, {name: 100 * each for name, each in estimates.items()})


def _other_seeds(
    column: Column, runs: list[ScoredRun], scorer: Scorer, data: DataAtHand
) -> tuple[dict[str, dict[str, list[np.ndarray]]], str | None]:
    """By key and environment, what the other runs predict for that run's examples. Or else why there are none."""
    if len(runs) == 1:
        return {}, "there is only one seed"
    if column.is_zero_shot or len({run.imported.digest if run.imported else run.key for run in runs}) < len(runs):
        return {}, "its seeds repeat one model"
    # Labels serve here only to check that an id stands for one example in every seed.
    shared = shared_examples(scorer.results, runs, data)
    if TESTED in shared.obstacles:
        return {}, shared.obstacles[TESTED]
    predicted = [
        {split: {env: each.argmax(axis=1) for env, (each, _) in envs.items()} for split, envs in logits.items()}
        for logits in (scorer.logits(run, column.calibrator) for run in runs)
    ]
    others: dict[str, dict[str, list[np.ndarray]]] = {run.key: {} for run in runs}
    for env, by_member in shared.positions[TESTED].items():
        pools = [held_out(each, TESTED, env) for each in predicted]
        for own, (run, positions) in enumerate(zip(runs, by_member, strict=True)):
            others[run.key][env] = [pools[other][rows] for other, rows in enumerate(positions) if other != own]
    return others, None
