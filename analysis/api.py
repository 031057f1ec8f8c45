"""Results as DataFrames."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..trainables.metrics import ORACLE_SPLIT, SPLITS, Metrics, Scores
from ..trainables.metrics.definitions import Parts
from ..trainables.metrics.scores import log_softmax, outcomes_of
from ..trainables.store.files import Json, ResultsError
from ..trainables.store.results import Results
from .render.estimates import estimates_json
from .render.rule_choices import rules_json
from .render.table import cells_json, prose_json
from .summary.columns import Column, assignments, read_columns
from .summary.ids import NoIds, read_ids
from .summary.launches import choose_launch, choose_launches, not_found
from .summary.rows import true_value
from .summary.run_data import DataAtHand
from .summary.runs import Ids, ScoredRun, has_logits, read_logits
from .summary.scoring import Scorer
from .summary.summarize import View, summarize

if TYPE_CHECKING:
    from pandas import DataFrame

RUN_COLUMNS = ["dataset", "held_out", "algorithm", "setting", "seed", "key", "state", "step", "changed_code"]
SCORE_COLUMNS = ["split", "environment", "n", "metric", "value"]
log = logging.getLogger("shiftsweep")


def table(
    sweep: str | Sequence[str] | None = None, results: str | Path = "results", launch: str | None = None, **view: Any
) -> "DataFrame":
    """The cells that `shiftsweep table` prints, one to a row.

    Args:
        sweep: The sweep's name, or a list of names to join. Default: the sweep launched last.
        results: The results folder.
        launch: The start of an earlier launch's id. Default: the latest launch.
        **view: Any of these.
            rows: Such as `["nll", "ood_test/ece"]`. Default: those of `shiftsweep table`.
            only: The labels of the methods to show and to test. Default: all.
            environments: True adds each environment, the worst and the spread, and each group.
            select: The metric that chooses among settings, or None to show them all. Default: the sweep file's.
                It may be `"importance-weighted"`.
                Under a protocol, `"training-domain"`, `"leave-one-out"` or `"oracle"`.
            spread: `"domainbed"` adds the column `domainbed_spread`, the population SD over √n.
            at: A threshold of `record_at` as text, such as `"0.9"`, or `"last"`.
            temperature: The algorithms that also get a column with a temperature. `[]` means all of them.
            calibrate: One or several of `"temperature"`, `"vector"`, `"isotonic"` and `"robust-isotonic"`.
            intervals: True adds the column `example_interval`, the 95% interval of `mean` over test examples.
            ensemble: True adds each algorithm's ensemble. Its `n` is 1, its `std` is the jackknife's standard error,
                and the column `members` names its runs.
            estimates: True adds `attrs["estimates"]`: each run's true and estimated accuracy on each test environment.
            rules: True adds `attrs["rules"]`: what each selection rule chooses, and its loss against the oracle.
            conformal: A promised coverage, such as 0.9. It adds the metrics `coverage` and `set_size`, and the column
                `promised`. The rows `"aurc"` and `"risk@80"` need no option.
            weighted: True weights those sets by importance, and adds the metric `effective_size`.
            data_dir: Raw data, in which to find the ids of runs from before ids were saved.
            baseline: The column that the others are compared with.
            estimator: An `Estimator` from `shiftsweep.analysis.stats.calibration`, such as `Estimator(bins=15)`.
            floors: True fills the column `floor`.
            average: True adds each method's average over N datasets, as the dataset `Average of N`.
            published: False leaves out the published values.

    Returns:
        A DataFrame in percent, except for NLL and the Brier score. Its `attrs` are the `verdicts`, the `caption`,
        the `notes`, and the `warnings`, which are the notes that give a reason to doubt a cell.
            dataset, held_out, algorithm, setting: The table's column. `setting` is a dict of the swept values.
            split, scope, metric: The table's row. `scope` is empty for a whole split.
            mean, std: The mean and the sample SD over the seeds that ended as planned.
            n, planned: How many seeds those are, and how many were planned.
            runs: `{key, seed, step, value}` for each of those seeds.
            excluded: `{key, seed, state}` for each of the others.
            short: `{mean, std, runs}` for the runs that never passed their threshold, if there are any.
            floor: The ECE that a perfectly calibrated model would score on this many examples.
            verdict: `better` or `worse` than the baseline, where the difference is significant.
            published, difference: A paper's value, and ours minus it.
            changed_code: The modules that differed between the runs' training and the launch.
            saw_test_inputs: Whether it used unlabelled inputs of the test environment, as Tent and MTL do.

    Example:
        cells = analysis.table("quickstart", temperature=["ERM"])
        cells.query("split == 'ood_test'").pivot(index="metric", columns="algorithm", values="mean")
    """
    from pandas import DataFrame

    folder = Results(results)
    view.setdefault("average", False)
    summary = summarize(folder, choose_launches(folder, sweep, launch), View(**view))
    frame = DataFrame(cells_json(summary))
    frame.attrs = prose_json(summary)
    if summary.estimates:
        frame.attrs["estimates"] = estimates_json(summary.estimates)
    if summary.rules:
        frame.attrs["rules"] = rules_json(summary.rules)
    for note in frame.attrs["warnings"]:
        logging.getLogger("shiftsweep").warning("%s", note)
    return frame


def load(
    sweep: str | None = None,
    results: str | Path = "results",
    curves: bool = False,
    launch: str | None = None,
    groups: bool = False,
) -> "DataFrame":
    """Every score of every run, before any selection or averaging.

    Args:
        sweep: The sweep's name. Default: the sweep launched last.
        results: The results folder.
        curves: True gives every evaluated step. Before a run's last step, a sample of each split was scored.
        launch: The start of an earlier launch's id. Default: the latest launch.
        groups: True adds rows for each group and each attribute, named in the columns `group` and `attribute`.

    Returns:
        A DataFrame with a row for each run, split, environment and metric. A run with no scores keeps one row.
            dataset, held_out, algorithm, setting, seed, key: The run. `setting` is text, such as `lr=0.1`.
            state: `ok`, or why a table leaves the run out, such as `diverged` or `short of the threshold`.
            step: The step that was scored.
            changed_code: Whether it was trained with other code than the launch's.
            split, environment, n: What was scored, and its number of examples.
            metric, value: A fraction, not percent. A metric that is newer than the record is computed from the
                logits. It is NaN without them, in curves, and where the metric is undefined.

    Example:
        scores = analysis.load("quickstart").query("state == 'ok' and split == 'ood_test' and metric == 'ece'")
        scores.groupby(["algorithm", "setting", "environment"]).value.mean()
    """
    from pandas import DataFrame

    folder = Results(results)
    scorer = Scorer(folder)
    rows: list[Json] = []
    chosen = choose_launch(folder, sweep, launch)
    metrics = chosen.metrics
    for column in read_columns(folder, chosen):
        for run in column.runs:
            if curves:
                points = folder.history(run.key)
                found = [
                    row | {"step": point.step} for point in points for row in _score_rows(point.scores, metrics, groups)
                ]
            else:
                found = _score_rows(scorer.scores(run, metrics).scores, metrics, groups)
            labels = _run_labels(column, run)
            rows += [labels | row for row in found] or [labels]
    return DataFrame(rows, columns=[*RUN_COLUMNS, *SCORE_COLUMNS, *(["group", "attribute"] if groups else [])])


def predictions(
    sweep: str | None = None,
    results: str | Path = "results",
    launch: str | None = None,
    splits: str | Sequence[str] | None = None,
    probabilities: bool = False,
    data_dir: str | Path | None = None,
) -> "DataFrame":
    """What every run predicted for every example, before any selection or calibration.

    Args:
        sweep: The sweep's name. Default: the sweep launched last.
        results: The results folder.
        launch: The start of an earlier launch's id. Default: the latest launch.
        splits: Such as `"ood_test"`, or a list. Default: all of them.
        probabilities: True adds a column `p:CLASS` for each class.
        data_dir: As for `shiftsweep run`. Only a run from before ids were saved needs its data.

    Returns:
        A DataFrame with a row for each run and example. A warning counts the runs that lack logits or ids.
            key, algorithm, seed: The run.
            split, environment, id: The example. Its id is its path under the dataset's root, or its row number.
            label, prediction: The names of its class and of the predicted one, as text.
            confidence: The probability of the prediction, as a fraction.
            dataset, held_out, setting, state, step: As in `load`.

    Example:
        tested = analysis.predictions("quickstart", splits="ood_test")
        tested.query("label != prediction").nlargest(10, "confidence")
    """
    from pandas import DataFrame, concat, option_context

    folder, wanted = Results(results), [splits] if isinstance(splits, str) else splits
    columns = read_columns(folder, choose_launch(folder, sweep, launch))
    blocks = prediction_blocks(folder, columns, wanted, probabilities, DataAtHand(data_dir))
    # Arrow, in which pandas may keep text, refuses a file name that is not valid Unicode.
    with option_context("mode.string_storage", "python"):
        return concat(map(DataFrame, blocks), ignore_index=True)


def _run_labels(column: Column, run: ScoredRun) -> Json:
    return {
        "dataset": column.data.dataset,
        "held_out": column.held_out,
        "algorithm": column.algorithm,
        "setting": assignments(column.setting),
        "seed": run.seed,
        "key": run.key,
        "state": run.state.value,
        "step": run.step,
        "changed_code": bool(run.changed_code),
    }


def _score_rows(scores: Scores, metrics: Metrics, groups: bool) -> list[Json]:
    return [
        {
            "split": split,
            parts.singular: name,
            "n": values.get("n"),
            "metric": metric,
            "value": true_value(metric, values.get(key, math.nan)),
        }
        for split in (*SPLITS, ORACLE_SPLIT)
        for parts in (Parts if groups else [Parts.ENVIRONMENTS])
        for name, values in scores.get(parts.entry(split), {}).items()
        for metric, key in _keys(metrics, parts).items()
    ]


def _keys(metrics: Metrics, parts: Parts) -> dict[str, str]:
    return {name: metric.key for name, metric in metrics.items() if metric.within_class or parts != Parts.GROUPS}


def prediction_blocks(
    results: Results, columns: Sequence[Column], splits: Collection[str] | None, probabilities: bool, data: DataAtHand
) -> Iterator[dict[str, Any]]:
    """For each run and environment: arrays of shape (n,), and values that all its rows share."""
    runs = [(column, run) for column in columns for run in column.scored]
    kept = [(column, run) for column, run in runs if has_logits(results, run)]
    if not kept:
        raise ResultsError(f"this needs the runs' logits, but {results.root} keeps none for this sweep")
    known = list(dict.fromkeys(split for _, run in kept for split in run.scores if "/" not in split))
    for split in splits or ():
        if split not in known:
            raise not_found("split", split, known)
    if len(kept) < len(runs):
        log.warning("%d of %d runs are left out, because their logits were not kept.", len(runs) - len(kept), len(runs))
    causes: Counter[str] = Counter()
    for column, run in kept:
        ids: Ids = {}
        try:
            ids = read_ids(results, run, data)
        except NoIds as error:
            causes[error.cause] += 1
        for split, envs in read_logits(results, run).items():
            for env, (logits, labels) in envs.items() if split in (splits or known) else ():
                place = {"split": split, "environment": env, "id": ids[split][env] if ids else None}
                yield _block(column, run, place, logits, labels, probabilities)
    for cause, count in causes.items():
        log.warning("%d of %d runs have no ids. For each, %s.", count, len(kept), cause)


def _block(
    column: Column, run: ScoredRun, place: dict[str, Any], logits: np.ndarray, labels: np.ndarray, probabilities: bool
) -> dict[str, Any]:
    outcomes, names = outcomes_of(logits, labels), np.array(run.classes, object)
    block = {
        "key": run.key,
        "algorithm": column.algorithm,
        "seed": run.seed,
        **place,
        "label": names[labels],
        "prediction": names[outcomes.predicted],
        "confidence": outcomes.confidence,
        "dataset": column.data.dataset,
        "held_out": column.held_out,
        "setting": assignments(column.setting),
        "state": run.state.value,
        "step": run.step,
    }
    if probabilities:
        block |= {f"p:{name}": each for name, each in zip(run.classes, np.exp(log_softmax(logits)).T, strict=True)}
    return block
