"""Scores that were computed from a run's logits, kept beside its record so that they outlast the logits."""

from dataclasses import dataclass

from ..trainables.metrics import Scores
from ..trainables.records import KEPT_SCORES, Json, Results, json_bytes, read_json, write_atomically
from .columns import Run


@dataclass(frozen=True)
class Rescored:
    scores: Scores
    temperature: float | None = None


def find(results: Results, run: Run, method: Json) -> Rescored | None:
    for entry in _entries(results, run):
        if entry["method"] == method:
            return Rescored(entry["scores"], entry["temperature"])
    return None


def keep(results: Results, run: Run, method: Json, rescored: Rescored) -> None:
    others = [entry for entry in _entries(results, run) if entry["method"] != method]
    entry = {"method": method, "temperature": rescored.temperature, "scores": rescored.scores}
    content = {"finished": _finished(run), "entries": [*others, entry]}
    write_atomically(results.run_folder(run.key) / KEPT_SCORES, json_bytes(content))


def _entries(results: Results, run: Run) -> list[Json]:
    kept = read_json(results.run_folder(run.key) / KEPT_SCORES)
    # A key that was trained again, or copied over from another machine, has other logits.
    return kept["entries"] if kept and kept["finished"] == _finished(run) else []


def _finished(run: Run) -> float:
    assert run.record
    return run.record["finished"]
