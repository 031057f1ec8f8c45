"""The CPU time and memory of `shiftsweep import predictions` on large files.

python benchmarks/large_import.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

FILES = [("csv", 1_000_000, 10), ("parquet", 50_000, 1000)]


def write(path: Path, rows: int, classes: int) -> None:
    random = np.random.default_rng(0)
    names = {"dataset": "Large", "algorithm": "Net", "seed": 0, "split": "ood_test", "environment": "all"}
    columns = {name: pa.repeat(value, rows) for name, value in names.items()}
    columns |= {"id": np.arange(rows), "label": random.integers(classes, size=rows)}
    columns |= {f"logit:{label}": random.standard_normal(rows, np.float32) for label in range(classes)}
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(pa.table(columns), path)


if __name__ == "__main__":
    for suffix, rows, classes in FILES:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / f"large.{suffix}", rows, classes)
            command = [
                sys.executable,
                "-P",
                "-m",
                "shiftsweep.sweeps",
                "import",
                "predictions",
                path,
                "--name",
                "large",
            ]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            print(
                f"{suffix}, {rows:,} rows of {classes:,} classes, {path.stat().st_size / 1e6:.0f} MB: "
                f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB"
            )
