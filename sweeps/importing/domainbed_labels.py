"""What a table calls each imported run, and where its records depart from DomainBed's protocol."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...analysis.render.phrases import listed, value_range
from ...analysis.summary.columns import titled
from ...analysis.summary.domainbed import DRAWS, STEPS, TRIALS
from ...trainables.store.launches import DRAW, PlannedRun
from .domainbed_endings import trained_steps
from .domainbed_runs import ImportedRun, grouped
from .domainbed_setups import (
    DATA_ARGUMENTS,
    Setup,
    data_of,
    draw_of,
    method_of,
    setups_of,
    trial_of,
    unusual_arguments,
    varying,
)

SetUpRun = tuple[ImportedRun, Setup]


def planned_runs(runs: Sequence[ImportedRun]) -> list[PlannedRun]:
    """One for each, in order. Runs on other splits, or of two sweeps of one algorithm, get separate columns."""
    variants = _differences(runs, lambda run: run.attempt.args.dataset, data_of)
    drawn = _differences(runs, method_of, lambda run: run.attempt.hparams)
    pairs = list(zip(runs, setups_of(runs), strict=True))
    apart = {method: _telling_apart(same) for method, same in grouped(pairs, lambda pair: method_of(pair[0])).items()}
    planned = []
    for (run, setup), variant, hparams in zip(pairs, variants, drawn, strict=True):
        args = run.attempt.args
        planned.append(
            PlannedRun(
                key=run.key,
                seed=args.trial_seed,
                searching=False,
                dataset=args.dataset,
                algorithm=titled(run.algorithm, _texts(setup, apart[method_of(run)])),
                variant=variant,
                setting={DRAW: str(args.hparams_seed)} | hparams,
                held_out=" + ".join(run.test_envs),
                left_out=run.test_envs if len(run.test_envs) > 1 else [],
            )
        )
    return planned


def departures(runs: Sequence[ImportedRun]) -> list[str]:
    found = []
    if (trials := len({run.attempt.args.trial_seed for run in runs})) != TRIALS:
        found.append(f"trials={trials} (not {TRIALS})")
    draws = [len({run.attempt.args.hparams_seed for run in same}) for same in grouped(runs, method_of).values()]
    if set(draws) != {DRAWS}:
        found.append(f"draws={value_range(draws)} (not {DRAWS})")
    affected: dict[str, list[ImportedRun]] = defaultdict(list)
    for run, setup in zip(runs, setups_of(runs), strict=True):
        unusual = unusual_arguments(run, DATA_ARGUMENTS) | setup
        if run.is_finished and (steps := trained_steps(run.attempt)) != STEPS:
            unusual["steps"] = steps
        for name, value in unusual.items():
            affected[f"{name}={_text(value)}"].append(run)
    for text, some in affected.items():
        algorithms = listed(dict.fromkeys(run.attempt.args.algorithm for run in some), " and ")
        found.append(text if len(some) == len(runs) else f"{text} in {len(some)} of the runs, of {algorithms}")
    return found


def _telling_apart(pairs: Sequence[SetUpRun]) -> set[str]:
    """The names that divide one method into rows. The others are a search by hand, among which each trial selects."""

    def varying_within(group_of: Callable[[ImportedRun], Hashable]) -> set[str]:
        groups = grouped(pairs, lambda pair: group_of(pair[0])).values()
        return {name for same in groups for name in varying(setup for _, setup in same)}

    anywhere = varying_within(method_of)
    return anywhere if varying_within(draw_of) else anywhere - varying_within(trial_of)


def _differences(
    runs: Sequence[ImportedRun],
    group_of: Callable[[ImportedRun], Hashable],
    values_of: Callable[[ImportedRun], dict[str, Any]],
) -> list[dict[str, str]]:
    """For each run, those of its values that are not the same throughout its group."""
    names = {group: varying(map(values_of, members)) for group, members in grouped(runs, group_of).items()}
    return [_texts(values_of(run), names[group_of(run)]) for run in runs]


def _texts(values: dict[str, Any], names: set[str]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items() if name in names}


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
