"""Planning derived runs: their parents must be in the plan, keep their weights, and still be what they were made of."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...datasets.core.errors import InputError
from ...trainables.spec import Spec
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from .runs import Run


def with_parents(runs: list[Run]) -> list[Run]:
    """A parent that the sweep does not list is trained all the same, and no table shows it."""
    keys, completed = {run.key for run in runs}, []

    def missing_parents(run: Run) -> Iterator[Run]:
        if (spec := run.spec.parent) and spec.key not in keys:
            keys.add(spec.key)
            transform = str(run.spec.settings.transform)
            setting = {name: value for name, value in run.setting.items() if name.partition(".")[0] != transform}
            parent = replace(run, spec=spec, algorithm=f"{run.algorithm} before {transform}", setting=setting)
            yield from missing_parents(parent)
            yield replace(parent, is_only_parent=True)

    for run in runs:
        completed += [*missing_parents(run), run]
    return completed


def outdated(runs: Iterable[Run], results: Results) -> list[str]:
    """The keys of finished runs with a parent that has been trained again since, or is about to be."""
    found: dict[str, None] = {}
    for run in sorted((run for run in runs if run.spec.parents), key=lambda run: _depth(run.spec)):
        if record := results.record(run.key):
            parents = (results.record(key) for key in run.spec.parents if key not in found)
            if record.made_from != {parent.key: parent.finished for parent in parents if parent}:
                found[run.key] = None
    return list(found)


def _depth(spec: Spec) -> float:
    """More than that of any of its parents."""
    if spec.soup:
        return math.inf
    return 1 + _depth(spec.parent) if spec.parent else 0


def check_parents_have_weights(runs: list[Run], unfinished: list[Run], results: Results) -> None:
    keeping_none = {run.key: run for run in runs if run.keep_weights == "none"}
    for run in unfinished:
        stored = {key: record for key in run.spec.parents if (record := results.record(key))}
        if bare := [key for key, each in stored.items() if each.scores and not results.has(key, RunFile.WEIGHTS)]:
            raise InputError(
                f"{run.algorithm} needs the weights of {len(bare)} runs that no longer have them. To train "
                f"them again, move their folders out of {results.runs_folder}: {', '.join(bare)}"
            )
        for key in keeping_none.keys() & set(run.spec.parents) - stored.keys():
            raise InputError(
                f"{run.algorithm} needs the weights of {keeping_none[key].algorithm}, "
                "so set `keep_weights` to selected or all"
            )
