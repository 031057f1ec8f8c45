"""A planned run, and the template that gives one for each seed."""

from dataclasses import dataclass, field, replace
from typing import Self

from ...datasets.base import Dataset
from ...datasets.core.options import exact_name
from ...datasets.loading.copies import Copies
from ...trainables.algorithms import Algorithm
from ...trainables.metrics import parse_metric
from ...trainables.models import Model
from ...trainables.settings import Settings
from ...trainables.spec import Spec
from ...trainables.store.launches import CopyCounts, PlannedRun, PlannedSoup
from ...trainables.store.records import CodeDigests, KeepWeights
from ..config.placement import Placement


@dataclass(frozen=True)
class Labels:
    """What a table calls a run. `PlannedRun` describes the fields."""

    dataset: str
    algorithm: str
    variant: dict[str, str]
    setting: dict[str, str]
    held_out: str | None
    searching: bool
    left_out: list[str] = field(default_factory=list, kw_only=True)
    select: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class RunTemplate:
    """All of a run that the sweep file fixes. A seed and the data's identity complete it."""

    labels: Labels
    dataset: Dataset
    train_envs: list[str]
    test_envs: list[str]
    model: Model
    algorithm: Algorithm
    settings: Settings
    placement: Placement
    code: CodeDigests
    unseen_envs: list[str] = field(default_factory=list)
    valid_envs: list[str] = field(default_factory=list)
    seed: int | None = None
    """Under a protocol, the one seed that it is for."""

    @property
    def fingerprint(self) -> str:
        """Equal for templates that give the same keys, however their settings were spelt."""
        parts = self.train_envs, self.test_envs, self.model, self.algorithm, self.settings
        return Spec(self.dataset, dataset_name(self.dataset), *parts, seed=0, valid_envs=self.valid_envs).key

    def for_search(self, metric: str) -> Self:
        """A search's trial never scores a test environment, so no rule may read one."""
        settings = self.settings
        if settings.rule_metric and parse_metric(settings.rule_metric).split == "ood_test":
            settings = settings.model_copy(update={"stop": None, "best": None})
        # The search reads its metric from the curves, so an environment that it names must be on them.
        names = {*self.train_envs, *self.valid_envs}
        if parse_metric(metric).environment in names and settings.curve_environments(len(names)) < len(names):
            settings = settings.model_copy(update={"eval_envs": "all"})
        labels = replace(self.labels, searching=True)
        return replace(self, labels=labels, test_envs=[], unseen_envs=self.test_envs, settings=settings)


@dataclass(frozen=True)
class Run(Labels):
    spec: Spec
    placement: Placement
    code: CodeDigests
    """Helper modules and edits to shiftsweep, which the key leaves out."""
    copies: Copies | None
    soup: PlannedSoup | None = None
    is_only_parent: bool = False
    """The sweep lists only what is derived from it."""

    @property
    def key(self) -> str:
        return self.spec.key

    @property
    def keep_weights(self) -> KeepWeights:
        asked = self.placement.keep_weights
        return "none" if asked == "selected" and (self.searching or self.left_out) else asked

    @property
    def keep_state(self) -> bool | str:
        """A state is larger than the weights, so `auto` keeps none for a user who saves on those."""
        asked = self.placement.keep_state
        return False if asked == "auto" and self.keep_weights != "all" else asked

    def entry(self) -> PlannedRun:
        """The run as a launch file lists it."""
        entry = PlannedRun(
            key=self.key,
            seed=self.spec.seed,
            searching=self.searching,
            dataset=self.dataset,
            algorithm=self.algorithm,
            variant=self.variant,
            setting=self.setting,
            held_out=self.held_out,
            code=self.code,
        )
        optional: dict[str, object] = {"left_out": self.left_out, "select": self.select, "soup": self.soup}
        optional["derived"] = bool(self.spec.parents)
        entry = entry.model_copy(update={name: value for name, value in optional.items() if value})
        if not (copies := self.copies):
            return entry
        separated = getattr(self.spec.dataset, "find_copies", None) is not False
        counts = CopyCounts(repeated=copies.repeated, tested=copies.tested, separated=separated)
        if copies.of_units:
            counts = counts.model_copy(update={"of_units": copies.of_units})
        return entry.model_copy(update={"copies": counts})


def dataset_name(dataset: Dataset) -> str:
    """Equal for datasets of one class with the same options and paths."""
    return exact_name(dataset)
