"""How much disk a launch has still to write, and where. It is worked out before any download."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from ...analysis.render.formats import aligned
from ...datasets.core.errors import InputError
from ...datasets.core.options import exact_name
from ...datasets.inputs import Vectors
from ...datasets.storage import scratch
from ...datasets.storage.folders import free_bytes, in_units, nearest_existing
from ...trainables.code_tracking.user_code import sources_of
from ...trainables.models.backbones import frozen_backbone
from ...trainables.spec import Spec
from ..config.registry import user_errors
from ..process.driver_guard import raising_on_stall
from .branching import Point, branch_points, trajectories_of
from .data_sources import RunSize
from .features import FeatureCache, feature_width
from .runs import Run, dataset_name
from .sweep_plan import SweepPlan

log = logging.getLogger("shiftsweep")
ELSEWHERE = {"downloads": "--data-dir", "cache": "SHIFTSWEEP_CACHE", "results": "--results"}
LOGIT_BYTES = 4
LABEL_BYTES = ID_BYTES = 8
MOST_STATE_BYTES, MOST_STATE_SHARE = 20 * 10**9, 0.1
"""What a launch's states may take under `keep_state: auto`: in all, and of the space that its results leave free."""


class Need(NamedTuple):
    purpose: str
    folder: Path
    size: int


class FileSystem(NamedTuple):
    needs: list[Need]
    free: int

    @property
    def needed(self) -> int:
        return sum(need.size for need in self.needs)


class OptionalStates(NamedTuple):
    """Those of the runs with `keep_state: auto`."""

    size: int
    fits: bool


@dataclass
class DiskEstimate:
    """Only what is sure to be written is a need, so that a launch that would fit is never refused."""

    file_systems: list[FileSystem]
    checkpoint: int
    """The largest. A run has one only while it trains, and a short run never does."""
    unknown: list[str]
    """The datasets that do not say how large they are."""
    optional_states: OptionalStates | None
    keeping_states: set[str]
    """The keys of the runs whose states outlast the launch."""

    def show(self) -> None:
        log.info("%s", self._described())
        if advice := self._advice():
            log.warning("A launch would be refused. %s", advice)

    def require_room(self) -> None:
        if advice := self._advice():
            raise InputError(f"this launch does not fit on the disk.\n{self._described()}\n{advice}")

    def _described(self) -> str:
        rows = []
        for file_system in self.file_systems:
            rows += [[need.purpose, in_units(need.size), f"in {need.folder}"] for need in file_system.needs]
            rows.append(["on that disk", in_units(file_system.needed), f"of {in_units(file_system.free)} free"])
        lines = ["Disk space that is still needed:", *(f"  {line}" for line in aligned(rows, left=(0, 2)))]
        if self.checkpoint:
            lines.append(f"A run in progress also keeps a checkpoint, of up to about {in_units(self.checkpoint)}.")
        if states := self.optional_states:
            size, what = in_units(states.size), "States from which later runs could continue"
            lines.append(
                f"{what} take {size} more. `keep_state: false` saves that."
                if states.fits
                else f"{what} would take {size} more, and are kept only with `keep_state: true`."
            )
        if self.unknown:
            lines.append(f"This leaves out {', '.join(self.unknown)}, whose size is not known beforehand.")
        return "\n".join(lines)

    def _advice(self) -> str:
        """Empty if the launch fits."""
        too_large = [need for each in self.file_systems if each.needed > each.free for need in each.needs if need.size]
        options = " or ".join(ELSEWHERE[need.purpose] for need in too_large)
        return options and f"Free some space, launch fewer runs, or choose a larger disk with {options}."


class RunNeeds(NamedTuple):
    results: int
    checkpoint: int
    scratch: int
    """In the cache, while the run is scored and saved."""


class WeightBytes(NamedTuple):
    trained: int = 0
    backbone: int = 0
    """Of one that is frozen."""


def estimate_disk(plan: SweepPlan) -> DiskEstimate:
    folders, unfinished = plan.data.folders, plan.unfinished()
    # A search may prune any of its trials, but its winner is trained on every seed.
    runs = unfinished + plan.work()[len(unfinished) :] * len(plan.file.header.seeds)
    datasets = {dataset_name(run.spec.dataset): run.spec.dataset for run in runs}
    of_data = [plan.data.disk_needs(dataset) for dataset in datasets.values()]

    of_runs, unknown = [RunNeeds(0, 0, 0)], []
    networks: dict[str, WeightBytes] = {}
    pretrained: dict[str, int] = {}
    on_features: list[tuple[Spec, RunSize]] = []
    state_bytes: dict[str, int] = {}
    for run in runs:
        if not (size := plan.data.size_of(run.spec)):
            unknown.append(run.dataset)
            continue
        model = run.spec.model
        if (kind := f"{exact_name(model)} {size.kind} {size.classes}") not in networks:
            networks[kind] = _weight_bytes(run, size)
        if (name := model.weights_name()) and not folders.entry_path(name).is_dir():
            pretrained[name] = networks[kind].backbone or networks[kind].trained
        if networks[kind].backbone:
            on_features.append((run.spec, size))
        of_runs.append(_run_needs(run, size, networks[kind].trained))
        state_bytes[run.key] = of_runs[-1].checkpoint

    cache = sum(each.cache for each in of_data) + sum(pretrained.values()) + max(each.scratch for each in of_runs)
    cache += FeatureCache(plan.data).missing_bytes(on_features)
    owners = _owners_of_states([run for run in unfinished if not run.spec.parents])
    kept, optional = (
        sum(state_bytes.get(run.key, 0) for run in owners if run.keep_state == how) for how in (True, "auto")
    )
    needs = [
        Need("downloads", folders.downloads, sum(each.downloads for each in of_data)),
        Need("cache", folders.cache, cache),
        Need("results", plan.results.root, sum(each.results for each in of_runs) + kept),
    ]
    file_systems = _by_file_system(needs)
    left = next(each.free - each.needed for each in file_systems if needs[-1] in each.needs)
    fits = optional <= min(MOST_STATE_BYTES, MOST_STATE_SHARE * left)
    return DiskEstimate(
        file_systems,
        checkpoint=max(each.checkpoint for each in of_runs),
        unknown=list(dict.fromkeys(unknown)),
        optional_states=OptionalStates(optional, fits) if optional else None,
        keeping_states={run.key for run in unfinished if run.keep_state is True or (run.keep_state and fits)},
    )


def _owners_of_states(runs: list[Run]) -> list[Run]:
    """One for each state: at the end of each run that could be continued, and wherever runs branch."""
    trajectories = trajectories_of(runs, versions={})
    branches, owners = branch_points(trajectories), dict[Point, Run]()
    for run in runs:
        trajectory, last = trajectories[run.key], run.spec.settings.max_steps
        if run.key in branches:
            owners[branches[run.key]] = run
        if trajectory.any_length:
            owners[Point(last, trajectory.name_at(last))] = run
    return list(owners.values())


def _by_file_system(needs: list[Need]) -> list[FileSystem]:
    by_device: dict[int, list[Need]] = {}
    for need in needs:
        by_device.setdefault(nearest_existing(need.folder).stat().st_dev, []).append(need)
    return [FileSystem(same, free_bytes(same[0].folder)) for same in by_device.values()]


def _run_needs(run: Run, size: RunSize, weights: int) -> RunNeeds:
    settings = run.spec.settings
    one_step = size.examples * (size.classes * LOGIT_BYTES + LABEL_BYTES)
    # Under `best`, the logits of the last step are kept too.
    logits = one_step * (2 if settings.best else 1)
    weight_copies = (2 if settings.optimizer == "sgd" else 3) + bool(settings.best) + bool(settings.average)
    milestones = len(settings.stop.thresholds) - 1 if settings.stop else 0
    return RunNeeds(
        results=logits + size.examples * ID_BYTES + (0 if run.keep_weights == "none" else weights),
        checkpoint=weight_copies * weights + milestones * one_step,
        # The logits as they are scored, and again as the file that is sent to the results.
        scratch=logits + one_step if one_step > scratch.MAX_BYTES_IN_MEMORY else 0,
    )


def _weight_bytes(run: Run, size: RunSize) -> WeightBytes:
    """0 if the network cannot be built. The check before training then says why."""
    model = run.spec.model
    # The meta device allocates nothing, but a user's code may not expect it.
    device = torch.device("cpu" if sources_of(model) else "meta")
    with suppress(Exception), user_errors(None), raising_on_stall(run.placement.stall_seconds):
        frozen = frozen_backbone(model)
        kind = Vectors((feature_width(frozen.alone(), size.kind),)) if frozen else size.kind
        # The names of the classes may not be known before a download.
        classes = list(map(str, range(size.classes)))
        with device:
            backbone = _bytes_of(frozen.extractor(size.kind, None)) if frozen else 0
            return WeightBytes(_bytes_of(model.build_for(kind, classes)), backbone)
    return WeightBytes()


def _bytes_of(network: torch.nn.Module) -> int:
    return sum(each.nbytes for each in network.state_dict().values())
