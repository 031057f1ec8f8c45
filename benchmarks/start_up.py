"""The quickstart and the quick commands, in this working tree and at other commits, taking turns.

    python benchmarks/start_up.py [--repeats N] [COMMIT ...]
    python benchmarks/start_up.py --profile        # the processor time of each process of one quickstart

Each quickstart has an empty cache and a new results folder. Run it on a quiet machine: the processor time is the whole
machine's, so that it counts Ray's processes.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil
import yaml
from harness import run_sweep, show

from shiftsweep.sweeps.process.package_copy import FOLDERS, copy_package

REPOSITORY = Path(__file__).resolve().parent.parent
COMMANDS = {
    "quickstart": "run quickstart",
    "a finished quickstart": "run quickstart",
    "--dry-run": "run quickstart --dry-run",
    "table": "table quickstart",
    "status": "status quickstart",
    "--help": "--help",
}


def install(commit: str | None, site: Path) -> None:
    """With its bytecode, as pip would."""
    if commit is None:
        copy_package(site)
    else:
        (package := site / "shiftsweep").mkdir(parents=True)
        archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit, *FOLDERS])
        subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
        (package / "__init__.py").touch()
    compileall.compile_dir(site, quiet=1)


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def time_commands(site: Path) -> dict[str, tuple[float, float]]:
    """Seconds on the clock and on the processor."""
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(site), "SHIFTSWEEP_CACHE": f"{folder}/cache"}
        for name, arguments in COMMANDS.items():
            command = [sys.executable, "-P", "-m", "shiftsweep.sweeps", *arguments.split()]
            started, busy = time.perf_counter(), busy_seconds()
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            times[name] = time.perf_counter() - started, busy_seconds() - busy
    return times


def profile() -> None:
    """Sampled, so each process loses up to its last quarter of a second."""
    latest: dict[int, tuple[str, float]] = {}

    def watch(launch: psutil.Process) -> None:
        for process in (launch, *launch.children(recursive=True)):
            if command := process.cmdline():
                name = next(word for word in command if "python" not in Path(word).name and word[:1] != "-")
                latest[process.pid] = Path(name).name, sum(process.cpu_times()[:2])

    with tempfile.TemporaryDirectory() as scratch:
        quickstart = yaml.safe_load((REPOSITORY / "sweeps" / "quickstart.yaml").read_text())
        run_sweep(Path(scratch, "sweep"), quickstart, watch, cold=True)
    for name, seconds in latest.values():
        show(name, processor_seconds=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commits", nargs="*", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown (default %(default)s)")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    if options.profile:
        profile()
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        sites = {commit: Path(scratch, str(number)) for number, commit in enumerate([None, *options.commits])}
        for commit, site in sites.items():
            install(commit, site)
        measured = defaultdict(list)
        for _ in range(options.repeats):
            for commit, site in sites.items():
                for name, times in time_commands(site).items():
                    measured[name, commit].append(times)
    for name in COMMANDS:
        for commit in sites:
            seconds, processor_seconds = map(median, zip(*measured[name, commit], strict=True))
            show(name, code=commit or "the working tree", seconds=seconds, processor_seconds=processor_seconds)
