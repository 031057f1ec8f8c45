"""`shiftsweep status` and `--dry-run`: each run's state, step and error."""

import json
import logging
from collections import Counter

from ...analysis.render.formats import aligned
from ...analysis.render.wording import worded
from ...analysis.summary.columns import titled
from ...analysis.summary.launches import choose_launch
from ...analysis.summary.training import changed_file_notes
from ...trainables.store.launches import PlannedRun
from ...trainables.store.own_files import changed_files
from ...trainables.store.records import RunStatus, State
from ...trainables.store.results import Results

log = logging.getLogger("shiftsweep")


def run_name(run: PlannedRun) -> str:
    """The algorithm goes first, because MLflow's legends cut names short."""
    dataset = titled(run.dataset, run.variant) + (f" → {run.held_out}" if run.held_out else "")
    seed = "search" if run.searching else f"seed {run.seed}"
    return f"{titled(run.algorithm, run.setting)} / {dataset} / {seed}"


def state_name(status: RunStatus) -> str:
    if status.record and status.record.is_short:
        return "done (short of threshold)"
    return {State.THRESHOLD: "done (threshold)", State.STEP_LIMIT: "done (step limit)"}.get(
        status.state, status.state.value
    )


def _step(results: Results, key: str, status: RunStatus) -> int:
    """A run that was killed had got further than the checkpoint from which it will continue."""
    return results.checkpoint_step(key) if status.state == State.INTERRUPTED else status.step


def print_runs(results: Results, runs: list[PlannedRun]) -> list[RunStatus]:
    statuses = [results.status(run.key) for run in runs]
    rows = [["Key", "Run", "State", "Step", "Error"]]
    for run, status in zip(runs, statuses, strict=True):
        last_line = (status.error or "").strip().splitlines()[-1:]
        state, step = state_name(status), str(_step(results, run.key, status))
        if run.imported and status.finished:
            state, step = "imported", ""
        rows.append([run.key, run_name(run), state, step, "".join(last_line)])
    print("\n".join(aligned(rows, left=(0, 1, 2, 4))), flush=True)
    counts = ", ".join(f"{count} {name}" for name, count in Counter(row[2] for row in rows[1:]).items())
    log.info("%d runs: %s", len(runs), counts or "none yet")
    return statuses


def show_status(results: Results, sweep_name: str | None, launch_id: str | None, as_json: bool) -> None:
    launch = choose_launch(results, sweep_name, launch_id)
    runs = launch.parents + launch.runs
    if as_json:
        statuses = [results.status(run.key) for run in runs]
        listed = [
            run.to_json() | {"state": status.state, "step": _step(results, run.key, status), "error": status.error}
            for run, status in zip(runs, statuses, strict=True)
        ]
        print(json.dumps({"runs": listed, "changed_files": changed_files(results.root, launch.files)}, indent=1))
        return
    errors: dict[str, PlannedRun] = {}
    for run, status in zip(runs, print_runs(results, runs), strict=True):
        if status.error:
            errors.setdefault(status.error, run)
    for error, run in errors.items():
        print(f"\n{run_name(run)}:\n{error.rstrip()}")
    for note in changed_file_notes(results, launch):
        print(f"\n{worded(note)}")
