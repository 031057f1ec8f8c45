"""The timings and tests that need a GPU, in ten minutes.

    python benchmarks/gpu.py [--domainbed CHECKOUT] [--out FOLDER] [--cpu] [PART ...]

It downloads nothing, and needs neither an install of shiftsweep, nor Ray, nor MLflow. Wheels in `.wheels`, which
`make gpu-wheels` fetches, stand in for libraries that the machine lacks. This file uses only the standard library.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_parts.log import Log
from gpu_parts.summary import is_complete, summary

BENCHMARKS = Path(__file__).resolve().parent
REPOSITORY = BENCHMARKS.parent


class Part(NamedTuple):
    module: str
    seconds: int
    """Its budget. It also gets what the parts before it have left."""


# Each is a process, so a broken CUDA context harms no other. cuDNN also keeps its choices of kernels for a process.
PARTS = {
    "protocol": Part("protocol", 220),
    "domainbed_protocol": Part("protocol", 55),
    "sweep": Part("sweeps", 90),
    "domainbed": Part("sweeps", 55),
    "steps": Part("timings", 60),
    "checks": Part("checks", 115),
    "changes": Part("timings", 180),
    "cudnn_benchmark": Part("timings", 60),
    "kernels": Part("kernels", 90),
}
ONLY_BY_NAME = ("changes", "cudnn_benchmark", "kernels")
"""The others take ten minutes."""
CPU_PATIENCE = 10
"""A rehearsal may run on a small or busy machine, so its budgets are this many times as long."""


def environment_in(scratch: Path) -> dict[str, str]:
    """One in which `shiftsweep` is this working tree, and which leaves the user's cache and servers alone."""
    package = scratch / "site" / "shiftsweep"
    package.mkdir(parents=True)
    for folder in ("analysis", "datasets", "sweeps", "trainables"):
        (package / folder).symlink_to(REPOSITORY / folder)
    if wheels := sorted((REPOSITORY / ".wheels").glob("*.whl")):
        install = ["install", "--quiet", "--no-index", "--no-deps", "--target", package.parent, *wheels]
        subprocess.run([sys.executable, "-m", "pip", *install], check=False)
    path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": path, "SHIFTSWEEP_CACHE": str(scratch / "cache"), "PYTHONUNBUFFERED": "1"}
    own["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "compiled")
    return {
        name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")
    } | own


def run_part(name: str, deadline: float, log: Log, environment: dict[str, str]) -> None:
    log.add(name, "", "started")
    started, command = time.monotonic(), [sys.executable, "-m", f"gpu_parts.{PARTS[name].module}", name]
    process = subprocess.Popen(command, cwd=BENCHMARKS, env=environment, process_group=0, stdin=subprocess.DEVNULL)
    try:
        state = "failed" if process.wait(max(0, deadline - started)) else "passed"
    except subprocess.TimeoutExpired:
        state = "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    log.add(name, "", state, seconds=time.monotonic() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"by default all but the last three: {', '.join(PARTS)}"
    )
    parser.add_argument("--domainbed", type=Path, metavar="CHECKOUT", help="also time DomainBed")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "build" / "gpu", help="default: build/gpu")
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, at sizes whose timings mean nothing")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    if options.domainbed and not (options.domainbed / "domainbed" / "scripts" / "train.py").is_file():
        parser.error(f"{options.domainbed} is not a checkout of DomainBed")
    possible = [name for name in PARTS if options.domainbed or not name.startswith("domainbed")]
    if lacking := set(options.parts) - set(possible):
        parser.error(f"the part {min(lacking)} needs --domainbed")
    names = options.parts or [name for name in possible if name not in ONLY_BY_NAME]

    deadline, log = time.monotonic(), Log(options.out.resolve() / "results.jsonl")
    options.out.mkdir(parents=True, exist_ok=True)
    log.path.write_text("")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = environment_in(Path(scratch)) | {
            "SHIFTSWEEP_TEST_DEVICE": "cpu" if options.cpu else "cuda",
            "GPU_LOG": str(log.path),
            "GPU_SCRATCH": scratch,
            "GPU_DOMAINBED": str(options.domainbed.resolve()) if options.domainbed else "",
        }
        describe = [sys.executable, "-m", "gpu_parts.machine"]
        if subprocess.run(describe, cwd=BENCHMARKS, env=environment).returncode:
            return 2
        for name in names:
            deadline += PARTS[name].seconds * (CPU_PATIENCE if options.cpu else 1)
            run_part(name, deadline, log, environment)
            (options.out / "summary.txt").write_text(summary(log.latest()))
    print(f"\n{summary(log.latest())}\nThe same, and every result, are in {options.out}.")
    return 0 if is_complete(log.latest()) else 1


if __name__ == "__main__":
    sys.exit(main())
