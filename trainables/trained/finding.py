"""From a key, its start or a column's name to a run that has weights. Each error says what to do."""

from ...datasets.core.errors import listing
from ..store.files import ResultsError
from ..store.launches import Launch, PlannedRun
from ..store.layout import RunFile
from ..store.records import Record, State
from ..store.results import Results

HOW_TO_FIND = (
    "`shiftsweep status` lists each run's key, and `shiftsweep table --format json` those behind each cell. "
    "The first few characters are enough, and SWEEP/LABEL names a column's best run."
)


def find_run(results: Results, typed: str) -> Record:
    if "/" in typed:
        # Only here does a model need the table's rules of selection.
        from ...analysis.summary.best_run import best_run

        key = best_run(results, typed)
    else:
        key = _whole_key(results, typed.strip().lower())
    status = results.status(key)
    if status.state == State.DAMAGED:
        raise ResultsError(status.error)
    if not (record := status.record):
        raise ResultsError(f"run {key} is {status.state}, and only a finished run has weights. Launch its sweep again.")
    if not results.has(key, RunFile.WEIGHTS):
        raise ResultsError(f"run {key} has no weights: {_why_no_weights(results, record)}")
    return record


def planned(results: Results, key: str) -> tuple[Launch, PlannedRun] | None:
    """The latest launch that has this run."""
    return next(((launch, run) for launch in results.launches()[::-1] for run in launch.runs if run.key == key), None)


def other_seeds(results: Results, key: str) -> list[str]:
    """The keys of the same setting's other runs that ended as planned and have weights."""

    def labels(run: PlannedRun) -> object:
        return run.dataset, run.variant, run.held_out, run.left_out, run.algorithm, run.setting

    if not (found := planned(results, key)):
        return []
    launch, own = found
    keys = [run.key for run in launch.runs if labels(run) == labels(own) and run.seed != own.seed]
    records = [results.record(each) for each in keys if results.has(each, RunFile.WEIGHTS)]
    return [each.key for each in records if each and each.outcome != State.DIVERGED and not each.is_short]


def _whole_key(results: Results, start: str) -> str:
    if not (keys := results.started_keys()):
        raise ResultsError(f"{results.root} holds no runs. Name the results folder with --results, or `results=`.")
    found = [key for key in keys if start and key.startswith(start)]
    if len(found) == 1:
        return found[0]
    runs = {run.key: run for launch in results.launches() for run in launch.runs}
    # A run that is planned, but has not started, has no folder.
    found = found or [key for key in runs if start and key.startswith(start)]
    if len(found) == 1:
        return found[0]
    if found:
        raise ResultsError(listing(f"{len(found)} keys start with {start!r}", _lines(found, runs)))
    latest = [run.key for launch in results.launches()[-1:] for run in launch.runs if not run.searching]
    shown = f"\n{listing('The latest launch has', _lines(latest, runs), 10)}" if latest else ""
    raise ResultsError(f"no run in {results.root} has a key that starts with {start!r}. {HOW_TO_FIND}{shown}")


def _lines(keys: list[str], runs: dict[str, PlannedRun]) -> list[str]:
    def described(run: PlannedRun) -> str:
        values = [f"{name}={value}" for name, value in (run.variant | run.setting).items()]
        return ", ".join(filter(None, [run.algorithm, run.dataset, run.held_out, *values, f"seed {run.seed}"]))

    return [f"{key}  {described(runs[key])}" if key in runs else key for key in keys]


def _why_no_weights(results: Results, record: Record) -> str:
    if record.outcome == State.DIVERGED:
        return "it diverged."
    if (found := planned(results, record.key)) and (found[0].is_imported or found[0].imported_from):
        return "it was imported from another program."
    kept = record.provenance.keep_weights
    cause = f"it was trained with `keep_weights: {kept}`"
    if kept == "all":
        cause = "they were deleted, as by `shiftsweep clean --weights`, or the folder was copied without them"
    return (
        f"{cause}. To train it again, move {results.run_folder(record.key)} out of the results, "
        "and launch its sweep with `--set keep_weights=all`."
    )
