"""Selection: each algorithm's columns are grouped, and the best candidate of each group is shown.

Without a protocol, a candidate is a setting with all its seeds. Under one, each seed is a trial that chooses among its
own draws and steps, by one of DomainBed's three rules or by a metric. Those serve trained and imported runs alike.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.metrics import METRICS, ORACLE_SPLIT, Metrics, Scores, as_minimized, find, lookup, parse_metric
from ...trainables.metrics.calibrators import TEMPERATURE
from ...trainables.metrics.names import IMPORTANCE_WEIGHTED, reads_only_test_inputs, reads_test_labels
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import DRAW, Launch
from ...trainables.store.records import State
from ...trainables.store.results import Results
from ..stats.importance import weighted_accuracy
from .cells import Cell
from .columns import (
    Column,
    Selection,
    SweepPart,
    TrialChoice,
    distinct_columns,
    grouped,
    short_names,
    soup_of,
    step_metrics_in,
    unique,
    without_soups,
)
from .launches import not_found
from .notes import DETAIL, KEY, METHOD, WARNING, Note, naming, note, per_column, span
from .rows import Reduction
from .runs import RunState, ScoredRun, has_logits, read_run, step_metric
from .scoring import Scorer
from .steps import step_notes, step_rule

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
    step: int = 0
    lost: tuple[int, ...] = ()
    """As `_seeds_lost` gives it."""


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
    return min(candidates, key=lambda each: (each.lost, each.loss, -each.draw, each.step), default=None)


def _leave_one_out(draw: Draw) -> Iterator[tuple[int, float]]:
    for step in draw.checks:
        if all(step in checks for checks in draw.without.values()):
            yield step, -_mean_accuracy(checks[step]["ood_test"][env] for env, checks in draw.without.items())


def _oracle(draw: Draw) -> Iterator[tuple[int, float]]:
    if draw.last_step is not None:
        yield draw.last_step, -_mean_accuracy(draw.checks[draw.last_step][ORACLE_SPLIT].values())


def _mean_accuracy(environments: Iterable[Mapping[str, float]]) -> float:
    return float(np.mean([scores["acc"] for scores in environments]))


def select(
    results: Results, launch: Launch, settings: Sequence[Column], asked: str | None, at: str | None
) -> tuple[str | None, list[Column]]:
    """The rule or metric that selects, and the columns that it leaves. A column's own `select` takes its place."""
    choose: Callable[[list[Column]], Column]
    if launch.protocol:
        rule = _rule_for(launch, asked)
        name, choose = asked and rule.name, _Trials(results, rule, settings, by_draw=not asked).choose
    elif asked == LEAVE_ONE_OUT:
        raise ResultsError(
            f"{LEAVE_ONE_OUT} needs extra runs, and every evaluation in full. "
            f"Launch the sweep with `protocol: domainbed` and `select: {LEAVE_ONE_OUT}`."
        )
    else:
        settings = [replace(column, runs=tuple(run.at(at) for run in column.runs)) for column in settings]
        if not asked:
            return None, settings
        name = NEAREST_METRIC.get(asked, asked)
        # With the default estimator, so that `--ece` changes the values shown and never which setting is shown.
        choose = partial(_best_setting, Scorer(results), launch, name)
    groups = grouped(
        ((column.data, column.algorithm, None if asked else column.setting[DRAW]), column)
        for column in settings
        if not column.left_out
    )
    return name, list(map(choose, groups.values()))


def _best_setting(scorer: Scorer, launch: Launch, metric: str, settings: list[Column]) -> Column:
    if len(settings) == 1:
        return settings[0]
    metric = settings[0].selection.rule or metric

    def best_of(columns: Sequence[Column]) -> int:
        # The first wins a tie, also one that the order of a sum has blurred. So they are numbered downwards.
        losses = [float(f"{_mean_loss(column, metric, scorer, launch.metrics):.12g}") for column in columns]
        chosen = best(
            Candidate(losses[number], -number, lost=_seeds_lost(column)) for number, column in enumerate(columns)
        )
        assert chosen
        return -chosen.draw

    candidates = settings
    if any(column.spec and column.spec.adapter for column in settings):
        # The training is chosen without adaptation, so that the row stays on the checkpoint of the plain row.
        trainings = list(grouped((_training_of(column), column) for column in settings).values())
        candidates = trainings[best_of([_before_adaptation(scorer.results, launch, each) for each in trainings])]
    return replace(candidates[best_of(candidates)], selection=Selection(metric, among=tuple(settings)))


def _training_of(column: Column) -> tuple[tuple[str, str], ...]:
    return tuple((name, value) for name, value in column.setting.items() if name.partition(".")[0] != "adapt")


def _before_adaptation(results: Results, launch: Launch, columns: list[Column]) -> Column:
    """The runs from which these columns, which differ only in how they adapt, all start."""
    planned = {run.key: run for run in launch.parents + launch.runs}
    runs = {run.seed: run for run in columns[0].runs}
    for run in (run for column in columns for run in column.runs):
        if run.spec:
            runs[run.seed] = read_run(results, planned[run.spec.parents[0]]) if run.spec.adapter else run
    return replace(columns[0], runs=tuple(runs.values()))


def _mean_loss(column: Column, metric: str, scorer: Scorer, metrics: Metrics) -> float:
    """The metric's mean over the scored runs, turned so that lower is better."""
    if metric == IMPORTANCE_WEIGHTED:
        return -fmean([_weighted_validation(column, run, scorer) for run in column.scored] or [0])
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


def _weighted_validation(column: Column, run: ScoredRun, scorer: Scorer) -> float:
    """As a mean over the test environments, which each give the validation examples other weights."""
    if not (run.scores.keys() >= {"id_valid", "ood_test"} and has_logits(scorer.results, run)):
        raise ResultsError(
            f"cannot select by {IMPORTANCE_WEIGHTED} validation: {column.data_title} has runs without saved logits "
            "of id_valid and of ood_test"
        )
    logits = scorer.logits(run)
    source, labels = (np.concatenate(side) for side in zip(*logits["id_valid"].values(), strict=True))
    return fmean(weighted_accuracy(source, labels, target) for target, _ in logits["ood_test"].values())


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


def _rule_for(launch: Launch, select: str | None) -> Rule:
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
        if "/" not in name and name != IMPORTANCE_WEIGHTED:
            raise not_found("rule", name, list(RULES))
        if launch.is_imported or parse_metric(name).split not in ("id_valid", "ood_valid"):
            metrics = "" if launch.is_imported else ", or by a metric of id_valid or ood_valid"
            raise ResultsError(f"{launch.name} cannot select on {name}. It selects by {', '.join(RULES)}{metrics}")
    return Rule(name, launch.is_imported, launch.metrics)


def _slot(setting: Column, run: ScoredRun, held_out: set[str]) -> _Slot:
    return _Slot(setting.data.dataset, setting.algorithm, run.seed, setting.setting[DRAW], frozenset(held_out))


class _Trials:
    """A protocol's. With `by_draw`, each draw has a column, and only its step is chosen."""

    def __init__(self, results: Results, rule: Rule, settings: Sequence[Column], by_draw: bool) -> None:
        self.results, self.rule, self.by_draw = results, rule, by_draw
        self.seeds = sorted({run.seed for setting in settings for run in setting.runs})
        self.extras = {
            _slot(setting, run, set(setting.left_out)): run
            for setting in settings
            if setting.left_out
            for run in setting.runs
        }

    def choose(self, draws: list[Column]) -> Column:
        """The column that holds the run and step that each trial selected."""
        first, trials = draws[0], grouped((run.seed, (draw, run)) for draw in draws for run in draw.runs)
        rule = replace(self.rule, name=first.selection.rule or self.rule.name)
        selector = _Selector(self.results, rule, self.extras)
        runs, choices = zip(*(selector.select(seed, trials.get(seed, [])) for seed in self.seeds), strict=True)
        setting = {DRAW: first.setting[DRAW]} if self.by_draw else {}
        return replace(
            first, setting=setting, runs=runs, selection=Selection(rule.name, trials=tuple(filter(None, choices)))
        )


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
        choice = TrialChoice(seed, setting.setting, among, len(draws), run.state == RunState.DIVERGED)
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
            if _has_own_step(run):
                # Each of these runs ends at a step of its own, and only the draw is left to choose.
                without[env] = {max(checks): each for each in without[env].values()}
        return Draw(number, checks, last_step, without)

    def _checks(self, run: ScoredRun) -> Checks:
        """An unfinished run has none. One that diverged has those that it reached."""
        # Training has applied that rule to the run's own steps already, so its history need not be read.
        is_chosen = self.rule.name == TRAINING_DOMAIN and run.spec is not None and run.state == RunState.OK
        if is_chosen or _has_own_step(run):
            return {run.step: run.scores} if run.state == RunState.OK and run.step is not None else {}
        if not run.is_finished:
            return {}
        if not (points := self.results.history(run.key)) and run.state == RunState.OK:
            raise ResultsError(f"the rules read each run's history, but {self.results.run_folder(run.key)} has none")
        start = -1
        if run.spec and run.spec.average and run.record:
            # Until then, the weights are no mean yet.
            start = run.record.first_stage_steps + run.spec.average.start_step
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


def _has_own_step(run: ScoredRun) -> bool:
    """The sweep file gave it a step rule of its own, such as `stop` or SWAD, so no other step is a candidate."""
    spec = run.spec
    return bool(spec and not (spec.best == NEAREST_METRIC[TRAINING_DOMAIN] and spec.settings.get("eval_whole")))


def selection_notes(results: Results, sweep: SweepPart, cells: Sequence[Cell], at: str | None) -> Iterator[Note]:
    """What chose the sweep's steps and settings, which data that read, and what the choice lacked."""
    if sweep.launch.protocol:
        yield from _trial_notes(sweep, cells)
        yield from _unread_runs(sweep)
    else:
        yield from step_notes(sweep.columns, at)
    yield from _setting_notes(sweep.columns, at)
    yield from _search_notes(results, sweep)
    id_valid, ood_valid = (
        distinct_columns(cell.column for cell in cells if cell.row.split == split)
        for split in ("id_valid", "ood_valid")
    )
    swad = [column for column in id_valid if column.spec and column.spec.uses_swad]
    chosen = [each for each in id_valid if each.calibrator == TEMPERATURE or chose_on("id_valid", each, sweep, at)]
    if swad or chosen:
        yield note("optimistic_id_valid", DETAIL, distinct_columns(swad + chosen), swad=bool(swad))
    if chosen := [column for column in ood_valid if chose_on("ood_valid", column, sweep, at)]:
        yield note("optimistic_ood_valid", DETAIL, chosen)


def choice_notes(notes: Sequence[Note], columns: Sequence[Column]) -> Iterator[Note]:
    """From the notes on each rule: which data chose the table's steps and settings, and where that was test data."""
    choices = [(what, data, each.columns) for each in notes for what, data in _choices_in(each)]
    steps, settings = (sorted({data for what, data, _ in choices if what == kind}) for kind in ("steps", "settings"))
    imported = any(column.is_imported for column in columns)
    if steps or settings or imported:
        yield note("chosen_on", KEY, steps=steps, settings=settings, some_unknown=imported)
    if oracles := [(what, members) for what, data, members in choices if data == "test"]:
        keys = {column.key for _, members in oracles for column in members}
        chosen = [column for column in columns if column.key in keys]
        names = short_names(chosen, columns) if len(chosen) < len(columns) else []
        yield note("oracle", WARNING, chosen, chosen=unique(what for what, _ in oracles), names=names)


def _choices_in(rule: Note) -> Iterator[tuple[str, str]]:
    """What it chose, `steps` or `settings`, and on which data. That is empty for a step that no data chose."""

    def data(metric: str | None) -> str:
        if reads_only_test_inputs(metric):
            return "unlabelled test"
        split = parse_metric(metric).split if metric else None
        return {None: "", "ood_test": "test", "id_train": "training"}.get(split, "validation")

    match rule.code, rule.values:
        case (("step_rule" | "own_step"), {"rule": step}):
            yield "steps", "validation" if step.kind == "swad" else data(step.metric)
        case (("setting_rule" | "search_rule" | "greedy_soup"), {"metric": metric}):
            yield "settings", "test" if rule.values.get("oracle_steps") else data(metric)
        case "trial_rule", {"rule": name}:
            yield "steps", "" if name == ORACLE else "validation"
            yield "settings", "test" if name == ORACLE else "validation"
        case "every_draw", _:
            yield "steps", "validation"
        case "oracle_soup", _:
            yield "steps", "test"


def chose_on(split: str, column: Column, sweep: SweepPart, at: str | None) -> bool:
    names = [column.spec and step_metric(column.spec, at), column.selection.rule if column.selection.among else None]
    if soup := soup_of(column):
        names += [soup.metric, *step_metrics_in(column, sweep.all_settings)]
    # A search's winner trains on fresh seeds, but those draw other examples only for a split held out at random.
    is_fixed = split == "ood_valid" or any(split in run.official_splits for run in column.runs)
    if column.selection.searched and is_fixed:
        names.append(column.selection.rule)
    names = ["id_valid/acc" if name == IMPORTANCE_WEIGHTED else name for name in names]
    return any(name.startswith(f"{split}/") for name in names if name)


def _by_rule(every: list[Column]) -> Iterator[tuple[str | None, list[Column], list[str]]]:
    """Each rule or metric that chose, with its columns, and with their names if there are several rules."""
    for rule, members in grouped((column.selection.rule, column) for column in every).items():
        yield rule, members, short_names(members, every) if len(members) < len(every) else []


def _is_provisional(settings: Iterable[Column]) -> bool:
    return not all(run.is_finished for column in settings for run in column.runs)


def _setting_notes(columns: Sequence[Column], at: str | None) -> Iterator[Note]:
    for metric, members, names in _by_rule([each for each in columns if each.selection.among]):
        among = [setting for column in members for setting in column.selection.among]
        oracle_steps = any(each.spec and reads_test_labels(step_metric(each.spec, at)) for each in among)
        provisional = _is_provisional(among)
        if provisional:
            yield note("provisional_settings", WARNING, members)
        yield note(
            "setting_rule",
            METHOD,
            members,
            metric=metric,
            names=names,
            oracle_steps=oracle_steps,
            provisional=provisional,
        )
    if ranked := [each for each in columns if len(set(map(_seeds_lost, each.selection.among))) > 1]:
        yield note("ranked_by_seeds", METHOD, ranked)


def _search_notes(results: Results, sweep: SweepPart) -> Iterator[Note]:
    if search := sweep.launch.search:
        winners = [column for column in sweep.columns if column.selection.searched]
        for metric, members, names in _by_rule(winners):
            yield note("search_rule", METHOD, members, metric=metric, names=names, trials=search.trials)
    shown = grouped(((column.dataset, column.algorithm, column.held_out), column) for column in sweep.columns)
    trials = grouped(
        ((run.dataset, run.algorithm, run.held_out), run.key) for run in sweep.launch.runs if run.searching
    )
    for labels, keys in trials.items():
        name = " ".join(filter(None, labels))
        if labels not in shown:
            yield note("search_open", WARNING, name=name)
        elif failed := sum(results.state(key) == State.FAILED for key in keys):
            yield note("search_trials_failed", WARNING, shown[labels], name=name, failed=failed)


def _trial_notes(sweep: SweepPart, cells: Sequence[Cell]) -> Iterator[Note]:
    columns = sweep.columns
    if sweep.selected_on:
        for rule, members, names in _by_rule(without_soups(columns)):
            draws = span(choice.among for column in members for choice in column.selection.trials)
            yield note("trial_rule", METHOD, members, rule=rule, names=names, draws=draws)
    else:
        yield note("every_draw", METHOD)
    own_steps = [
        (step_rule(each.spec, None), each) for each in columns if each.spec and any(map(_has_own_step, each.runs))
    ]
    for own_rule, members in grouped(own_steps).items():
        yield from naming("own_step", METHOD, members, rule=own_rule)

    def trials(column: Column) -> list[tuple[TrialChoice, ScoredRun]]:
        runs = {run.seed: run for run in column.runs}
        return [(choice, runs[choice.seed]) for choice in column.selection.trials]

    def seeds_where(applies: Callable[[TrialChoice, ScoredRun], bool]) -> list[tuple[Column, list[int]]]:
        return [(each, [choice.seed for choice, run in trials(each) if applies(choice, run)]) for each in columns]

    yield from per_column("fewer_draws", WARNING, seeds_where(lambda choice, _: choice.among < choice.of))
    yield from per_column("chose_diverged", WARNING, seeds_where(lambda choice, _: choice.diverged))
    if not sweep.launch.is_imported and any(
        cell.without_logits or cell.row.split == "id_train" or cell.row.reduction == Reduction.WEIGHTED
        for cell in cells
    ):
        yield from per_column("step_without_logits", WARNING, seeds_where(lambda _, run: not run.has_logits))


def _unread_runs(sweep: SweepPart) -> Iterator[Note]:
    """Those that a trial's rule would have read in full."""
    read = [column for column in sweep.all_settings if not column.left_out or sweep.selected_on == LEAVE_ONE_OUT]
    runs, imported = [run for column in read for run in column.runs], sweep.launch.is_imported
    if short := sum(run.state == RunState.SHORT for run in runs):
        yield note("short_draws", WARNING, count=short)
    if unfinished := Counter(run.state.value for run in runs if not run.is_finished):
        yield note("unfinished_draws", WARNING, counts=list(unfinished.items()), imported=imported)
    if diverged := sum(run.state == RunState.DIVERGED for run in runs):
        yield note("diverged_draws", WARNING, count=diverged, imported=imported)
