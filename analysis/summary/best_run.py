"""From a name such as `quickstart/ERM` to that column's best run on validation data."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import replace

from ...datasets.core.errors import listing
from ...datasets.core.names import plain_name
from ...trainables.metrics import parse_metric
from ...trainables.metrics.names import reads_only_test_inputs, reads_test_labels
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from .columns import Column, Selection, assignments, grouped, read_columns, soup_of, titled, unique
from .launches import choose_launch, not_found
from .runs import ScoredRun, step_metric
from .selection import LEAVE_ONE_OUT, TRAINING_DOMAIN, select

USUAL_METRIC = "id_valid/acc"
log = logging.getLogger("shiftsweep")


def best_run(results: Results, name: str) -> str:
    """Its key. The setting is selected as in the table, and then the seed, but neither ever by test data."""
    name = plain_name(name.strip())
    # A sweep's name may itself hold a slash.
    sweeps = [each.name for each in results.launches() if name.startswith(f"{each.name}/")]
    sweep = max(sweeps, key=len, default=name.partition("/")[0])
    launch, label = choose_launch(results, sweep, quiet=True), name.removeprefix(f"{sweep}/")
    columns = read_columns(results, launch)
    settings = _named(label, launch, [column for column in columns if not column.left_out])
    runs = [run for column in settings for run in column.runs]
    if not any(column.scored for column in settings):
        raise ResultsError(f"{name} has no run that has finished without diverging. See `shiftsweep status {sweep}`.")
    if unfinished := sum(not run.is_finished for run in runs):
        log.warning(
            "%d of the %d runs of %s are not finished, so its best may yet change.", unfinished, len(runs), name
        )

    rule, metric = _rule_and_metric(launch, settings[0])
    if len(runs) > 1 and not all(parse_metric(metric).split in run.scores for run in runs if run.scores):
        raise ResultsError(f"{name} has {len(runs)} runs, and no validation data to choose by. Give a run's key.")
    chosen = settings[0]
    if len(runs) > 1 and not soup_of(chosen) and not launch.imported_from:
        # Leave-one-out reads its extra runs too.
        among = [each.without_own_rule() for each in settings + [each for each in columns if each.left_out]]
        [chosen] = select(results, launch, among, rule, None)[1]
    run = _best_seed(results, launch, chosen, metric)

    setting = next(column.setting for column in settings if any(each.key == run.key for each in column.runs))
    described = ", ".join(filter(None, [assignments(setting), f"seed {run.seed}"]))
    log.info("%s is run %s (%s)%s.", name, run.key, described, f", the best by {metric}" * (len(runs) > 1))
    for caveat in _caveats(launch, chosen, run):
        log.warning("%s", caveat)
    return run.key


def _named(label: str, launch: Launch, columns: list[Column]) -> list[Column]:
    """The settings that it names, which must all be on the same data."""
    if not (found := [column for column in columns if label in _names(column)]):
        algorithm = label.partition("/")[0]
        if of_algorithm := [column for column in columns if column.algorithm == algorithm]:
            raise ResultsError(
                listing(f"{launch.name} has no {label!r}. It has", _choices(launch, of_algorithm, columns))
            )
        raise not_found(f"column in {launch.name} called", label, unique(column.algorithm for column in columns))
    if len({(column.algorithm, column.data) for column in found}) > 1:
        heading = f"{launch.name}/{label} has models for several datasets or held-out environments. Name one of"
        raise ResultsError(listing(heading, _choices(launch, found, columns)))
    return found


def _names(column: Column) -> list[str]:
    """The shortest first."""
    dataset, held_out = column.data.dataset, column.held_out
    places = [[], [held_out], [dataset], [dataset, held_out]] if held_out else [[], [dataset]]
    labels = column.algorithm, titled(column.algorithm, column.setting)
    return [plain_name("/".join([label, *place])) for label in labels for place in places]


def _choices(launch: Launch, found: list[Column], columns: list[Column]) -> list[str]:
    """For each of those, the shortest name that fits no other data."""
    meanings = grouped((name, (column.algorithm, column.data)) for column in columns for name in _names(column))
    clear = ([name for name in _names(column) if len(set(meanings[name])) == 1] for column in found)
    return unique(shlex.quote(f"{launch.name}/{names[0]}") for names in clear if names)


def _rule_and_metric(launch: Launch, column: Column) -> tuple[str, str]:
    """What chooses the setting, and what chooses the seed."""
    asked = column.selection.rule or launch.select or (launch.search.metric if launch.search else None)
    if asked and (parse_metric(asked).split in ("id_valid", "ood_valid") or reads_only_test_inputs(asked)):
        return asked, asked
    if asked not in (None, TRAINING_DOMAIN, LEAVE_ONE_OUT):
        log.warning("The table selects by %s, which is not validation data, so it may show another setting.", asked)
    return LEAVE_ONE_OUT if asked == LEAVE_ONE_OUT else USUAL_METRIC, USUAL_METRIC


def _best_seed(results: Results, launch: Launch, column: Column, metric: str) -> ScoredRun:
    """Each seed is ranked as if it were a setting. One that missed its threshold comes last."""
    seeds = [replace(column, runs=(run,), selection=Selection()) for run in column.runs]
    [best] = select(results, launch.model_copy(update={"protocol": None}), seeds, metric, None)[1]
    if not best.scored:
        raise ResultsError(f"no trial of {column.name} has a run to choose yet. See `shiftsweep status`.")
    return best.scored[0]


def _caveats(launch: Launch, column: Column, run: ScoredRun) -> Iterator[str]:
    if column.short and not column.usable:
        yield "None of its runs passed the threshold of `stop`."
    if run.record and run.step not in (None, run.record.step):
        yield f"The rule chose its step {run.step}, but its weights are those of step {run.record.step}."
    stepped_by = step_metric(run.spec, None) if run.spec else None
    searched_by = column.selection.rule if column.selection.searched else None
    for what, metric in {"step": stepped_by, "setting": searched_by}.items():
        if reads_test_labels(metric):
            yield f"In training, its {what} was chosen on test data, by {metric}."
