"""What an MLflow run should hold, and that content for a training run."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

from ...analysis.report.reliability_svg import reliability_svg
from ...analysis.summary.columns import titled
from ...datasets.core.options import digest
from ...trainables.metrics import (
    METRICS,
    ORACLE_SPLIT,
    SPLITS,
    WEIGHTED,
    WORST,
    Metrics,
    Scores,
    by_environment,
    find,
)
from ...trainables.metrics.definitions import Parts, has_groups
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import PlannedRun
from ...trainables.store.layout import RunFile
from ...trainables.store.own_scores import own_entries, with_own
from ...trainables.store.records import HistoryPoint, Provenance, Record, RunStatus, State, StoredSpec
from ...trainables.store.results import Results

STATUS = {
    State.PENDING: "SCHEDULED",
    State.RUNNING: "RUNNING",
    State.THRESHOLD: "FINISHED",
    State.STEP_LIMIT: "FINISHED",
    State.DIVERGED: "FAILED",
    State.FAILED: "FAILED",
    State.DAMAGED: "FAILED",
    State.INTERRUPTED: "KILLED",
    State.PRUNED: "KILLED",
}
NAME, COLOR, SOURCE_TAG = "mlflow.runName", "mlflow.runColor", "mlflow.source.name"
SOURCE, SUMMARY_SOURCE = "shiftsweep", "shiftsweep table"
PRIVATE = "mlflow.shiftsweep."
"""MLflow's pages hide the tags that start with `mlflow.`."""
SUMMARY_KEY = f"{PRIVATE}summary"
"""In place of `key`, on the runs that stand for a table or one of its columns."""
DIAGRAMS = "reliability.svg"
EARLIEST = 200_000
"""An unknown start time, in milliseconds. MLflow takes 0 for the present, and columns are dated earlier still."""
CURVE, MEAN, SD = "curve", "mean", "sd"
FIRST_MEAN, FIRST_CURVE = "OOD-Test", "Test curve"
"""Copies of the test scores, in the table's units. After a reload, MLflow sorts its charts by name, with capitals
first, and shows about 16 letters of each."""
CURVE_PREFIXES = {CURVE, FIRST_CURVE, "loss", "risk", "penalty", "penalty_weight", "algorithm"}
OWN_PREFIXES = {*CURVE_PREFIXES, *SPLITS, ORACLE_SPLIT, "best", MEAN, SD, FIRST_MEAN}
FINAL_STEP = 0
"""MLflow draws a metric as bars only at this step, and averages a group's runs only where their steps agree."""
MAX_PARTS = 128
"""MLflow draws a chart for each metric, and is of no use with thousands."""
SPELLED = {"+": "plus ", "%": " pct", "°": " deg", "@": " at "}


class LoggedValue(NamedTuple):
    value: float
    milliseconds: int


Values = dict[tuple[str, int], LoggedValue]
"""By MLflow's key and step."""


class Role(StrEnum):
    REPORTED = "reported"
    SHORT = "short"
    NOT_SELECTED = "not selected"
    PLANNED = "planned"
    """Its sweep has no table at present."""
    SEARCH = "search"
    SUPERSEDED = "superseded"
    COLUMN = "column"
    TABLE = "table"


@dataclass(frozen=True)
class RunContent:
    tags: dict[str, str]
    fingerprint: object
    """It changes whenever the values or the files do, so that those are made only then."""
    values: Callable[[], Values]
    status: str
    start_time: int
    end_time: int | None
    parent: str | None = None
    """The key of the run under which MLflow lists it."""
    params: dict[str, str] = field(default_factory=dict)
    files: dict[str, Callable[[], str]] = field(default_factory=dict)
    dataset: tuple[str, str] | None = None
    """A name and a digest, which never change. MLflow's own view shows them in its widest column."""
    growing: bool = False
    """It may be repeating steps that it lost, so the store can be ahead of it."""
    revised: bool = False
    """Its values, all at FINAL_STEP, often change. A later one then overrides the earlier, and the run stays."""

    @cached_property
    def values_hash(self) -> str:
        return digest([self.fingerprint, self.start_time])

    @cached_property
    def tags_hash(self) -> str:
        return digest([self.tags, self.status, self.end_time, self.parent])


@dataclass(frozen=True)
class Placement:
    """Where a run stands in its sweep's table."""

    role: Role
    parent: str
    score: str = ""
    """Its value in the table's first test row."""
    tags: Mapping[str, str] = field(default_factory=dict)
    earlier: HistoryPoint | None = None
    """The step that the table shows, where a protocol chose another than the record's."""


@cache
def key_part(name: str) -> str:
    """A name as MLflow allows it in a key. One that had to change gets a hash, so that none collide."""
    allowed = re.sub(r"[^\w\- ]", lambda match: SPELLED.get(match[0], "_"), name, flags=re.ASCII).strip()
    if allowed == name and len(name) <= 100:
        return name
    return f"{allowed[:100]}.{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def split_rank(split: str) -> int:
    return ["ood_test", "ood_valid", "id_valid", split].index(split)


def run_name(score: str, method: str, held_out: str | None, dataset: str | None, seed: str = "") -> str:
    """Such as `66.4 · IRMv1 (0.1) → sketch / PACS · seed 2 · penalty_weight`.

    Every view of MLflow shows the names, and cuts them short. So the score is first, and the settings' names are last.
    """
    label = method + (f" → {held_out}" if held_out else "") + (f" / {dataset}" if dataset else "")
    assignment = r"(?:(?<=\()|(?<=, ))([\w.]+)="
    parts = score, re.sub(assignment, "", label), seed, ", ".join(re.findall(assignment, label))
    return " · ".join(filter(None, parts))[:250]


def short_label(method: str, held_out: str | None = None, dataset: str | None = None) -> str:
    """The part of a run's name that tells its column from the others."""
    return run_name("", method, held_out, dataset).partition(" · ")[0]


def start_time(status: RunStatus) -> int:
    return max(int(status.latest.started * 1000) if status.latest else 0, EARLIEST)


def training_run(
    results: Results, run: PlannedRun, metrics: Metrics, placement: Placement, only_dataset: str | None
) -> RunContent:
    """`only_dataset` is the sweep's, if it has only one, which names then leave out."""
    # Before the files are read, so that a change in between is found next time.
    files = _fingerprint(results, run.key)
    status, earlier = results.status(run.key), placement.earlier
    record, spec, start = status.record, status.latest.spec if status.latest else None, start_time(status)

    def values() -> Values:
        final = final_values(results, record, earlier, metrics) if record else {}
        return final | curves_of(results.history(run.key), metrics)

    def diagrams() -> str:
        assert predictions is not None
        with results.open_predictions(run.key, predictions) as arrays:
            return reliability_svg(arrays)

    predictions = _predictions_file(results, record) if record else None
    own = [[name, metric.key, metric.better] for name, metric in metrics.items() if name not in METRICS]
    kept = [str(predictions)] * (predictions == RunFile.CONFIDENCES)
    # A run that was killed could not say when, so it lasts as long as it trained.
    end = max(start, int(record.finished * 1000)) if record else start + int(status.seconds * 1000)
    dataset = titled(run.dataset, run.variant)
    method, seed = titled(run.algorithm, run.setting), "search" if run.searching else f"seed {run.seed}"
    name = run_name(placement.score, method, run.held_out, None if dataset == only_dataset else dataset, seed)
    return RunContent(
        tags={NAME: name} | _tags_of(run, status, placement),
        fingerprint=[files, status.finished, own, earlier and earlier.step, *kept],
        values=values,
        status=STATUS[status.state],
        start_time=start,
        end_time=None if status.state == State.RUNNING else end,
        parent=placement.parent,
        params=params_of(spec) if spec else {},
        files={DIAGRAMS: diagrams} if predictions else {},
        growing=not status.finished,
    )


def _predictions_file(results: Results, record: Record) -> RunFile | None:
    """The logits, or else the confidences that `--keep-scores` stored for this training of the key."""
    if results.has(record.key, RunFile.PREDICTIONS):
        return RunFile.PREDICTIONS
    with suppress(ResultsError), results.open_predictions(record.key, RunFile.CONFIDENCES) as kept:
        return RunFile.CONFIDENCES if kept["finished"] == record.finished else None
    return None


def _fingerprint(results: Results, key: str) -> list[object]:
    """It changes whenever a run's values may, and takes no parsing."""
    parts: list[object] = [results.has(key, RunFile.PREDICTIONS)]
    for name in (RunFile.RECORD, RunFile.HISTORY, RunFile.HISTORY_SO_FAR, RunFile.OWN_SCORES):
        with suppress(FileNotFoundError):
            parts.append(hashlib.sha256(results.run_file(key, name).read_bytes()).hexdigest())
    return parts


def curves_of(history: list[HistoryPoint], metrics: Metrics = METRICS) -> Values:
    """Only the points that scored the same examples as the first. On a whole split the ECE would seem to drop."""
    values: Values = {}
    for point in history:
        flat = dict(point.training)
        for split in by_environment(point.scores):
            if _sizes(point.scores, split) == _sizes(history[0].scores, split):
                scores = _split_metrics(point.scores, split, metrics)
                flat |= {f"{CURVE}/{key}": value for key, value in scores.items()}
        for name in ("acc", "ece"):
            if (value := flat.get(f"{CURVE}/ood_test/{name}")) is not None:
                flat[f"{FIRST_CURVE}/{METRICS[name].title}"] = 100 * value
        milliseconds = int(point.time * 1000)
        values |= {(key, point.step): LoggedValue(value, milliseconds) for key, value in flat.items()}
    return values


def _sizes(scores: Scores, split: str) -> dict[str, float | None]:
    return {name: values.get("n") for name, values in scores.get(split, {}).items()}


def final_values(results: Results, record: Record, earlier: HistoryPoint | None, metrics: Metrics = METRICS) -> Values:
    """The scores on whole splits at the step that the table shows, with the user's metrics as a launch stored them."""
    entries, milliseconds = own_entries(results, record.key, record.finished), int(record.finished * 1000)

    def flat(at: Record | HistoryPoint) -> dict[str, LoggedValue]:
        scores = with_own(at.scores, entries, at.step)
        found = (
            item
            for split in sorted(by_environment(scores), key=split_rank)
            for item in _split_metrics(scores, split, metrics).items()
        )
        return {key: LoggedValue(value, milliseconds) for key, value in found}

    values = {(key, FINAL_STEP): value for key, value in flat(earlier or record).items()}
    if record.spec.best:
        values |= {(f"best/{key}", record.step): value for key, value in flat(record).items()}
    return values


def _split_metrics(scores: Scores, split: str, metrics: Metrics) -> dict[str, float]:
    names = [f"{split}/{metric}" for metric in metrics]
    if has_groups(scores) or len(scores[split]) > 1:
        names += [f"{split}/{WORST}/{metric}" for metric in metrics]
    if has_groups(scores):
        names.append(f"{split}/{WEIGHTED}/acc")
    whole = {name: value for name in names if (value := find(scores, name, metrics)) is not None}
    return whole | _part_metrics(scores, split)


def _part_metrics(scores: Scores, split: str) -> dict[str, float]:
    """Those of each environment and group, unless there are very many."""
    environments, groups = scores[split], scores.get(entry := Parts.GROUPS.entry(split), {})
    flat: dict[str, float] = {}
    for name, values in environments.items() if len(environments) <= MAX_PARTS else ():
        flat |= {f"{split}/{key_part(name)}/{metric}": values[metric] for metric in ("acc", "ece") if metric in values}
    for name, values in groups.items() if len(groups) <= MAX_PARTS else ():
        flat[f"{entry}/{key_part(name.replace('×', 'x'))}/acc"] = values["acc"]
    return flat


def params_of(spec: StoredSpec) -> dict[str, str]:
    """Only the spec: a param can never change, and neither can the spec of a key."""
    flat: dict[str, Any] = {"seed": spec.seed, "data_identity": spec.data_identity}
    flat |= {"train_envs": ", ".join(spec.train_envs), "test_envs": ", ".join(spec.test_envs) or "none"}
    if spec.valid_envs:
        flat["valid_envs"] = ", ".join(spec.valid_envs)
    for part, component in {"dataset": spec.dataset, "model": spec.model, "algorithm": spec.algorithm}.items():
        flat[part] = component.class_name
        flat |= {f"{part}.{key_part(name)}": value for name, value in component.options.items()}
    for name, value in spec.settings.items():
        flat |= {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
    return {name: (value if isinstance(value, str) else json.dumps(value))[:6000] for name, value in flat.items()}


def _tags_of(run: PlannedRun, status: RunStatus, placement: Placement) -> dict[str, str]:
    provenance = status.latest.provenance if status.latest else Provenance()
    tags = {
        "key": run.key,
        SOURCE_TAG: SOURCE,
        "mlflow.source.git.commit": provenance.commit,
        "state": status.state,
        "dataset_label": run.dataset,
        "algorithm_label": run.algorithm,
        "role": placement.role,
        "device": provenance.device,
        "step": (placement.earlier or status).step if status.finished else None,
        "error": (status.error or "")[-4000:] or None,
    }
    if (record := status.record) and record.spec.average:
        tags["averaged_steps"] = " to ".join(map(str, record.averaged_steps or ())) or "none"
    tags |= {f"version.{name}": version for name, version in provenance.versions.items()}
    return {name: str(value) for name, value in tags.items() if value is not None} | dict(placement.tags)
