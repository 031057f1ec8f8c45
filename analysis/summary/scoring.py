"""A run's scores under the estimator and calibrator that the user asked for.

They come from the first source that has them: the record, the logits, the kept scores, the kept confidences.
A score that none of them has is left out, and never replaced by one of another estimator.
A user's own metrics are only ever read, from what a launch stored.
"""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from ...trainables.metrics import METRICS, Scores, by_environment
from ...trainables.metrics.calibrators import CALIBRATORS, TEMPERATURE, Calibrator, TemperatureScaling, out_of_fold
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.scoring import Scoring
from ...trainables.store.files import ResultsError
from ...trainables.store.own_scores import OwnEntry, own_entries, with_own
from ...trainables.store.results import Results
from ..stats.calibration import DEFAULT_ESTIMATOR, Estimator
from . import kept_scores
from .decisions import CONFORMAL, Decisions
from .kept_scores import KeptEntry, ScoringMethod, StoredEstimator
from .runs import (
    Logits,
    ScoredRun,
    TopLabels,
    has_logits,
    read_attributes,
    read_logits,
    read_ties,
    top_labels_of,
    with_attributes,
)

FLOOR = "floor"
"""The name of an ECE's floor among an environment's scores."""
COUNTS = ("n", "classes")
UNCHANGED_BY_TEMPERATURE = (*COUNTS, *(name for name, metric in METRICS.items() if metric.ignores_confidence))


class Calibrations:
    """Fits each calibrator once."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._fitted: dict[tuple[str, int | None, str], Calibrator] = {}
        self._out_of_fold: dict[tuple[str, int | None, str], list[np.ndarray]] = {}

    def fitted(self, run: ScoredRun, name: str) -> Calibrator:
        if "id_valid" not in run.scores:
            raise ResultsError(f"{name} calibration is fitted on id_valid, which run {run.key} lacks")
        if (key := (run.key, run.step, name)) not in self._fitted:
            self._fitted[key] = CALIBRATORS[name](list(read_logits(self.results, run)["id_valid"].values()))
        return self._fitted[key]

    def logits(self, run: ScoredRun, name: str | None) -> Logits:
        """Those of id_valid are out of fold, since a flexible fit is all but perfect on the examples that it saw."""
        saved = read_logits(self.results, run)
        if not name:
            return saved
        calibrator = self.fitted(run, name)
        calibrated = {
            split: {env: (calibrator(logits), labels) for env, (logits, labels) in envs.items()}
            for split, envs in saved.items()
        }
        if name != TEMPERATURE:
            if (key := (run.key, run.step, name)) not in self._out_of_fold:
                valid, ties = list(saved["id_valid"].values()), read_ties(self.results, run, "id_valid")
                self._out_of_fold[key] = out_of_fold(name, valid, ties)
            held_out = zip(saved["id_valid"].items(), self._out_of_fold[key], strict=True)
            calibrated["id_valid"] = {env: (logits, labels) for (env, (_, labels)), logits in held_out}
        return calibrated


@dataclass(frozen=True)
class RunScores:
    scores: Scores
    temperature: float | None = None
    lacks_logits: bool = False
    """Something that was asked for is absent, because the logits were not kept."""


class _Request(NamedTuple):
    key: str
    step: int | None
    estimator: Estimator
    calibrator: str | None
    decisions: bool = False
    """It is for the scorer's `decisions`, in place of the built-in metrics."""


class Scorer:
    """Reads and computes each run's scores once. With `floors`, every environment's scores include FLOOR."""

    def __init__(
        self,
        results: Results,
        estimator: Estimator = DEFAULT_ESTIMATOR,
        floors: bool = False,
        decisions: Decisions | None = None,
    ) -> None:
        self.results = results
        self.estimator = estimator
        self.floors = floors
        self.decisions = decisions or Decisions()
        self._calibrations = Calibrations(results)
        self._scores: dict[_Request, RunScores] = {}
        self._answers: dict[tuple[_Request, bool, tuple[str, ...]], RunScores] = {}
        self._own: dict[str, list[OwnEntry]] = {}
        self._computed: dict[_Request, ScoredRun] = {}

    def scores(
        self,
        run: ScoredRun,
        metrics: Collection[str],
        calibrator: str | None = None,
        estimator: Estimator | None = None,
    ) -> RunScores:
        """Scores that include `metrics`, as far as any source has them. `estimator` replaces this scorer's own."""
        found = self._built_in(run, metrics, calibrator, estimator)
        if decisions := self.decisions.metrics.keys() & set(metrics):
            more = self._cached(run, _Request(run.key, run.step, DEFAULT_ESTIMATOR, calibrator, decisions=True))
            # Kept confidences are enough for abstention.
            lacks_logits = more.lacks_logits and not (more.scores and decisions.isdisjoint(CONFORMAL))
            found = replace(found, scores=merged(found.scores, more.scores), lacks_logits=lacks_logits)
        if METRICS.keys() | decisions >= set(metrics) or calibrator not in (None, TEMPERATURE):
            return found
        return replace(found, scores=with_own(found.scores, self._own_entries(run), run.step, bool(calibrator)))

    def logits(self, run: ScoredRun, calibrator: str | None = None) -> Logits:
        """Those that its scores under that calibrator come from."""
        return self._calibrations.logits(run, calibrator)

    def score_logits(self, run: ScoredRun, logits: Logits, estimator: Estimator) -> Scores:
        """Every score of other logits, such as an ensemble's, for the examples of some of this run's splits."""
        scores = self._with_ece(self._metrics(run, logits), self._top_labels(run, logits), estimator, run)
        return merged(scores, self._decisions(run, logits))

    def has_computed(self, run: ScoredRun, key: str, scaled: bool) -> bool:
        """Whether the user's function with this key was called on that step, with whatever result."""
        recorded = not scaled and any(key in values for parts in run.scores.values() for values in parts.values())
        wanted = key, run.step, scaled
        return recorded or any((entry.metric, entry.step, entry.scaled) == wanted for entry in self._own_entries(run))

    def _own_entries(self, run: ScoredRun) -> list[OwnEntry]:
        if run.key not in self._own:
            self._own[run.key] = own_entries(self.results, run.key, run.finished_at)
        return self._own[run.key]

    def _built_in(
        self, run: ScoredRun, metrics: Collection[str], calibrator: str | None, estimator: Estimator | None
    ) -> RunScores:
        request = _Request(run.key, run.step, estimator or self.estimator, calibrator)
        # Finding what is absent goes through every environment, and each of them may have a row that asks.
        if (asked := (request, run.has_logits, tuple(metrics))) not in self._answers:
            self._answers[asked] = self._answer(run, metrics, request)
        return self._answers[asked]

    def _answer(self, run: ScoredRun, metrics: Collection[str], request: _Request) -> RunScores:
        if _is_recorded(request) and not self.floors and not _lacks(run.scores, metrics):
            return RunScores(run.scores)
        found = self._cached(run, request)
        return replace(found, lacks_logits=True) if _lacks(found.scores, metrics) else found

    def temperature(self, run: ScoredRun) -> float | None:
        """None if neither the logits nor their scores were kept."""
        return self._cached(run, _Request(run.key, run.step, self.estimator, TEMPERATURE)).temperature

    def top_labels(self, run: ScoredRun, calibrator: str | None = None) -> TopLabels | None:
        """None if neither the logits nor, without a calibrator, the confidences were kept."""
        if not has_logits(self.results, run):
            kept = None if calibrator else kept_scores.find_top_labels(self.results, run)
            return kept and by_environment(kept)
        return top_labels_of(self.logits(run, calibrator))

    def keep(self, runs: Iterable[ScoredRun]) -> int:
        """Store these runs' confidences, and all that has been computed from logits. Returns the number of runs."""
        for request in sorted(self._computed, key=lambda request: request.estimator != self.estimator):
            found = self._scores[request]
            entry = KeptEntry(method=self._method(request), temperature=found.temperature, scores=found.scores)
            kept_scores.keep(self.results, self._computed[request], entry)
        with_logits = {run.key: run for run in runs if has_logits(self.results, run)}
        for run in with_logits.values():
            if not run.is_milestone:
                top_labels = self._top_labels(run, read_logits(self.results, run))
                kept_scores.keep_top_labels(self.results, run, top_labels)
        return len(with_logits)

    def _cached(self, run: ScoredRun, request: _Request) -> RunScores:
        if request not in self._scores:
            if has_logits(self.results, run):
                self._scores[request] = self._from_logits(run, request)
                self._computed[request] = run
            else:
                self._scores[request] = self._without_logits(run, request)
        return self._scores[request]

    def _from_logits(self, run: ScoredRun, request: _Request) -> RunScores:
        logits, scores = self.logits(run, request.calibrator), run.scores
        if request.decisions:
            return RunScores(self._decisions(run, logits))
        if request.calibrator:
            scores = self._metrics(run, logits)
        elif _lacks(scores, METRICS):
            # The recorded values stand, and only the absent metrics are new.
            scores = merged(self._metrics(run, logits), run.scores)
        scores = self._with_ece(scores, self._top_labels(run, logits), request.estimator, run)
        return RunScores(scores, self.fit_temperature(run) if request.calibrator == TEMPERATURE else None)

    def _metrics(self, run: ScoredRun, logits: Logits) -> Scores:
        scoring, attributes = Scoring(run.classes, run.attributes), read_attributes(self.results, run)
        scores: Scores = {}
        for split, envs in logits.items():
            scores |= scoring.split(split, envs, attributes.get(split, ()))
        return scores

    def _decisions(self, run: ScoredRun, logits: Logits) -> Scores:
        ties = read_ties(self.results, run, "id_valid") if self.decisions.level else None
        conformal = self.decisions.conformal_scores(logits, read_attributes(self.results, run), ties, run)
        if not self.decisions.abstention:
            return conformal
        return conformal | merged(self.decisions.abstention_scores(self._top_labels(run, logits)), conformal)

    def _top_labels(self, run: ScoredRun, logits: Logits) -> TopLabels:
        return with_attributes(self.results, run, top_labels_of(logits))

    def _without_logits(self, run: ScoredRun, request: _Request) -> RunScores:
        if kept := kept_scores.find(self.results, run, self._method(request)):
            return RunScores(kept.scores, kept.temperature)
        top_labels = None if request.calibrator else kept_scores.find_top_labels(self.results, run)
        if request.decisions:
            return RunScores(self.decisions.abstention_scores(top_labels or {}), lacks_logits=True)
        if top_labels:
            return RunScores(self._with_ece(run.scores, top_labels, request.estimator, run))

        def still_holds(metric: str) -> bool:
            if request.calibrator:
                return metric in (UNCHANGED_BY_TEMPERATURE if request.calibrator == TEMPERATURE else COUNTS)
            return metric != "ece" or request.estimator == DEFAULT_ESTIMATOR

        remaining = {
            split: {env: {m: value for m, value in values.items() if still_holds(m)} for env, values in envs.items()}
            for split, envs in run.scores.items()
        }
        return RunScores(remaining, lacks_logits=True)

    def _with_ece(self, scores: Scores, top_labels: TopLabels, estimator: Estimator, run: ScoredRun) -> Scores:
        """A copy of `scores` with this estimator's ECE, and with its floor if that is wanted."""
        estimated = {entry: dict(parts) for entry, parts in scores.items()}
        for split, envs in top_labels.items():
            for env, (confidence, correct) in envs.items():
                values = estimated[split][env] = dict(scores[split][env])
                if (run.imported or (run.spec and run.spec.sorts_rows)) and (estimator.batch or self.floors):
                    # Random batches and draws must not follow the order of the file's rows.
                    order = np.lexsort((correct, confidence))
                    confidence, correct = confidence[order], correct[order]
                if estimator != DEFAULT_ESTIMATOR:
                    values["ece"] = estimator(confidence, correct, run.seed)
                if self.floors:
                    values[FLOOR] = estimator.floor(confidence, run.seed)
        return estimated

    def fit_temperature(self, run: ScoredRun) -> float:
        fitted = self._calibrations.fitted(run, TEMPERATURE)
        assert isinstance(fitted, TemperatureScaling)
        return fitted.temperature

    def _method(self, request: _Request) -> ScoringMethod:
        return ScoringMethod(
            step=request.step,
            ece=StoredEstimator(**asdict(request.estimator)),
            floors=self.floors and not request.decisions,
            scaled=request.calibrator == TEMPERATURE,
            calibrator=None if request.calibrator == TEMPERATURE else request.calibrator,
            decisions=tuple(metric.key for metric in self.decisions.metrics.values() if request.decisions),
        )


def _is_recorded(request: _Request) -> bool:
    return not request.calibrator and request.estimator == DEFAULT_ESTIMATOR


def _lacks(scores: Scores, metrics: Collection[str]) -> bool:
    """A record lacks the metrics that were added after it was written."""
    wanted = [METRICS[name] for name in metrics if name in METRICS]
    return any(
        metric.key not in values and not metric.is_undefined(values)
        for entry, parts in scores.items()
        for metric in wanted
        if metric.within_class or not entry.endswith(f"/{Parts.GROUPS}")
        for values in parts.values()
    )


def merged(scores: Scores, more: Scores) -> Scores:
    """The parts of `scores`, each with any values that `more` has for it, which win."""
    return {
        entry: {name: values | more.get(entry, {}).get(name, {}) for name, values in parts.items()}
        for entry, parts in scores.items()
    }
