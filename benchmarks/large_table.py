"""Reading a CSV file of a million rows, and encoding its batches.

python benchmarks/large_table.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import show

from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.datasets.tables.table import Table

ROWS, BATCHES = 1_000_000, 1000


def write_csv(path: Path) -> None:
    """Five columns each of fractions, whole numbers and categories."""
    random = np.random.default_rng(0)
    columns = {"label": random.integers(2, size=ROWS), "environment": random.choice(list("abcde"), ROWS)}
    for number, size in enumerate([3, 10, 50, 200, 500]):
        columns[f"fraction {number}"] = random.normal(size=ROWS).round(6)
        columns[f"whole {number}"] = random.integers(100, size=ROWS)
        columns[f"category {number}"] = random.choice([f"kind {each}" for each in range(size)], ROWS)
    pyarrow.csv.write_csv(pa.table(columns), path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_csv(path := Path(name) / "table.csv")
        dataset, times = Table(path=path), [time.process_time()]
        dataset.environments()
        times.append(time.process_time())
        entry = dataset.prepare(Folders(Path(name), Path(name)), [], [])
        times.append(time.process_time())
        inputs = dataset.fit_preprocessing(entry, list(dataset.load(entry, 0).environments.values())).inputs
        times.append(time.process_time())
        for rows in np.random.default_rng(0).integers(ROWS, size=(BATCHES, 64)):
            inputs[rows]
        read, decode, fit, encode = np.diff([*times, time.process_time()]).tolist()
        show("table", inputs=inputs.shape[1], read_s=read, decode_s=decode, fit_s=fit, batch_ms=1000 * encode / BATCHES)
