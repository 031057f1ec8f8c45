"""Which soups a sweep has, and whether their runs share a start."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ...analysis.summary.columns import assignments
from ...datasets.core.errors import InputError
from ...datasets.core.options import digest, exact_name
from ...trainables.algorithms.base import defines
from ...trainables.metrics import WEIGHTED, parse_metric
from ...trainables.models.backbones import frozen_backbone
from ...trainables.store.launches import PlannedRun, PlannedSoup, SoupMethod
from ...trainables.store.layout import RunFile
from ...trainables.store.records import Record
from ...trainables.store.results import Results
from ...trainables.training.setup import set_up
from ..config.registry import user_errors
from ..config.sweep_file import SweepFile
from ..config.yaml_input import config_error
from .data_sources import DataSources
from .features import stand_in_features
from .runs import Run, dataset_name

SOUP_VERSION = 1
"""Raise it when the same runs would give a soup other numbers."""


@dataclass(frozen=True)
class Soup:
    planned: PlannedSoup
    runs: list[Run]
    """The settings of one algorithm, on the same data with the same seed."""

    @property
    def key(self) -> str:
        method, metric = self.planned.method, self.planned.metric
        keys, code = sorted(run.key for run in self.runs), self.runs[0].spec.settings.code_of(metric)
        return digest(["soup", SOUP_VERSION, method, metric, code, keys])

    def entry(self) -> PlannedRun:
        label = f"{self.planned.algorithm} + {self.planned.method} soup"
        own = {"key": self.key, "algorithm": label, "setting": {}, "soup": self.planned}
        return self.runs[0].entry().model_copy(update=own)

    def offered(self, results: Results) -> list[Record] | None:
        """None until all of its runs have finished."""
        records = [record for run in self.runs if (record := results.record(run.key))]
        return records if len(records) == len(self.runs) else None

    def is_made(self, results: Results) -> bool:
        """From its runs as they are now."""
        record, offered = results.record(self.key), self.offered(results)
        contents = record.soup if record and not results.damaged_file(self.key) else None
        return bool(contents and offered and contents.offered == {each.key: each.finished for each in offered})


def soups_of(sweep: SweepFile, runs: Iterable[Run]) -> list[Soup]:
    """Raises InputError if the sweep asks for soups that it cannot have."""
    if not (asked := sweep.header.soups):
        return []
    groups: dict[tuple[object, ...], dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if not (run.searching or run.left_out):
            groups[run.algorithm, run.dataset, *run.variant.items(), run.held_out, run.spec.seed][run.key] = run
    soups = []
    for members in (list(group.values()) for group in groups.values() if len(group) > 1):
        algorithm = members[0].algorithm
        for method in dict.fromkeys(asked.get(algorithm, []) if isinstance(asked, dict) else asked):
            planned = PlannedSoup(method=method, algorithm=algorithm, metric=_metric(sweep, method, members[0]))
            _check_settings(sweep, soup := Soup(planned, members))
            soups.append(soup)
    lacking = [name for name in sweep.tree["algorithms"] if all(soup.planned.algorithm != name for soup in soups)]
    if isinstance(asked, dict):
        lacking = [name for name in lacking if asked.get(name)]
    elif soups:
        lacking = []
    if lacking:
        raise config_error(
            sweep.where("soups"),
            f"a soup averages runs that share their initial weights and their splits, but {lacking[0]} has no two "
            "such runs. Other seeds share neither, and settings that change the data do not share their splits. "
            "Give it a grid or draws of training settings, such as `lr: {grid_search: [1e-5, 3e-5, 5e-5]}`",
        )
    return soups


def _metric(sweep: SweepFile, method: SoupMethod, run: Run) -> str | None:
    """What selects among these runs, if that reads validation data alone."""
    if method != "greedy":
        return None
    metric = run.select or sweep.header.select_metric
    if metric and (path := parse_metric(metric)).split in ("id_valid", "ood_valid"):
        return metric if path.environment != WEIGHTED else f"{path.split}/{path.metric}"
    return "id_valid/acc"


def _check_settings(sweep: SweepFile, soup: Soup) -> None:
    problem, metric = None, soup.planned.metric or ""
    if any(run.keep_weights == "none" for run in soup.runs):
        problem = f"a soup needs the weights of {soup.planned.algorithm}, so set `keep_weights` to selected or all"
    elif metric.startswith("id_valid") and not soup.runs[0].spec.settings.valid_fraction:
        problem = f"a greedy soup chooses its runs by {metric}, but valid_fraction is 0"
    elif (label := soup.entry().algorithm) in sweep.tree["algorithms"]:
        problem = f"{label!r} is already an algorithm's label"
    if problem:
        raise config_error(sweep.where("soups"), problem)


class _Start(NamedTuple):
    """Equal for runs whose weights can be averaged. Each field's name is part of the message if it differs."""

    pretrained_weights: object
    layers: object
    initial_weights: object
    handling_of_batch_norm: object
    functions_of_the_same_weights: object


def check_soups(sweep: SweepFile, soups: list[Soup], data: DataSources, results: Results) -> None:
    """Before anything trains, refuse those that could not be made."""
    starts: dict[tuple[object, ...], _Start] = {}
    for soup in (soup for soup in soups if not soup.is_made(results)):
        finished = [record for run in soup.runs if (record := results.record(run.key)) and record.scores]
        if bare := [record.key for record in finished if not results.has(record.key, RunFile.WEIGHTS)]:
            raise InputError(
                f"{soup.entry().algorithm} needs the weights of {len(bare)} runs that no longer have them. To train "
                f"them again, move their folders out of {results.runs_folder}: {', '.join(bare)}"
            )
        by_kind = {_kind(run): run for run in soup.runs}
        if len(by_kind) == 1:
            continue
        starts |= {kind: _start_of(run, data) for kind, run in by_kind.items() if kind not in starts}
        first, *others = by_kind
        for other in others:
            for name, ours, theirs in zip(_Start._fields, starts[first], starts[other], strict=True):
                if ours != theirs:
                    one, another = (assignments(by_kind[kind].setting) for kind in (first, other))
                    raise config_error(
                        sweep.where("soups"),
                        f"a soup averages runs that share a start, but on {soup.runs[0].dataset}, "
                        f"{soup.planned.algorithm} has different {name.replace('_', ' ')} with {one} and with "
                        f"{another}. Give each of these networks a block of its own",
                    )


def _kind(run: Run) -> tuple[object, ...]:
    """All that a seed's initial network depends on, among runs on the same data."""
    spec = run.spec
    adapts = defines(spec.algorithm, "adapt_network")
    adaptation = (exact_name(spec.algorithm), spec.settings.sampler) if adapts else None
    return dataset_name(spec.dataset), *spec.train_envs, spec.seed, exact_name(spec.model), adaptation


def _start_of(run: Run, data: DataSources) -> _Start:
    spec, entry = run.spec, data.entry(run.spec.dataset)
    with user_errors(run.algorithm), torch.no_grad():
        setup = set_up(spec, entry, None, stand_in_features(spec, entry))
        network = setup.network.eval()
        weights = {name: value for name, value in network.state_dict().items() if isinstance(value, torch.Tensor)}
        logits, _ = network(setup.kind.example(2))
    frozen = frozen_backbone(spec.model)
    return _Start(
        pretrained_weights=(spec.model.weights_name(), frozen and frozen.alone()),
        layers={name: value.shape for name, value in weights.items()},
        initial_weights=_digest_of(weights.values()),
        handling_of_batch_norm=network.freeze_bn,
        functions_of_the_same_weights=_digest_of([logits]),
    )


def _digest_of(tensors: Iterable[torch.Tensor]) -> str:
    content = hashlib.sha256()
    for tensor in tensors:
        content.update(tensor.double().numpy().tobytes())
    return content.hexdigest()
