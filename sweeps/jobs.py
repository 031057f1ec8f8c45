"""Everything that happens once, before any trial: downloads, caches, and checks that need the data."""

from functools import cached_property
from pathlib import Path

from ..datasets.errors import InputError
from ..datasets.inspection import inspect_data
from ..trainables.gpu_paths import GpuPaths
from ..trainables.loop import set_up
from ..trainables.records import PREDICTIONS, WEIGHTS, Results
from ..trainables.trial import Job
from .plan import Planner, Run, dataset_name
from .provenance import provenance
from .registry import user_errors
from .trial_step import try_one_step


class Jobs:
    def __init__(self, planner: Planner, results: Results) -> None:
        self.planner, self.folders, self.results = planner, planner.folders, results
        self.provenance = provenance()
        self._entries: dict[str, Path] = {}
        self._training_identities: dict[tuple[str, ...], str] = {}

    def prepare(self, runs: list[Run]) -> bool:
        """Get ready for these runs. True if data arrived that is not what their keys assumed."""
        by_dataset: dict[str, list[Run]] = {}
        for run in runs:
            by_dataset.setdefault(dataset_name(run.spec.dataset), []).append(run)
        changed = False
        for name, users in by_dataset.items():
            first, splits = (
                users[0],
                {(tuple(run.spec.train_envs), tuple(run.spec.test_envs)) for run in users},
            )
            train_envs, test_envs = (sorted(set().union(*side)) for side in zip(*splits, strict=True))
            with user_errors(first.dataset):
                self._entries[name] = first.spec.dataset.prepare(self.folders, train_envs, test_envs)
                changed |= first.spec.dataset.identity(self.folders) != first.spec.data_identity
                if first.spec.dataset.inspected:
                    entry = self._entries[name]
                    inspect_data(first.dataset, first.spec.dataset.load(entry, 0), entry, splits)
            self._try_each_kind(users)
        if changed:
            self.planner.forget_identities()
        return changed

    def job(self, run: Run) -> Job:
        spec, name = run.spec, dataset_name(run.spec.dataset)
        if name not in self._entries:
            self.prepare([run])
        if (seen := (name, *spec.train_envs)) not in self._training_identities:
            self._training_identities[seen] = spec.dataset.training_identity(self.folders, spec.train_envs)
        training_key = None if run.searching else spec.training_key(self._training_identities[seen])
        return Job(
            spec,
            self._entries[name],
            spec.model.prepare(self.folders),
            run.placement.resources.cpu,
            run.placement.resources.gpu,
            run.placement.checkpoint_seconds,
            GpuPaths(run.placement.resident_data, run.placement.cuda_graphs),
            self.provenance,
            training_key,
            self._trained.get(training_key) if training_key else None,
        )

    @cached_property
    def _trained(self) -> dict[str, str]:
        """For each training key, a finished run that still has its weights."""
        folders = [path.parent for path in self.results.root.glob(f"runs/*/{WEIGHTS}")]
        records = (self.results.record(folder.name) for folder in folders if (folder / PREDICTIONS).exists())
        return {record["training_key"]: record["key"] for record in records if record and record.get("training_key")}

    def _try_each_kind(self, runs: list[Run]) -> None:
        """Split the data and build a network once for each kind of run, where a mistake costs nothing."""
        kinds: dict[tuple[object, ...], Run] = {}
        for run in runs:
            spec, settings = run.spec, run.spec.settings
            kind = (
                type(spec.model),
                type(spec.algorithm),
                *spec.train_envs,
                settings.valid_fraction,
                settings.augment,
            )
            kinds.setdefault(kind, run)
            spec.model.prepare(self.folders)
        for run in kinds.values():
            try:
                with user_errors(None):
                    setup = set_up(run.spec, self._entries[dataset_name(run.spec.dataset)], None)
                    try_one_step(setup)
            except InputError as error:
                raise InputError(f"{run.dataset} / {run.algorithm}: {error}") from None
