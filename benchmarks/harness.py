"""What the benchmarks share: running the real command while watching it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from shiftsweep.trainables.store.records import Record
from shiftsweep.trainables.store.results import Results


def run_sweep(
    folder: Path,
    sweep: dict[str, Any],
    watch: Callable[[psutil.Process], None] = lambda driver: None,
    cold: bool = False,
) -> tuple[float, list[Record]]:
    """Seconds from start to table, through Ray and MLflow, and the records. `cold` also pays for decoding."""
    folder.mkdir(parents=True)
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    environment = os.environ | ({"SHIFTSWEEP_CACHE": str(folder / "cache")} if cold else {})
    command = [sys.executable, "-P", "-m", "shiftsweep.sweeps", "run", "sweep.yaml"]
    started = time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        driver = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while driver.poll() is None:
            try:
                watch(driver)
            except psutil.Error:
                continue
            time.sleep(0.25)
    seconds = time.perf_counter() - started
    if driver.returncode:
        raise RuntimeError((folder / "output.txt").read_text())
    results = Results(folder / "results")
    return seconds, [record for run in results.launches()[-1].runs if (record := results.record(run.key))]


def show(name: str, **figures: float | str) -> None:
    rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in figures.items()}
    print(json.dumps({"benchmark": name} | rounded), flush=True)


def shares_of(parts: dict[str, tuple[Any, str]], work: Callable[[], float]) -> dict[str, float]:
    """Each part is an owner and its function's name, and `work` returns its own processor time.

    A few timers, since a profiler would slow Python's part of a step more than torch's.
    """
    spent = dict.fromkeys(parts, 0.0)

    def timed(part: str) -> Any:
        function = getattr(*parts[part])

        def call(*arguments: Any, **options: Any) -> Any:
            started = time.process_time()
            result = function(*arguments, **options)
            spent[part] += time.process_time() - started
            return result

        return call

    with ExitStack() as timers:
        for part, place in parts.items():
            timers.enter_context(patch.object(*place, timed(part)))
        total = work()
    return {part: seconds / total for part, seconds in spent.items()}
