"""Results as DataFrames."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..trainables.metrics import METRICS
from ..trainables.records import Json, Results
from .columns import choose_launch, read_columns
from .exports import cell_json
from .summary import View, summarize

if TYPE_CHECKING:
    from pandas import DataFrame

LABELS = ["dataset", "held_out", "algorithm", "setting", "seed", "key", "state", "step"]


def load(sweep: str | None = None, results: str | Path = "results", curves: bool = False) -> "DataFrame":
    """A row for each run, split, environment and metric, with `value` as a fraction. Every setting is there.

    A run with no scores keeps one row, whose `state` says why. With `curves`, there are rows for every
    evaluated step, which before a run's last are those of a sample.
    """
    from pandas import DataFrame

    folder = Results(results)
    rows: list[Json] = []
    for column in read_columns(folder, choose_launch(folder, sweep)):
        setting = ", ".join(f"{name}={value}" for name, value in column.setting.items())
        for run in column.runs:
            values = [
                column.data[0],
                column.held_out,
                column.algorithm,
                setting,
                run.seed,
                run.key,
                run.state,
                run.step,
            ]
            labels: Json = dict(zip(LABELS, values, strict=True))
            points: list[Json] = folder.history(run.key) if curves else [{"step": run.step, "scores": run.scores}]
            found = [
                labels
                | {"step": point["step"], "split": split, "environment": name, "n": each["n"]}
                | {"metric": metric, "value": each[metric]}
                for point in points
                for split, environments in point["scores"].items()
                for name, each in environments.items()
                for metric in METRICS
            ]
            rows += found or [labels]
    return DataFrame(rows, columns=[*LABELS, "split", "environment", "n", "metric", "value"])


def table(sweep: str | None = None, results: str | Path = "results", **view: Any) -> "DataFrame":
    """The table's cells, in percent. `view` takes the fields of `View`, such as `temperature=["ERM"]`."""
    from pandas import DataFrame

    folder = Results(results)
    return DataFrame([cell_json(cell) for cell in summarize(folder, choose_launch(folder, sweep), View(**view)).cells])
