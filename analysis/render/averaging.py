"""What a table says about columns whose weights are a mean over training steps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...trainables.store.records import StoredAverage
from ..summary.columns import Column, without_added, without_soups
from ..summary.runs import ScoredRun
from ..summary.summarize import Summary
from .phrases import for_each_column, listed, value_range

NOTABLE_SHARE = 0.05
"""A moving average gets a note if more than this share of it is still its first step."""


def averaging_sentences(summary: Summary) -> list[str]:
    by_method: dict[str, list[str]] = defaultdict(list)
    windows = []
    for column, average in _averaged(summary):
        if any(_averaged_steps(summary, run) for run in column.scored):
            by_method[_method(average)].append(column.name)
        if average.use == "swad" and (window := _window(summary, column)):
            windows.append((column, window))
    sentences = [f"Weights are averaged for {listed(names)}: {method}." for method, names in by_method.items()]
    return sentences + for_each_column("SWAD's windows", windows)


def averaging_notes(summary: Summary) -> list[str]:
    found = []
    unopened = [
        f"{column.name}, {len(runs)} of {len(column.usable)}"
        for column, average in _averaged(summary)
        if average.use == "swad"
        if (runs := [run for run in column.usable if not _averaged_steps(summary, run)])
    ]
    if unopened:
        found.append(
            "SWAD's window never opened in some runs, whose validation loss was still falling, so they count with "
            f"their last weights: {listed(unopened, '; ')}."
        )
    for column, average in _averaged(summary):
        if not (average.decay and (spans := _averaged_spans(summary, column, average))):
            continue
        start, step = min(spans, key=lambda span: span[1] - span[0])
        if (share := average.decay ** (step - start)) > NOTABLE_SHARE:
            found.append(
                f"{column.name}: the weights of step {start} still make up {share:.0%} of the moving "
                f"average at step {step}. Lower its decay, or train for longer."
            )
    return found


def _averaged_spans(summary: Summary, column: Column, average: StoredAverage) -> list[tuple[int, int]]:
    """For each run, the step at which averaging began, and the step that is shown."""
    return [
        (average.start_step + record.first_stage_steps, run.step)
        for run in column.scored
        if run.step is not None and (record := summary.results.record(run.key))
    ]


def _averaged(summary: Summary) -> Iterator[tuple[Column, StoredAverage]]:
    """Under a protocol, each trial may have chosen another average. A column is then divided, and its seeds named."""
    for column in without_soups(without_added(summary.columns)):
        by_average: dict[StoredAverage | None, list[ScoredRun]] = defaultdict(list)
        for run in column.runs:
            if run.spec:
                by_average[run.spec.average].append(run)
        for average, runs in by_average.items():
            if average:
                seeds = {"seed": " and ".join(str(run.seed) for run in runs)}
                part = replace(column, runs=tuple(runs), setting={**column.setting, **seeds})
                yield part if len(by_average) > 1 else column, average


def _method(average: StoredAverage) -> str:
    if average.use == "swad":
        return (
            f"SWAD, over a window chosen by id_valid/nll (every {average.every} steps), "
            "which reads only validation data of the training environments"
        )
    kind = f"an exponential moving average (decay {average.decay})" if average.decay else "the plain mean (SMA)"
    return f"{kind} from step {average.start_step} to the scored step"


def _averaged_steps(summary: Summary, run: ScoredRun) -> tuple[int, int] | None:
    return record.averaged_steps if (record := summary.results.record(run.key)) else None


def _window(summary: Summary, column: Column) -> str | None:
    if not (windows := [steps for run in column.usable if (steps := _averaged_steps(summary, run))]):
        return None
    first, last = map(value_range, zip(*windows, strict=True))
    return f"first step {first}, last step {last}"
