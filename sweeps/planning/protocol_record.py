"""What a launch stores about its protocol: where the file departs from it, and which published values apply."""

from collections import defaultdict
from typing import Any

from ...analysis.summary.domainbed import DRAWS, TRIALS
from ...trainables.algorithms import ALGORITHMS
from ...trainables.settings import ActsOn, settings_acting_on
from ...trainables.store.launches import StoredBenchmark, StoredProtocol
from ..config.merge import MergedConfig, merge
from ..config.placement import Placement
from ..config.protocol import WHERE_POSSIBLE, benchmark_of
from ..config.sweep_file import SweepFile
from .runs import Run

THEIR_NAMES = {"IRMv1": "IRM", "V-REx": "VREx"}
NO_EFFECT = {*settings_acting_on(ActsOn.CURVES), *Placement.model_fields}


def describe_protocol(sweep: SweepFile, runs: list[Run]) -> StoredProtocol:
    configs = [merge(sweep, data, method) for data in sweep.tree["datasets"] for method in sweep.tree["algorithms"]]
    # Under a label of its own, an algorithm is usually a variation, to which the published values do not belong.
    algorithms = {
        str(config.algorithm_label): THEIR_NAMES.get(name, name)
        for config in configs
        for name, kind in ALGORITHMS.items()
        if kind is config.algorithm and config.algorithm_label in (name, THEIR_NAMES.get(name))
    }
    benchmarks = {
        str(label): benchmark
        for label in sweep.tree["datasets"]
        if (benchmark := _benchmark([run for run in runs if run.dataset == label and not run.left_out]))
    }
    return StoredProtocol(benchmarks=benchmarks, algorithms=algorithms, departures=_departures(sweep, configs))


def _benchmark(runs: list[Run]) -> StoredBenchmark | None:
    """Only if each run holds out one of DomainBed's environments, and trains on all the others."""
    if not runs or not (benchmark := benchmark_of(type(runs[0].spec.dataset))):
        return None
    names = benchmark.environments
    if any(len(run.spec.test_envs) > 1 or {*run.spec.train_envs, *run.spec.test_envs} != set(names) for run in runs):
        return None
    held_out = list(dict.fromkeys(run.spec.test_envs[0] for run in runs))
    return StoredBenchmark(name=benchmark.name, environments=names, held_out=held_out)


def _departures(sweep: SweepFile, configs: list[MergedConfig]) -> list[str]:
    header, found = sweep.header, []
    if len(header.seeds) != TRIALS:
        found.append(f"seeds={_text(header.seeds)} (not {TRIALS} trials)")
    if header.num_samples != DRAWS:
        found.append(f"num_samples={header.num_samples} (not {DRAWS})")
    others = dict.fromkeys(config.dataset_label for config in configs if not benchmark_of(config.dataset))
    found += [f"{label} is not one of its datasets" for label in others]
    affected: dict[str, list[MergedConfig]] = defaultdict(list)
    for config in configs:
        usual = WHERE_POSSIBLE | config.usual
        for name, value in config.stated.items():
            if name not in NO_EFFECT and (name not in usual or _text(value) != _text(usual[name])):
                affected[f"{name}={_text(value)}"].append(config)
    return found + [text + _scope(members, configs) for text, members in affected.items()]


def _scope(members: list[MergedConfig], configs: list[MergedConfig]) -> str:
    """Such as ` for PACS`, or nothing for the whole sweep."""
    if len(members) == len(configs):
        return ""
    for name_of in (lambda config: config.dataset_label, lambda config: config.algorithm_label):
        names = dict.fromkeys(map(name_of, members))
        if sum(name_of(config) in names for config in configs) == len(members):
            return f" for {' and '.join(names)}"
    return f" for {' and '.join(f'{config.algorithm_label} on {config.dataset_label}' for config in members)}"


def _text(value: Any) -> str:
    """As in a sweep file, and the same for two spellings of one value."""
    if isinstance(value, dict):
        entries = ", ".join(f"{key}: {_text(inner)}" for key, inner in value.items())
        return _text(value["use"]) if value.keys() == {"use"} else f"{{{entries}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if value is None or str(value).lower() in ("true", "false"):
        return "null" if value is None else str(value).lower()
    try:
        return str(value) if str(value).isdecimal() else f"{float(str(value)):g}"
    except ValueError:
        return str(value)
