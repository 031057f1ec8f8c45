"""Saying which edit makes a launch train again what the sweep's last launch had."""

import logging
from collections.abc import Iterator

from ...analysis.render.phrases import counted, listed
from ...trainables.code_tracking.stored_code import find_copy
from ...trainables.code_tracking.user_code import Source, sources_of
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from ..planning.runs import Run
from ..planning.sweep_plan import SweepPlan

log = logging.getLogger("shiftsweep")


def explain_retraining(plan: SweepPlan) -> None:
    sources = plan.file.paths.sources.values()
    if not (sources and (work := plan.work()) and (launches := plan.results.launches(plan.file.header.name))):
        return
    in_use = {source.digest for source in sources}
    replaced = {
        part.class_name: digest
        for spec in plan.results.specs(launches[-1])
        for part in spec.components
        for digest in set(part.sources) - in_use
    }
    pairs = {pair for run in work for pair in _replacing(run, replaced)}
    edits = {pair: _edited_files(plan.results, *pair) for pair in pairs}
    causes = [
        [*(name for pair in _replacing(run, replaced) for name in edits[pair]), *_edited_metrics(run, launches[-1])]
        for run in work
    ]
    if names := sorted({name for cause in causes for name in cause}):
        log.info(
            "The code in %s has changed since the last launch, so it trains %s again. The earlier runs stay.",
            listed(names),
            counted(sum(map(bool, causes)), "run"),
        )


def _replacing(run: Run, replaced: dict[str, str]) -> Iterator[tuple[Source, str]]:
    """Each source of the run whose class had another digest, with that digest."""
    for component in run.spec.components:
        if digest := replaced.get(type(component).__name__):
            yield from ((source, digest) for source in sources_of(component))


def _edited_files(results: Results, source: Source, earlier_digest: str) -> list[str]:
    earlier = copy.file_hashes if (copy := find_copy(results, earlier_digest)) and copy.helpers else {}
    names = [name for name, now in source.file_hashes.items() if earlier and earlier.get(name) != now]
    return list(map(source.shown_name, names or [source.name]))


def _edited_metrics(run: Run, earlier: Launch) -> Iterator[str]:
    """Those in the run's key."""
    for metric in run.spec.settings.own_metrics:
        key, before = metric.definition.key, earlier.own_metrics.get(metric.name)
        if before and before.key != key and key in str(run.spec.described["settings"]):
            yield metric.source.shown_name(metric.source.name)
