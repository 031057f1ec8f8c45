"""Which runs train together in one trial: those that watch the same steps, and small models in a stack.

The answer depends on the sweep alone, and not on what has finished, so an interruption changes no run's rounding.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ...datasets.core.options import digest, exact_name, is_built_in
from ...trainables.algorithms.traits import Traits, traits_of
from ...trainables.models.backbones import frozen_backbone
from ...trainables.models.small import MLP
from ...trainables.settings import ActsOn
from ...trainables.training.setup import Setup, set_up
from ...trainables.training.stack import StackPlan
from ...trainables.training.trajectory import Trajectory
from ...trainables.trial.job import Job
from ..config.registry import user_errors
from .data_sources import DataSources
from .features import stand_in_features
from .runs import Run, dataset_name

WATCHING = ActsOn.READOUT | ActsOn.CURVES
MAX_WATCHERS, MAX_RUNS = 16, 128
"""Of one network, and of one trial. Each holds a file open, and may have a copy of the network."""
MIN_STACK = 4
"""Fewer runs are quicker one by one."""
MAX_STACK_PRODUCTS = 5e7
"""In a stack's forward pass. Beyond this the time goes to arithmetic, which is better spread over the cores."""

T = TypeVar("T")
Watchers = list[Run]
"""Runs that differ only in how they watch the same steps."""


class Place(NamedTuple):
    trial: str
    position: int
    stack: StackPlan | None


def places_in_trials(runs: list[Run], trajectories: Mapping[str, Trajectory], data: DataSources) -> dict[str, Place]:
    """By key, for the runs that do not train alone."""
    runs = list({run.key: run for run in runs}.values())
    probe, names = _Probe(data), Counter(name for run in runs for name in trajectories[run.key].last_steps)

    def shape_of(watchers: Watchers) -> str:
        # Runs of one stack cannot wait for each other, so those that share a warm-up go into different stacks.
        branches = any(names[name] > 1 for run in watchers for name in trajectories[run.key].last_steps)
        free = frozenset() if branches else _stack_options(watchers[0])
        return _name(watchers[0], WATCHING) if free is None else _name(watchers[0], WATCHING | ActsOn.OPTIMIZER, free)

    places: dict[str, Place] = {}
    for alike in _grouped(_same_steps(runs), shape_of):
        for networks in _even_parts(alike, _stack_size(alike, probe)):
            stack = _stack_plan([watchers[0] for watchers in networks]) if len(networks) >= MIN_STACK else None
            for position, watchers in enumerate(networks):
                place = Place(networks[0][0].key, position, stack) if stack else Place(watchers[0].key, 0, None)
                places |= {run.key: place for run in watchers if stack or len(watchers) > 1}
    return places


def may_train_with(runs: list[Run], unfinished: list[Run]) -> list[Run]:
    """The runs that could share a trial with one that is unfinished. The others' data may no longer be at hand."""

    def kind(run: Run) -> Hashable:
        return dataset_name(run.spec.dataset), exact_name(run.spec.model)

    kinds = set(map(kind, unfinished))
    return [run for run in runs if kind(run) in kinds]


def as_placed(trajectories: Mapping[str, Trajectory], places: Mapping[str, Place]) -> dict[str, Trajectory]:
    """A stack rounds in its own way, so its states serve only the same position in a stack of the same form."""

    def placed(trajectory: Trajectory, place: Place | None) -> Trajectory:
        if not (place and place.stack):
            return trajectory
        form = [place.stack.size, place.position, list(place.stack.options)]
        last_steps = {digest([name, form]): last for name, last in trajectory.last_steps.items()}
        return replace(trajectory, last_steps=last_steps)

    return {key: placed(trajectory, places.get(key)) for key, trajectory in trajectories.items()}


def joined(jobs: list[Job], places: Mapping[str, Place]) -> list[Job]:
    """One job for each trial, with the trial's other runs as its companions."""

    def placed(job: Job) -> Job:
        place = places.get(job.spec.key)
        return replace(job, position=place.position, stack=place.stack) if place else job

    def trial_of(job: Job) -> Hashable:
        return place.trial if (place := places.get(job.spec.key)) else id(job)

    return [replace(first, companions=tuple(others)) for first, *others in _grouped(map(placed, jobs), trial_of)]


def _same_steps(runs: list[Run]) -> Iterator[Watchers]:
    for watchers in _grouped(runs, lambda run: _name(run, WATCHING)):
        yield from _even_parts(watchers, MAX_WATCHERS if _traits(watchers[0]).shares_readouts else 1)


def _name(run: Run, ignoring: ActsOn, options: Iterable[str] = ()) -> str:
    """Equal for runs that can share a trial, and differ only in such settings and in the values of these options."""
    given = [name for name in options if getattr(run.spec.algorithm, name) is not None]
    return run.spec.identity(ignoring, given, besides=[dataset_name(run.spec.dataset), repr(run.placement), run.code])


def _traits(run: Run) -> Traits:
    return traits_of(run.spec.algorithm, run.spec.settings.max_steps)


def _stack_options(run: Run) -> frozenset[str] | None:
    """The algorithm's options that may differ within a stack. None if the run cannot be in one."""
    model, settings = run.spec.model, run.spec.settings
    is_small = is_built_in(type(model)) and (isinstance(model, MLP) or frozen_backbone(model))
    if not is_small or settings.sam or settings.head_only_steps or settings.precision == "bfloat16":
        return None
    return _traits(run).stack_options


def _stack_size(alike: list[Watchers], probe: "_Probe") -> int:
    run = alike[0][0]
    if len(alike) < MIN_STACK or _stack_options(run) is None:
        return 1
    limits = run.placement.stack_size, MAX_RUNS // max(map(len, alike)), MAX_STACK_PRODUCTS // probe.products(run)
    return max(1, int(min(limits)))


def _stack_plan(runs: list[Run]) -> StackPlan:
    values = {name: [getattr(run.spec.algorithm, name) for run in runs] for name in _stack_options(runs[0]) or ()}
    return StackPlan(len(runs), {name: each for name, each in sorted(values.items()) if len(set(each)) > 1})


def _grouped(items: Iterable[T], name: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(name(item), []).append(item)
    return list(groups.values())


def _even_parts(items: list[T], limit: int) -> list[list[T]]:
    count = math.ceil(len(items) / limit)
    return [items[len(items) * number // count : len(items) * (number + 1) // count] for number in range(count)]


class _Probe:
    """Builds one run of each kind, to learn what its spec does not say."""

    def __init__(self, data: DataSources) -> None:
        self._data = data
        self._products: dict[Hashable, float] = {}

    def products(self, run: Run) -> float:
        """About how many multiplications a forward pass and a loss take. A kernel has some for each pair of rows."""
        spec, settings = run.spec, run.spec.settings
        batches = settings.batch_size, settings.sampler, settings.envs_per_step, tuple(spec.train_envs)
        kind = dataset_name(spec.dataset), exact_name(spec.model), type(spec.algorithm), batches
        if kind not in self._products:
            setup = self._set_up(run)
            rows = sum(part.size for part in setup.sampler.draw(spec.seed, 1))
            weights = sum(each.numel() for each in (*setup.network.parameters(), *setup.modules.parameters()))
            self._products[kind] = rows * (weights + 16 * rows)
        return self._products[kind]

    def _set_up(self, run: Run) -> Setup:
        entry = self._data.entry(run.spec.dataset)
        with user_errors(run.algorithm):
            return set_up(run.spec, entry, None, stand_in_features(run.spec, entry))
