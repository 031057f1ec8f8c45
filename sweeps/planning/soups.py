"""Which soups a sweep has, and whether their runs share a start."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch

from ...analysis.summary.columns import assignments
from ...datasets.core.options import exact_name
from ...trainables.algorithms.base import defines, reads_unlabelled
from ...trainables.metrics import WEIGHTED, parse_metric
from ...trainables.models.backbones import frozen_backbone
from ...trainables.spec import Soup
from ...trainables.store.launches import PlannedSoup, SoupMethod
from ...trainables.training.setup import set_up
from ..config.registry import user_errors
from ..config.sweep_file import SweepFile
from ..config.yaml_input import config_error
from .data_sources import DataSources
from .features import stand_in_features
from .runs import Run, dataset_name


def soups_of(sweep: SweepFile, runs: Iterable[Run]) -> list[Run]:
    """Each averages the settings of one algorithm, on the same data with the same seed."""
    if not (asked := sweep.header.soups):
        return []
    groups: dict[tuple[object, ...], dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if not (run.left_out or run.spec.settings.adapt):
            groups[run.algorithm, run.dataset, *run.variant.items(), run.held_out, run.spec.seed][run.key] = run
    soups = []
    for members in (group for group in groups.values() if len(group) > 1):
        first = members[min(members)]
        for method in dict.fromkeys(asked.get(first.algorithm, []) if isinstance(asked, dict) else asked):
            metric, label = _metric(sweep, method, next(iter(members.values()))), f"{first.algorithm} + {method} soup"
            spec = replace(first.spec, soup=Soup(method, metric, tuple(sorted(members))))
            planned = PlannedSoup(method=method, algorithm=first.algorithm, metric=metric)
            soups.append(replace(first, spec=spec, algorithm=label, setting={}, soup=planned))
    return soups


def check_soups_exist(sweep: SweepFile, runs: list[Run]) -> None:
    """Raises InputError if the sweep asks for soups that it cannot have."""
    if not (asked := sweep.header.soups):
        return
    with_soups = {run.soup.algorithm for run in runs if run.soup}
    lacking = [name for name in sweep.tree["algorithms"] if name not in with_soups]
    if isinstance(asked, dict):
        lacking = [name for name in lacking if asked.get(name)]
    elif with_soups:
        lacking = []
    if adapted := [run.algorithm for run in runs if run.spec.settings.adapt and run.algorithm in lacking]:
        raise config_error(sweep.where("soups"), f"{adapted[0]} has no fixed weights to average, since it adapts")
    if lacking:
        raise config_error(
            sweep.where("soups"),
            f"a soup averages runs that share their initial weights and their splits, but {lacking[0]} has no two "
            "such runs. Other seeds share neither, and settings that change the data do not share their splits. "
            "Give it a grid or draws of training settings, such as `lr: {grid_search: [1e-5, 3e-5, 5e-5]}`",
        )
    for run, soup in ((run, run.soup) for run in runs if run.soup):
        if (soup.metric or "").startswith("id_valid") and not run.spec.settings.valid_fraction:
            problem = f"a greedy soup chooses its runs by {soup.metric}, but valid_fraction is 0"
            raise config_error(sweep.where("soups"), problem)
        if run.algorithm in sweep.tree["algorithms"]:
            raise config_error(sweep.where("soups"), f"{run.algorithm!r} is already an algorithm's label")


def _metric(sweep: SweepFile, method: SoupMethod, run: Run) -> str | None:
    """What selects among these runs, if that reads validation data alone."""
    if method != "greedy":
        return None
    metric = run.select or sweep.header.select_metric
    if metric and (path := parse_metric(metric)).split in ("id_valid", "ood_valid"):
        return metric if path.environment != WEIGHTED else f"{path.split}/{path.metric}"
    return "id_valid/acc"


class _Start(NamedTuple):
    """Equal for runs whose weights can be averaged. Each field's name is part of the message if it differs."""

    pretrained_weights: object
    layers: object
    initial_weights: object
    handling_of_batch_norm: object
    functions_of_the_same_weights: object
    use_of_unlabelled_inputs: object


def check_soups_share_a_start(sweep: SweepFile, runs: list[Run], unfinished: list[Run], data: DataSources) -> None:
    starts: dict[tuple[object, ...], _Start] = {}
    places = {run.key: place for place, run in enumerate(runs)}
    for soup, planned in ((run, run.soup) for run in unfinished if run.soup):
        by_kind = {
            _start_kind(runs[place]): runs[place] for place in sorted(map(places.__getitem__, soup.spec.parents))
        }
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
                        f"a soup averages runs that share a start, but on {soup.dataset}, "
                        f"{planned.algorithm} has different {name.replace('_', ' ')} with {one} and with "
                        f"{another}. Give each of these networks a block of its own",
                    )


def _start_kind(run: Run) -> tuple[object, ...]:
    """All that a seed's initial network depends on, among runs on the same data."""
    spec = run.spec
    adapts = defines(spec.algorithm, "adapt_network")
    adaptation = (exact_name(spec.algorithm), spec.settings.sampler) if adapts else None
    data = dataset_name(spec.dataset), *spec.train_envs, reads_unlabelled(spec.algorithm)
    return *data, spec.seed, exact_name(spec.model), adaptation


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
        use_of_unlabelled_inputs=reads_unlabelled(spec.algorithm),
    )


def _digest_of(tensors: Iterable[torch.Tensor]) -> str:
    content = hashlib.sha256()
    for tensor in tensors:
        content.update(tensor.double().numpy().tobytes())
    return content.hexdigest()
