"""The launch file: which runs a sweep consists of, under which labels. Tables are built from it."""

import time
from contextlib import suppress

from ..datasets.options import digest
from ..trainables.records import Results, json_bytes, write_atomically
from ..trainables.user_code import sources_of
from .plan import Run
from .sweep_file import SweepFile
from .yaml_input import plain


def write_launch(results: Results, sweep: SweepFile, runs: list[Run]) -> None:
    header, written = sweep.header, plain(sweep.tree)
    code = {
        source.digest: source
        for run in runs
        for source in sources_of(run.spec.dataset, run.spec.model, run.spec.algorithm)
    }
    for name, source in code.items():
        if not (path := results.root / "code" / f"{name}.py").exists():
            write_atomically(path, source.text.encode())
    launch = {
        "name": header.name,
        "select": header.select,
        "baseline": header.baseline,
        "published": header.published and header.published.model_dump(),
        "search": header.search and header.search.model_dump() | {"trials": header.num_samples},
        "sweep": written,
        "forced": plain(sweep.forced),
        "runs": [run.entry() for run in runs],
    }
    # Named for its content, so that launching again adds no file and folders merge without a clash.
    path = results.root / "launches" / f"{digest(launch)}.json"
    # Later than every earlier launch, even one from a machine whose clock is ahead.
    launched = max([time.time(), *(each["launched"] + 1e-3 for each in results.launches()[-1:])])
    write_atomically(path, json_bytes(launch | {"launched": launched}))
    if header.search:
        _drop_earlier_stages(results, launch)


def _drop_earlier_stages(results: Results, launch: dict) -> None:
    """A search rewrites its launch as it grows. The earlier stages say nothing that this one does not."""
    keys = {run["key"] for run in launch["runs"]}
    for earlier in results.launches(launch["name"])[:-1]:
        if all(earlier[field] == launch[field] for field in ("sweep", "forced")) and keys >= {
            run["key"] for run in earlier["runs"]
        }:
            content = {field: value for field, value in earlier.items() if field not in ("format", "launched")}
            with suppress(FileNotFoundError):
                (results.root / "launches" / f"{digest(content)}.json").unlink()
