"""Choosing among an algorithm's settings, and under a protocol among each trial's draws and steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.metrics import METRICS, ORACLE_SPLIT, Metrics, Scores, as_minimized, find, lookup, parse_metric
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import DRAW, Launch
from ...trainables.store.results import Results
from .columns import Column, ColumnKey, DataKey, Selection, TrialChoice
from .launches import not_found
from .runs import RunState, ScoredRun, step_metric
from .scoring import Scorer

TRAINING_DOMAIN, LEAVE_ONE_OUT, ORACLE = RULES = ("training-domain", "leave-one-out", "oracle")
NEAREST_METRIC = {TRAINING_DOMAIN: "id_valid/acc", ORACLE: "ood_test/acc"}
"""What a rule's name stands for in a sweep that has no protocol."""
Checks = Mapping[int, Scores]
"""The steps that a rule may choose, each scored on whole splits."""


@dataclass(frozen=True)
class Draw:
    """One setting in one trial."""

    number: int
    checks: Checks
    last_step: int | None
    """None if the run did not get there."""
    without: Mapping[str, Checks] = field(default_factory=dict)
    """For each training environment, the run that holds it out too."""


class Candidate(NamedTuple):
    loss: float
    """What the rule read, turned so that lower is better."""
    draw: int
    step: int


@dataclass(frozen=True)
class Rule:
    name: str
    """One of RULES, or a metric of id_valid or ood_valid, which takes the place of training-domain accuracy."""
    imported: bool = False
    metrics: Metrics = field(default_factory=lambda: METRICS)

    def candidates(self, draw: Draw) -> list[Candidate]:
        read = {LEAVE_ONE_OUT: _leave_one_out, ORACLE: _oracle}.get(self.name, self._validation)
        return [Candidate(loss, draw.number, step) for step, loss in read(draw)]

    def _validation(self, draw: Draw) -> Iterator[tuple[int, float]]:
        metric = NEAREST_METRIC.get(self.name, self.name)
        # A user's function may be undefined at some steps. If it is at all of them, `lookup` says so.
        defined = {
            step: scores for step, scores in draw.checks.items() if find(scores, metric, self.metrics) is not None
        }
        for step, scores in (defined or draw.checks).items():
            # Near a tie the last bit decides, so each kind of run is averaged as its own trainer averages it.
            if self.imported:
                yield step, -_mean_accuracy(scores["id_valid"].values())
            else:
                yield step, as_minimized(metric, lookup(scores, metric, self.metrics), self.metrics)


def best(candidates: Iterable[Candidate]) -> Candidate | None:
    """As in DomainBed, a tie goes to the later draw, and within a draw to the earlier step."""
    return min(candidates, key=lambda each: (each.loss, -each.draw, each.step), default=None)


def _leave_one_out(draw: Draw) -> Iterator[tuple[int, float]]:
    for step in draw.checks:
        if all(step in checks for checks in draw.without.values()):
            yield step, -_mean_accuracy(checks[step]["ood_test"][env] for env, checks in draw.without.items())


def _oracle(draw: Draw) -> Iterator[tuple[int, float]]:
    if draw.last_step is not None:
        yield draw.last_step, -_mean_accuracy(draw.checks[draw.last_step][ORACLE_SPLIT].values())


def _mean_accuracy(environments: Iterable[Mapping[str, float]]) -> float:
    return float(np.mean([scores["acc"] for scores in environments]))


def select(results: Results, columns: Sequence[Column], metric: str, at: str | None, metrics: Metrics) -> list[Column]:
    """For each dataset and algorithm, the setting whose mean over seeds is best. The first wins a tie.

    A column's own `select` takes the place of `metric`.
    """
    groups: dict[tuple[DataKey, str], list[Column]] = defaultdict(list)
    for column in columns:
        groups[column.data, column.algorithm].append(column)
    # With the default estimator, so that `--ece` changes the values shown and never which setting is shown.
    scorer = Scorer(results)
    return [_best(group, metric, at, scorer, metrics) if len(group) > 1 else group[0] for group in groups.values()]


def _best(settings: list[Column], metric: str, at: str | None, scorer: Scorer, metrics: Metrics) -> Column:
    metric = settings[0].select or metric
    best = min(settings, key=lambda column: (_seeds_lost(column), _mean_loss(column, metric, scorer, metrics)))
    step_metrics = {step_metric(spec, at) or "" for column in settings if (spec := column.spec)}
    selection = Selection(
        metric=metric,
        among=len(settings),
        provisional=not all(run.is_finished for column in settings for run in column.runs),
        saw_test=any(name.startswith("ood_test/") for name in step_metrics),
        counted_seeds=len(set(map(_seeds_lost, settings))) > 1,
    )
    return replace(best, selection=selection)


def _mean_loss(column: Column, metric: str, scorer: Scorer, metrics: Metrics) -> float:
    """The metric's mean over the scored runs, turned so that lower is better."""
    runs = [scorer.scores(run, [parse_metric(metric).metric]) for run in column.scored]
    try:
        return fmean([as_minimized(metric, lookup(run.scores, metric, metrics), metrics) for run in runs] or [0])
    except KeyError:
        cause = "no such metric"
        if any(run.lacks_logits for run in runs):
            cause = "runs with neither that metric nor saved logits"
        elif any(find(run.scores, f"{metric.rpartition('/')[0]}/acc") is not None for run in runs):
            cause += ", or it is undefined there, as AUROC is on one class"
        raise ResultsError(f"cannot select on {metric}: {column.data_title} has {cause}") from None


def _seeds_lost(column: Column) -> tuple[bool, bool, int, int]:
    """Ranks before the metric does, since a mean over only the surviving seeds flatters a setting."""
    diverged = any(run.state == RunState.DIVERGED for run in column.runs)
    return not column.scored, diverged, -len(column.usable), -len(column.scored)


class _Slot(NamedTuple):
    """Where leave-one-out looks for an extra run."""

    dataset: str
    algorithm: str
    seed: int
    draw: str
    held_out: frozenset[str]


def rule_for(launch: Launch, select: str | None) -> Rule:
    """Without `select`, each draw is shown at its training-domain step."""
    name = TRAINING_DOMAIN if select in (None, NEAREST_METRIC[TRAINING_DOMAIN]) else str(select)
    if name == LEAVE_ONE_OUT and not any(run.left_out for run in launch.runs):
        cure = "Add `select: leave-one-out` to the sweep file and launch it again; the finished runs are kept."
        if launch.is_imported:
            cure = "Run DomainBed's sweep without --single_test_envs, and import it again."
        raise ResultsError(
            f"leave-one-out needs extra runs that each hold out two environments, and {launch.name} has none. {cure}"
        )
    if name not in RULES:
        if "/" not in name:
            raise not_found("rule", name, list(RULES))
        if launch.is_imported or parse_metric(name).split not in ("id_valid", "ood_valid"):
            metrics = "" if launch.is_imported else ", or by a metric of id_valid or ood_valid"
            raise ResultsError(f"{launch.name} cannot select on {name}. It selects by {', '.join(RULES)}{metrics}")
    return Rule(name, launch.is_imported, launch.metrics)


def select_in_trials(results: Results, settings: Sequence[Column], rule: Rule, by_draw: bool = False) -> list[Column]:
    """A column for each dataset, held-out environment and algorithm, and with `by_draw` for each draw."""
    groups: dict[ColumnKey, tuple[Column, dict[int, list[tuple[Column, ScoredRun]]]]] = {}
    extras: dict[_Slot, ScoredRun] = {}
    for setting in settings:
        if setting.left_out:
            extras |= {_slot(setting, run, set(setting.left_out)): run for run in setting.runs}
            continue
        column = replace(setting, setting={DRAW: setting.setting[DRAW]} if by_draw else {}, runs=())
        _, trials = groups.setdefault(column.key, (column, defaultdict(list)))
        for run in setting.runs:
            trials[run.seed].append((setting, run))
    seeds = sorted({run.seed for setting in settings for run in setting.runs})
    columns = []
    for column, trials in groups.values():
        selector = _Selector(results, replace(rule, name=column.select or rule.name), extras)
        runs, choices = zip(*(selector.select(seed, trials[seed]) for seed in seeds), strict=True)
        columns.append(replace(column, runs=runs, choices=tuple(filter(None, choices))))
    return columns


def _slot(setting: Column, run: ScoredRun, held_out: set[str]) -> _Slot:
    return _Slot(setting.data.dataset, setting.algorithm, run.seed, setting.setting[DRAW], frozenset(held_out))


class _Selector:
    def __init__(self, results: Results, rule: Rule, extras: dict[_Slot, ScoredRun]) -> None:
        self.results, self.rule, self.extras = results, rule, extras

    def select(self, seed: int, draws: list[tuple[Column, ScoredRun]]) -> tuple[ScoredRun, TrialChoice | None]:
        """One trial's run at its chosen step. If it has nothing to choose from, a run whose state says why."""
        by_number = {int(setting.setting[DRAW]): (setting, run) for setting, run in draws}
        try:
            candidates = [
                each for number, pair in by_number.items() for each in self.rule.candidates(self._draw(number, *pair))
            ]
        except KeyError:
            needed = f"{ORACLE_SPLIT}, which `oracle_fraction` holds out" if self.rule.name == ORACLE else "that score"
            raise ResultsError(f"cannot select on {self.rule.name}: {draws[0][0].data_title} lacks {needed}") from None
        if not (chosen := best(candidates)):
            lost = next((run for _, run in draws if run.state != RunState.OK), ScoredRun("", seed, RunState.MISSING))
            return lost, None
        setting, run = by_number[chosen.draw]
        among = len({candidate.draw for candidate in candidates})
        choice = TrialChoice(seed, setting.setting, among, len(draws), run.state == RunState.DIVERGED, self.rule.name)
        return self._at_step(run, chosen.step), choice

    def _draw(self, number: int, setting: Column, run: ScoredRun) -> Draw:
        if not (checks := self._checks(run)):
            return Draw(number, {}, None)
        # DomainBed trains on after a loss that is not finite, so such a run has a last step too.
        last_step = max(checks) if run.state == RunState.OK or self.rule.imported else None
        if self.rule.name != LEAVE_ONE_OUT:
            return Draw(number, checks, last_step)
        scores, without = checks[max(checks)], {}
        for env in run.spec.train_envs if run.spec else scores["id_valid"]:
            extra = self.extras.get(_slot(setting, run, {*scores["ood_test"], env}))
            without[env] = self._checks(extra) if extra else {}
            if has_own_step(run):
                # Each of these runs ends at a step of its own, and only the draw is left to choose.
                without[env] = {max(checks): each for each in without[env].values()}
        return Draw(number, checks, last_step, without)

    def _checks(self, run: ScoredRun) -> Checks:
        """An unfinished run has none. One that diverged has those that it reached."""
        # Training has applied that rule to the run's own steps already, so its history need not be read.
        is_chosen = self.rule.name == TRAINING_DOMAIN and run.spec is not None and run.state == RunState.OK
        if is_chosen or has_own_step(run):
            return {run.step: run.scores} if run.state == RunState.OK and run.step is not None else {}
        if not run.is_finished:
            return {}
        if not (points := self.results.history(run.key)) and run.state == RunState.OK:
            raise ResultsError(f"the rules read each run's history, but {self.results.run_folder(run.key)} has none")
        start = -1
        if run.spec and run.spec.average and (record := self.results.record(run.key)):
            # Until then, the weights are no mean yet.
            start = record.first_stage_steps + run.spec.average.start_step
        return {point.step: self._whole_splits(point.scores) for point in points if point.step > start}

    def _at_step(self, run: ScoredRun, step: int) -> ScoredRun:
        """With its logits if they were kept at that step, and otherwise with the scores from its history."""
        if run.state == RunState.OK:
            for kept in (run, *(run.at(milestone.name) for milestone in run.milestones)):
                if kept.step == step:
                    return kept
        point = next(point for point in self.results.history(run.key) if point.step == step)
        scores = self._whole_splits(point.scores)
        weight = point.training.get("penalty_weight")
        return replace(
            run, state=RunState.OK, scores=scores, step=step, penalty_weight=weight, is_milestone=True, has_logits=False
        )

    def _whole_splits(self, scores: Scores) -> Scores:
        """Our curves score only a sample of id_train."""
        if self.rule.imported:
            return scores
        return {entry: parts for entry, parts in scores.items() if not entry.startswith("id_train")}


def has_own_step(run: ScoredRun) -> bool:
    """The sweep file gave it a step rule of its own, such as `stop` or SWAD, so no other step is a candidate."""
    spec = run.spec
    return bool(spec and not (spec.best == NEAREST_METRIC[TRAINING_DOMAIN] and spec.settings.get("eval_whole")))
