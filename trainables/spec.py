"""A run's spec: everything that determines its numbers. The run's key is a hash of it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..datasets.base import Dataset
from ..datasets.core.options import Component, digest
from .algorithms import Algorithm
from .algorithms.base import reads_unlabelled
from .code_tracking.user_code import sources_of
from .metrics import parse_metric
from .migration import as_released
from .models import Model
from .settings import ActsOn, Settings, settings_acting_on
from .store.launches import SoupMethod

LOOP_VERSION = 1
"""Raise it when a change to splits, batches, the update or the scores gives a spec other numbers."""
SOUP_VERSION = 1
"""Raise it when the same runs would give a soup other numbers."""
NOTHING = ActsOn(0)


@dataclass(frozen=True)
class Soup:
    """A mean of the weights of runs that share their data and their seed."""

    method: SoupMethod
    metric: str | None
    """By which a greedy soup chooses."""
    parents: tuple[str, ...]
    """Their keys, sorted."""


@dataclass(frozen=True)
class Spec:
    """One run: a dataset, a model, an algorithm, the run settings and a seed."""

    dataset: Dataset
    data_identity: str
    """Stands for the data's content, so that changed data makes new runs."""
    train_envs: list[str]
    test_envs: list[str]
    model: Model
    algorithm: Algorithm
    settings: Settings
    seed: int
    copies: str | None = None
    """Identifies the duplicate examples that the split keeps together or leaves out. None if there are none."""
    unseen_envs: list[str] = field(default_factory=list)
    """The test environments of a search's trial. It never scores them, nor trains on duplicates of their examples."""
    valid_envs: list[str] = field(default_factory=list)
    """Those of the split `ood_valid`."""
    tests_select: bool = False
    """An extra run of leave-one-out. Each test environment selects for the others, so what they share is left out."""
    sorts_rows: bool = False
    """The examples are split and drawn in the order of their content, and not in that of the user's rows."""
    soup: Soup | None = None
    """The other fields are then those of its first parent, and give the batches that measure batch norm."""

    @cached_property
    def parent(self) -> "Spec | None":
        """The run that a setting such as `interpolate` transforms."""
        if self.soup or not (name := self.settings.transform):
            return None
        return replace(self, settings=self.settings.model_copy(update={name: None}))

    @property
    def parents(self) -> tuple[str, ...]:
        """The keys of the runs that this one is derived from. Empty for a run that trains."""
        if self.soup:
            return self.soup.parents
        return (self.parent.key,) if self.parent else ()

    @property
    def components(self) -> list[Component]:
        """All that may be a class of the user's."""
        return [self.dataset, self.model, self.algorithm, *filter(None, [self.settings.adapt])]

    @cached_property
    def described(self) -> dict[str, Any]:
        """The spec as JSON, with defaults filled in and without paths, resources or labels."""
        adapter = self.settings.adapt
        optional: dict[str, Any] = {"copies": self.copies, "valid_envs": self.valid_envs}
        optional |= {"tests_select": self.tests_select, "sorts_rows": self.sorts_rows, "parents": list(self.parents)}
        optional["unlabelled"] = reads_unlabelled(self.algorithm)
        optional["soup"] = self.soup and {"method": self.soup.method, "metric": self.soup.metric}
        described = {
            "dataset": _describe(self.dataset),
            "data_identity": self.data_identity,
            "train_envs": self.train_envs,
            "test_envs": self.test_envs,
            "model": _describe(self.model),
            "algorithm": _describe(self.algorithm),
            "settings": self.settings.options() | ({"adapt": _describe(adapter)} if adapter else {}),
            "seed": self.seed,
            "loop_version": LOOP_VERSION,
        } | {name: value for name, value in optional.items() if value}
        return as_released(described, self.algorithm)

    @cached_property
    def key(self) -> str:
        if soup := self.soup:
            code = self.settings.code_of(soup.metric)
            return digest(["soup", SOUP_VERSION, soup.method, soup.metric, code, soup.parents])
        return self.identity()

    def identity(self, ignoring: ActsOn = NOTHING, options: Collection[str] = (), **entries: Any) -> str:
        """Equal for runs that differ only in settings with those roles, and in those `options` of the algorithm.

        `entries` replace or add to those of `described`. Every test of whether two runs are alike is this one.
        """
        described = self.described | entries
        if ignoring:
            described["settings"] = _without(described["settings"], settings_acting_on(ignoring))
        if options:
            # An option that is None is absent too, but may act, so the ignored ones are listed.
            kept = {"options": _without(described["algorithm"]["options"], options), "ignored": sorted(options)}
            described["algorithm"] = described["algorithm"] | kept
        return digest(described)

    def training_key(self, training_identity: str) -> str | None:
        """Shared by runs that differ only in their test environments. None if this run cannot be rescored."""
        stop = self.settings.stop
        # Milestones and the points of the curves cannot be scored again, because their weights are not kept.
        if self.settings.best or (stop and (stop.record_at or parse_metric(stop.metric).split == "ood_test")):
            return None
        if (
            self.settings.eval_whole
            or self.settings.oracle_fraction
            or self.parents
            or reads_unlabelled(self.algorithm)
        ):
            return None
        settings = _without(self.described["settings"], ["unlabelled_fraction"])
        return self.identity(test_envs=None, data_identity=training_identity, settings=settings)


def _without(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _describe(component: Component) -> dict[str, Any]:
    kind = type(component)
    described = {"class": kind.__name__, "version": component.version, "options": component.options()}
    sources = sorted({source.digest for source in sources_of(component)})
    return described | {"sources": sources} if sources else described
