"""Merging a sweep file's blocks into the values for one dataset and one algorithm."""

import inspect
import json
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from ...datasets.base import Dataset
from ...datasets.core.options import Component, Options
from ...datasets.loading.samplers import SamplerName
from ...trainables.algorithms import Algorithm
from .placement import NAME_OR_BLOCK, RUN_KEYS
from .protocol import Protocol, benchmark_of
from .registry import resolve
from .search_space import Axis, Location, axes, axis_of
from .sweep_file import SweepFile
from .validation import mapping, require_known, validate
from .yaml_input import config_error, key_of, parse

DEFAULT_RUN: dict[str, Any] = {"model": "mlp"}


class SearchSpaceSwitch(Options):
    search_space: bool = False
    """Draw each option that is not given here from the algorithm's own distribution for it. Needs `num_samples`.

    Under a `protocol` it is on unless you turn it off.
    """


@dataclass(frozen=True)
class MergedConfig:
    """A dataset block and an algorithm block, before their searches are expanded."""

    dataset_label: str
    algorithm_label: str
    dataset: type[Dataset]
    algorithm: type[Algorithm]
    values: dict[str, dict[str, Any]]
    """Under `dataset`, `algorithm` and `run`: the two classes' options, and the run settings."""
    stated: dict[str, Any] = field(default_factory=dict)
    """Under a protocol, those of the values that the file gives."""
    usual: dict[str, Any] = field(default_factory=dict)
    """Under a protocol, what they would be if the file gave none."""
    control_for: SamplerName | None = None
    """Set for the copy of ERM's block that is shown with another method's sampler."""

    @property
    def title(self) -> str:
        return f"{self.algorithm_label} ({self.control_for})" if self.control_for else str(self.algorithm_label)

    @property
    def random_axes(self) -> dict[Location, Axis]:
        """The settings that are drawn from a distribution."""
        return {location: axis for location, axis in axes(self.values) if axis.word != "grid_search"}


def override(base: Any, change: Any) -> Any:
    """Mappings combine key by key. Anything else, a search, or another `use` replaces what was there."""
    if not isinstance(change, dict) or axis_of(change):
        return change
    if not isinstance(base, dict) or axis_of(base) or change.get("use", base.get("use")) != base.get("use"):
        return change
    changed = {key: override(_as_mapping(key, base.get(key), value), value) for key, value in change.items()}
    return {key: value for key, value in base.items() if key not in change} | changed


def _as_mapping(key: str, base: Any, change: Any) -> Any:
    return {"use": base} if key in NAME_OR_BLOCK and isinstance(base, str) and isinstance(change, dict) else base


def merge(sweep: SweepFile, dataset_label: str, algorithm_label: str, drawn: bool = True) -> MergedConfig:
    """`drawn=False` gives a protocol's draw 0, which has its defaults in place of its distributions."""
    dataset_block, algorithm_block = (
        sweep.tree["datasets"][dataset_label],
        sweep.tree["algorithms"][algorithm_label],
    )
    dataset = _kind(Dataset, dataset_label, dataset_block, sweep)
    algorithm = _kind(Algorithm, algorithm_label, algorithm_block, sweep)
    by_dataset = algorithm_block.get("datasets") or {}
    only_here = mapping(by_dataset.get(dataset_label), key_of(by_dataset, dataset_label), "lr: 1e-4")
    require_known(dataset_block, ["use", *dataset.model_fields, *RUN_KEYS])
    require_known(algorithm_block, ["use", "datasets", "search_space", *algorithm.model_fields, *RUN_KEYS])
    require_known(only_here, [*algorithm.model_fields, *RUN_KEYS])
    for block in (algorithm_block, only_here):
        if "test_envs" in block:
            raise config_error(
                key_of(block, "test_envs"),
                "algorithms are compared on the same test_envs; set it in a dataset",
            )

    blocks = (sweep.tree["defaults"], dataset_block, algorithm_block, only_here, sweep.forced)
    layers = [_only(block, RUN_KEYS) for block in blocks]
    options = override(_only(algorithm_block, algorithm.model_fields), _only(only_here, algorithm.model_fields))
    dataset_options = _only(dataset_block, dataset.model_fields)
    if not sweep.header.protocol:
        run = reduce(override, [_only(dataset.defaults, RUN_KEYS), *layers], DEFAULT_RUN)
        options = _search_space(algorithm, algorithm_block) | options
        values = {"dataset": dataset_options, "algorithm": options, "run": run}
        return MergedConfig(dataset_label, algorithm_label, dataset, algorithm, values)

    stated_run: dict[str, Any] = reduce(override, layers, {})
    protocol = Protocol(dataset, algorithm, stated_run.get("model"), drawn, sweep.where("protocol"))
    usual_run = override(DEFAULT_RUN, protocol.run_settings())
    run = reduce(override, layers, usual_run)
    space = _search_space(algorithm, algorithm_block, unless_off=True)
    usual_options = protocol.algorithm_options() | (space if drawn else {})
    values = {
        "dataset": dataset_options,
        "algorithm": usual_options | options,
        "run": run | {"model": protocol.with_dropout(run["model"])},
    }
    # The options of other data only say what that data is.
    stated = (
        (dataset_options if benchmark_of(dataset) else {})
        | options
        | stated_run
        | _only(algorithm_block, ["search_space"])
    )
    usual = _defaults(dataset) | _defaults(algorithm) | usual_options | usual_run | {"search_space": True}
    return MergedConfig(dataset_label, algorithm_label, dataset, algorithm, values, stated, usual)


def _defaults(kind: type[Component]) -> dict[str, Any]:
    return {name: option.default for name, option in kind.model_fields.items()}


def _search_space(algorithm: type[Algorithm], block: dict[str, Any], unless_off: bool = False) -> dict[str, Any]:
    """With `search_space: true`, the distributions that the algorithm's class carries."""
    where = key_of(block, "search_space")
    switch = {"search_space": unless_off and bool(algorithm.search_space)} | _only(block, ["search_space"])
    if not validate(SearchSpaceSwitch, switch, where).search_space:
        return {}
    if not algorithm.search_space:
        raise config_error(where, f"{algorithm.__name__} has no options of its own to search")
    return parse(json.dumps(algorithm.search_space), getattr(where, "place", ""), lines=False)


def _kind(base: type[Component], label: str, block: dict[str, Any], sweep: SweepFile) -> Any:
    kind = resolve(base, block.get("use", label), key_of(block, "use"), sweep.paths)
    if taken := set(kind.model_fields) & {"use", "datasets", *RUN_KEYS}:
        raise config_error(label, f"{kind.__name__} has an option named {taken.pop()!r}, like a run setting; rename it")
    methods = {name for name, value in vars(base).items() if inspect.isfunction(value) or name == "search_space"}
    if base is Algorithm and (hidden := set(kind.model_fields) & methods):
        raise config_error(label, f"{kind.__name__} has an option that hides Algorithm.{hidden.pop()}; rename it")
    return kind


def _only(block: dict[str, Any], names: Any) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key in names}
