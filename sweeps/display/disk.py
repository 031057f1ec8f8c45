"""The estimate of disk space, as `--dry-run` shows it and as the reason to refuse a launch."""

import logging

from ...analysis.render.formats import aligned
from ...datasets.core.errors import InputError
from ...datasets.storage.folders import in_units
from ..planning.disk_estimate import DiskEstimate

log = logging.getLogger("shiftsweep")
ELSEWHERE = {"downloads": "--data-dir", "cache": "SHIFTSWEEP_CACHE", "results": "--results"}


def show_estimate(estimate: DiskEstimate) -> None:
    log.info("%s", _described(estimate))
    if estimate.too_small:
        log.warning("A launch would be refused. %s", _advice(estimate))


def require_room(estimate: DiskEstimate) -> None:
    if estimate.too_small:
        raise InputError(f"this launch does not fit on the disk.\n{_described(estimate)}\n{_advice(estimate)}")


def _described(estimate: DiskEstimate) -> str:
    rows = []
    for file_system in estimate.file_systems:
        rows += [[need.purpose, in_units(need.size), f"in {need.folder}"] for need in file_system.needs]
        rows.append(["on that disk", in_units(file_system.needed), f"of {in_units(file_system.free)} free"])
    lines = ["Disk space that is still needed:", *(f"  {line}" for line in aligned(rows, left=(0, 2)))]
    if estimate.checkpoint:
        lines.append(f"A run in progress also keeps a checkpoint, of up to about {in_units(estimate.checkpoint)}.")
    if states := estimate.optional_states:
        size, what = in_units(states.size), "States from which later runs could continue"
        lines.append(
            f"{what} take {size} more. `keep_state: false` saves that."
            if states.fits
            else f"{what} would take {size} more, and are kept only with `keep_state: true`."
        )
    if estimate.unknown:
        lines.append(f"This leaves out {', '.join(estimate.unknown)}, whose size is not known beforehand.")
    return "\n".join(lines)


def _advice(estimate: DiskEstimate) -> str:
    options = [ELSEWHERE[need.purpose] for each in estimate.too_small for need in each.needs if need.size]
    return f"Free some space, launch fewer runs, or choose a larger disk with {' or '.join(options)}."
