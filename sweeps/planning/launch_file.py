"""The launch file: which runs a sweep consists of, under which labels. Tables are built from it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...analysis.summary.domainbed import DRAWS, TRIALS
from ...datasets.core.errors import InputError
from ...datasets.core.options import digest
from ...trainables.algorithms import ALGORITHMS
from ...trainables.code_tracking.edited_code import own_module_file
from ...trainables.code_tracking.launched_code import note_launched
from ...trainables.code_tracking.stored_code import store_copy
from ...trainables.code_tracking.user_code import sources_of
from ...trainables.settings import ActsOn, settings_acting_on
from ...trainables.store.files import json_bytes, write_atomically
from ...trainables.store.launches import (
    Launch,
    StoredBenchmark,
    StoredMetric,
    StoredProtocol,
    StoredPublished,
    StoredRange,
    StoredSearch,
)
from ...trainables.store.own_files import OwnFile
from ...trainables.store.results import Results
from ...trainables.store.shared_runs import note_links
from ..config.header import check_name
from ..config.merge import MergedConfig, merge
from ..config.placement import Placement
from ..config.protocol import WHERE_POSSIBLE, benchmark_of
from ..config.search_space import label
from ..config.sweep_file import SweepFile
from ..config.yaml_input import strip_locations
from .runs import Run

THEIR_NAMES = {"IRMv1": "IRM", "V-REx": "VREx"}
NO_EFFECT = {*settings_acting_on(ActsOn.CURVES), *Placement.model_fields}


def describe_launch(sweep: SweepFile, runs: list[Run]) -> Launch:
    header = sweep.header
    launch = Launch(
        name=header.name,
        select=header.select,
        baseline=header.baseline,
        published=StoredPublished(**header.published.model_dump()) if header.published else None,
        search=StoredSearch.model_validate(header.search.model_dump() | {"trials": header.num_samples})
        if header.search
        else None,
        sweep=strip_locations(sweep.tree),
        forced=strip_locations(sweep.forced),
        overrides=sweep.overrides,
        runs=[run.entry() for run in runs if not run.is_only_parent],
        launched=time.time(),
    )
    if parents := [run.entry() for run in runs if run.is_only_parent]:
        launch = launch.model_copy(update={"parents": parents})
    if sweep.default_precision == "auto":
        launch = launch.model_copy(update={"default_precision": "auto"})
    if ranges := _ranges(sweep):
        launch = launch.model_copy(update={"ranges": ranges})
    if header.protocol:
        launch = launch.model_copy(update={"protocol": describe_protocol(sweep, runs)})
    return launch.model_copy(update={"own_metrics": _own_metrics(sweep)}) if sweep.own_metrics else launch


def _ranges(sweep: SweepFile) -> list[StoredRange]:
    return [
        StoredRange(
            dataset=str(dataset),
            algorithm=str(algorithm),
            setting=".".join(location[1:]),
            distribution=str(axis.word),
            values=[f"{value:.15g}" if isinstance(value, float) else label(value) for value in axis.values],
        )
        for dataset in sweep.tree["datasets"]
        for algorithm in sweep.tree["algorithms"]
        for location, axis in merge(sweep, dataset, algorithm).random_axes.items()
    ]


def _own_metrics(sweep: SweepFile) -> dict[str, StoredMetric]:
    fields = StoredMetric.model_fields.keys() - {"use"}
    return {
        metric.name: StoredMetric(
            use=f"{Path(metric.source.path).name}:{metric.function}",
            **{field: getattr(metric.definition, field) for field in sorted(fields)},
        )
        for metric in sweep.own_metrics
    }


def write_launch(results: Results, sweep: SweepFile, runs: list[Run]) -> None:
    """Also keeps a copy of the user's code."""
    keep_code(results, sweep, runs)
    store_launch(results, with_own_files(describe_launch(sweep, runs), results, sweep, runs))


def name_for_import(name: str, results: Results, is_same_kind: Callable[[Launch], bool]) -> str:
    """An import may take the place only of an earlier one of its kind."""
    try:
        name = check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    if results.root.exists() and not results.root.is_dir():
        raise InputError(f"--results {results.root} is a file, not a folder")
    if other := next((launch for launch in results.launches(name) if not is_same_kind(launch)), None):
        origin = "imported from another source" if other.is_imported or other.imported_from else "trained"
        raise InputError(f"{results.root} already has a sweep named {name!r}, which was {origin}. Use another --name.")
    return name


def store_launch(results: Results, launch: Launch) -> None:
    """Make this the latest launch."""
    # Later than every earlier launch, even one from a machine whose clock is ahead.
    launched = max([time.time(), *(latest.launched + 1e-3 for latest in results.launches()[-1:])])
    write_atomically(results.launch_file(launch.id), json_bytes(launch.model_copy(update={"launched": launched})))
    note_links(results, launch)
    if launch.search:
        _drop_earlier_stages(results, launch)


def _drop_earlier_stages(results: Results, launch: Launch) -> None:
    """A search rewrites its launch as it grows, and the earlier versions list only some of the same runs."""
    for earlier in results.launches(launch.name)[:-1]:
        if (earlier.sweep, earlier.forced) == (launch.sweep, launch.forced) and launch.keys >= earlier.keys:
            results.launch_file(earlier.id).unlink(missing_ok=True)


def keep_code(results: Results, sweep: SweepFile, runs: list[Run]) -> None:
    for source in sweep.paths.sources.values():
        store_copy(results, source)
    note_code_of(sweep, runs)


def note_code_of(sweep: SweepFile, runs: Iterable[Run]) -> None:
    """So that `predict` may build these runs' networks."""
    read = {source.digest: source for source in sweep.paths.sources.values()}
    options = {
        (source.digest, digest(own := component.options())): own
        for run in (runs if read else ())
        for component in run.spec.components
        if component is not run.spec.dataset
        for source in sources_of(component)
    }
    for (source_digest, _), own in options.items():
        note_launched(read[source_digest], own)


def with_own_files(launch: Launch, results: Results, sweep: SweepFile, runs: Iterable[Run]) -> Launch:
    """Those that `use:` names, those that travel with them, and the user's modules on Python's path."""
    found = {
        source.path_of(name): (source.shown_name(name), its_hash[:16])
        for source in sweep.paths.sources.values()
        for name, its_hash in source.file_hashes.items()
    }
    for module, its_digest in sorted({item for run in runs for item in run.code.items()}):
        if path := own_module_file(module):
            found[str(path)] = module, its_digest
    files = [OwnFile.at(path, results.root, *described) for path, described in found.items()]
    return launch.model_copy(update={"files": files}) if files else launch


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
        # DomainBed's precision is no departure, and neither is our default.
        precision = "auto" if config.stated.get("precision") == "auto" else "float32"
        usual = WHERE_POSSIBLE | config.usual | {"precision": precision}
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
