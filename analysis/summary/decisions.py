"""The measures of acting on a confidence: conformal sets, and abstaining. Only tables compute them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...trainables.metrics import Metric, Scores, Values, log_softmax, parse_metric
from ...trainables.metrics.groups import Pair
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ..stats.decisions import (
    covered_and_sizes,
    examples_needed,
    least_p_value,
    leave_one_out_thresholds,
    risk_at,
    risk_curve,
    threshold,
    weighted_thresholds,
)
from ..stats.importance import effective_size, importance_weights
from .columns import Column, without_added
from .notes import DETAIL, KEY, WARNING, Note, naming, note
from .runs import Logits, ScoredRun, TopLabels, divided

COVERAGE, SET_SIZE, EFFECTIVE_SIZE = CONFORMAL = ("coverage", "set_size", "effective_size")
AURC = "aurc"
RISK = "risk@"
"""And a percentage."""


@dataclass(frozen=True)
class Decisions:
    """Those that a table shows."""

    level: float | None = None
    """The coverage that conformal sets promise."""
    abstention: tuple[str, ...] = ()
    """Names such as `aurc` and `risk@80`."""
    weighted: bool = False
    """Each held-out environment's sets weight the validation examples by their likeness to its inputs."""

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        metrics = {}
        if self.level:
            title = f"Coverage of {'weighted ' * self.weighted}{100 * self.level:.10g}% sets"
            kind = f"@{self.level}{' weighted' * self.weighted}"
            coverage = Metric(COVERAGE + kind, title, "higher", 0, 1, decimals=1, within_class=True)
            size = Metric(SET_SIZE + kind, "Set size", "lower", 0, math.inf, decimals=2, percent=False)
            metrics = {COVERAGE: coverage, SET_SIZE: replace(size, within_class=True)}
        if self.weighted:
            metrics[EFFECTIVE_SIZE] = Metric(EFFECTIVE_SIZE, "Effective n", "higher", 0, math.inf, 0, percent=False)
        for name in self.abstention:
            title = "AURC" if name == AURC else f"Risk at {name.removeprefix(RISK)}% answered"
            metrics[name] = Metric(name, title, "lower", 0, 1, decimals=2)
        return metrics

    def notes(
        self, columns: Sequence[Column], with_sets: Sequence[Column], roughly: bool, joined: bool
    ) -> Iterator[Note]:
        """`roughly` if ID-Valid also chose one of `with_sets`, and `joined` if an ensemble is cross-conformal."""
        if any(name.startswith(RISK) for name in self.abstention):
            yield note("risk", DETAIL)
        if AURC in self.abstention:
            yield note("aurc", DETAIL)
        if not self.level:
            return
        if with_sets:
            if self.weighted:
                yield note("weighted_conformal", KEY, with_sets, level=self.level)
            else:
                yield note("conformal", KEY, with_sets, level=self.level, roughly=roughly)
            yield note("conformal_sets", DETAIL, with_sets)
            if joined:
                yield note("cross_conformal", DETAIL, [column for column in with_sets if column.ensemble])
        plain, having = without_added(columns), {column.key for column in with_sets}
        unvalidated = {each.key: each for each in plain if any("id_valid" not in run.scores for run in each.scored)}
        unsaved = [each for each in plain if each.usable and each.key not in having and each.key not in unvalidated]
        yield from naming("no_sets_without_validation", WARNING, unvalidated.values(), plain)
        yield from naming("no_sets_without_logits", WARNING, unsaved, plain)

        def validated_on(run: ScoredRun) -> float:
            return sum(values["n"] for values in run.scores.get("id_valid", {}).values())

        needed = examples_needed(self.level)
        few = [column for column in with_sets if any(0 < validated_on(run) <= needed for run in column.usable)]
        yield from naming("too_few_for_sets", WARNING, few, columns, needed=needed)

    def abstention_scores(self, top_labels: TopLabels) -> Scores:
        def values(confidence: np.ndarray, correct: np.ndarray) -> Values:
            curve = risk_curve(confidence, correct)
            return {
                name: float(curve.mean() if name == AURC else risk_at(curve, int(name.removeprefix(RISK))))
                for name in self.abstention
            }

        return {entry: {name: values(*pair) for name, pair in parts.items()} for entry, parts in top_labels.items()}

    def conformal_scores(
        self, logits: Logits, attributes: dict[str, list[np.ndarray]], ties: np.ndarray | None, run: ScoredRun
    ) -> Scores:
        """Empty without id_valid. The threshold that judges one of its examples comes from those with other `ties`."""
        if not self.level or "id_valid" not in logits:
            return {}
        valid = validation_scores(logits)
        pooled, ends = np.concatenate(valid), np.cumsum([len(each) for each in valid])
        own = np.split(leave_one_out_thresholds(pooled, self.level, ties), ends[:-1])
        level, for_valid, sizes = self.level, dict(zip(logits["id_valid"], own, strict=True)), {}

        def thresholds(split: str, env: str) -> float | np.ndarray:
            if split == "id_valid":
                return for_valid[env]
            if not self.weighted:
                return threshold(pooled, level)
            source = np.concatenate([each for each, _ in logits["id_valid"].values()])
            weights, of_target = importance_weights(source, logits[split][env][0])
            sizes[split, env] = effective_size(weights)
            return weighted_thresholds(pooled, weights, of_target, level)

        def outcomes(split: str, env: str) -> Pair:
            each, labels = logits[split][env]
            return covered_and_sizes(log_softmax(each), labels, thresholds(split, env))

        scores = self._set_scores(outcomes, logits, attributes, run)
        for (split, env), size in sizes.items():
            scores[split][env][EFFECTIVE_SIZE] = size
        return scores

    def cross_conformal_scores(
        self, p_values: Logits, attributes: dict[str, list[np.ndarray]], run: ScoredRun
    ) -> Scores:
        """From an ensemble's mean p-values, in place of logits."""
        assert self.level
        least = least_p_value(self.level)
        return self._set_scores(
            lambda split, env: covered_and_sizes(*p_values[split][env], least), p_values, attributes, run
        )

    def _set_scores(
        self,
        outcomes_of: Callable[[str, str], Pair],
        logits: Logits,
        attributes: dict[str, list[np.ndarray]],
        run: ScoredRun,
    ) -> Scores:
        keys = [self.metrics[name].key for name in (COVERAGE, SET_SIZE)]
        scores: Scores = {}
        for split in (split for split in logits if split != "id_train"):
            outcomes = {
                env: (np.column_stack(outcomes_of(split, env)), labels) for env, (_, labels) in logits[split].items()
            }
            for parts, name, rows in divided(outcomes, attributes.get(split), run):
                means = rows.mean(axis=0).tolist()
                scores.setdefault(parts.entry(split), {})[name] = dict(zip(keys, means, strict=True))
        return scores


def validation_scores(logits: Logits) -> list[np.ndarray]:
    """The true class's log-probability in each environment of id_valid."""
    return [log_softmax(each)[np.arange(len(labels)), labels] for each, labels in logits["id_valid"].values()]


def decisions_for(launch: Launch, level: float | None, rows: Sequence[str] | None, weighted: bool) -> Decisions:
    """From `--conformal`, each `--row` and `--weighted`. A sweep's own metric keeps its name."""
    if level is not None and not 0 < level < 1:
        raise ResultsError(f"--conformal takes the promised coverage as a fraction, such as 0.9, and not {level:g}")
    if weighted and not level:
        raise ResultsError("--weighted is for conformal sets, so it needs a promised coverage, such as --conformal 0.9")
    if level and (taken := launch.own_metrics.keys() & set(CONFORMAL)):
        raise ResultsError(f"--conformal adds the metric {min(taken)}, so give the sweep's own another name")
    named = dict.fromkeys(parse_metric(row).metric or row for row in rows or ())
    names = [name for name in named if name not in launch.own_metrics]
    for name in names:
        if name in CONFORMAL and not level:
            raise ResultsError(f"the row {name} needs a promised coverage, such as --conformal 0.9")
        if name.startswith(RISK) and not re.fullmatch(rf"{RISK}(100|[1-9][0-9]?)", name):
            raise ResultsError(f"{name}: the share that is answered is a whole percentage, as in {RISK}80")
    return Decisions(level, tuple(sorted(name for name in names if name == AURC or name.startswith(RISK))), weighted)
