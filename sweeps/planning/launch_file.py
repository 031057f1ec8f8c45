"""The launch file: which runs a sweep consists of, under which labels. Tables are built from it."""

import time
from pathlib import Path

from ...trainables.store.files import json_bytes, write_atomically
from ...trainables.store.launches import Launch, StoredMetric, StoredPublished, StoredSearch
from ...trainables.store.results import Results
from ...trainables.store.shared_runs import note_links
from ..config.sweep_file import SweepFile
from ..config.yaml_input import strip_locations
from .own_code import keep_code, with_own_files
from .protocol_record import describe_protocol
from .runs import Run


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
    if header.protocol:
        launch = launch.model_copy(update={"protocol": describe_protocol(sweep, runs)})
    return launch.model_copy(update={"own_metrics": _own_metrics(sweep)}) if sweep.own_metrics else launch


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
