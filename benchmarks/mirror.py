"""The CPU time that the MLflow mirror takes for each run of a finished sweep: the quickstart, with more seeds.

python benchmarks/mirror.py [RUNS]
"""

import os
import sys
import tempfile
import time

from harness import show

from shiftsweep import sweeps
from shiftsweep.sweeps.process.collector import collecting_rarely
from shiftsweep.sweeps.tracking.addresses import MLFLOW_SETTINGS, tracking_uri
from shiftsweep.trainables.store.results import Results


def measure(count: int, results: Results) -> None:
    os.environ.update(MLFLOW_SETTINGS)
    from shiftsweep.sweeps.tracking.mirror import Mirror

    for name, more in {"into an empty store": 0, "when all is there": 0, "with one more seed": 1}.items():
        seeds = list(range(count // 2 + more))
        sweeps.run("quickstart", results=results.root, set={"seeds": seeds}, debug=True, mlflow=False)
        mirror = Mirror(results, tracking_uri(results), "quickstart", lambda: None)
        started = time.process_time()
        with collecting_rarely():
            mirror.sync()
        show(f"{2 * len(seeds)} runs, {name}", milliseconds_each=1000 * (time.process_time() - started) / count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(int(sys.argv[1]) if sys.argv[1:] else 100, Results(scratch))
