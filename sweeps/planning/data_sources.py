"""A launch's datasets: their identities and their cache entries. Each is read once, so that all its runs agree."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...datasets.base import DataChanged, Dataset
from ...datasets.core.options import digest, is_built_in
from ...datasets.inputs import InputKind
from ...datasets.loading.splits import Roles, assigned, clusters_of
from ...datasets.own import Decoded, OwnData, check_data, describe_data
from ...datasets.storage.folders import DiskNeeds, Folders
from ...trainables.spec import Spec
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from ..config.registry import user_errors
from .expansion import ExpandedSweep
from .runs import Run, RunTemplate, dataset_name


class RunSize(NamedTuple):
    examples: int
    """In all of its splits."""
    classes: int
    kind: InputKind
    training_examples: int
    """In `id_train` and `id_valid`."""


class DataSources:
    def __init__(self, sweep: ExpandedSweep, folders: Folders, results: Results) -> None:
        self.folders, self.code, self._results = folders, sweep.code, results
        self._users: dict[str, list[RunTemplate]] = {}
        for template in sweep.examples:
            self._users.setdefault(dataset_name(template.dataset), []).append(template)
        self._identities: dict[str, str] = {}
        self._decoded: dict[str, Decoded] = {}
        self._entries: dict[str, Path] = {}
        self._training_identities: dict[tuple[str, ...], str] = {}
        self._unkeyed_ties: dict[str, bool] = {}

    def run(self, template: RunTemplate, seed: int) -> Run:
        """Complete a template. Nothing is downloaded for this, though a user's own data is decoded."""
        dataset, tests_select = template.dataset, bool(template.labels.left_out)
        copies = copies_digest = None
        if isinstance(dataset, OwnData):
            roles = Roles(template.train_envs, template.valid_envs, template.test_envs + template.unseen_envs)
            copies = (decoded := self._decode_own(dataset)).copies(roles)
            copies_digest = copies.digest if copies else None
            divides_tests = template.settings.oracle_fraction or template.settings.unlabelled_fraction or tests_select
            divides_tests = divides_tests or bool(decoded.data.unlabelled)
            if divides_tests and not decoded.environments_with_copies.isdisjoint(template.test_envs):
                copies_digest = digest([copies_digest, "among the tested"])
        elif self._hides_a_choice(template):
            if dataset_name(dataset) not in self._entries:
                self.prepare(dataset)
            if self._has_unkeyed_ties(dataset, seed):
                copies_digest = digest(sorted(template.unseen_envs))
        has_row_order = isinstance(dataset, OwnData) and dataset.has_row_order
        spec = Spec(
            dataset,
            self.identity(dataset),
            template.train_envs,
            template.test_envs,
            template.model,
            template.algorithm,
            template.settings,
            seed,
            copies_digest,
            template.unseen_envs,
            template.valid_envs,
            tests_select,
            has_row_order and self.identity(dataset) not in self._in_file_order,
        )
        return Run(**vars(template.labels), spec=spec, placement=template.placement, code=template.code, copies=copies)

    def identity(self, dataset: Dataset) -> str:
        if (name := dataset_name(dataset)) not in self._identities:
            self._identities[name] = self._read_identity(dataset)
        return self._identities[name]

    def prepare(self, dataset: Dataset) -> None:
        """Download and decode. Call it before planning, since a download can change the dataset's identity."""
        # A download changes the data once. Data that changes again is being written.
        if not self._prepare(dataset) and not self._prepare(dataset):
            raise DataChanged

    def entry(self, dataset: Dataset) -> Path:
        """The cache entry that trials read. If it is made only now, the data must still be what was planned for."""
        if dataset_name(dataset) not in self._entries and not self._prepare(dataset):
            raise DataChanged
        return self._entries[dataset_name(dataset)]

    def training_identity(self, spec: Spec) -> str:
        """Of the run's `train_envs` and then its `valid_envs`, which may choose its step."""
        has_ties = self._has_unkeyed_ties(spec.dataset, spec.seed)
        identity = self._training_identities[dataset_name(spec.dataset), *spec.train_envs, *spec.valid_envs]
        return digest([identity, spec.test_envs]) if has_ties else identity

    def disk_needs(self, dataset: Dataset) -> DiskNeeds:
        if isinstance(dataset, OwnData):
            # Planning has decoded it already, after a check of its own.
            return DiskNeeds()
        with user_errors(None):
            return dataset.disk_needs(self.folders_of(dataset))

    def size_of(self, spec: Spec) -> RunSize | None:
        """None if that is not known before a download."""
        roles = Roles(spec.train_envs, spec.valid_envs, spec.test_envs)
        if isinstance(spec.dataset, OwnData):
            data = self._decode_own(spec.dataset).data
            splits = assigned(data, roles)
            sizes = {split: sum(map(len, environments.values())) for split, environments in splits.items()}
            kind = splits["id_train"][spec.train_envs[0]].kind
            return RunSize(sum(sizes.values()), len(data.classes), kind, sizes["id_train"] + sizes["id_valid"])
        with user_errors(None):
            outline = spec.dataset.outline()
        if not outline:
            return None
        used, training = (
            sum(outline.examples.get(name, 0) for name in names) for names in (set().union(*roles), roles.train)
        )
        return RunSize(used, outline.classes, outline.kind, training)

    def folders_of(self, dataset: Dataset) -> Folders:
        """What edited code decodes goes into cache entries of its own."""
        code = self.code.of(dataset)
        return replace(self.folders, suffix=f"-{digest(code)}") if code else self.folders

    @cached_property
    def _in_file_order(self) -> set[str]:
        """The identities of data whose latest stored runs kept its rows' order. A seed must keep its splits."""
        return {identity for identity, sorts in self._trained_on.items() if not sorts}

    @cached_property
    def _trained_on(self) -> dict[str, bool]:
        """The identities of the data of earlier launches, and whether its latest stored runs sorted its rows."""
        sorts_rows: dict[str, bool] = {}
        for launch in self._results.launches():
            found = set()
            for run in launch.runs:
                if (data := (run.dataset, *run.variant.items())) not in found:
                    with suppress(ResultsError, OSError):
                        if (stored := self._results.status(run.key).latest) and stored.spec:
                            sorts_rows[stored.spec.data_identity] = stored.spec.sorts_rows
                            found.add(data)
        return sorts_rows

    def _has_unkeyed_ties(self, dataset: Dataset, seed: int) -> bool:
        """Units or copies that planning does not count. With them, what is tested decides which examples train."""
        if (name := dataset_name(dataset)) not in self._unkeyed_ties:
            entry = self.entry(dataset)
            with user_errors(None):
                data = None if isinstance(dataset, OwnData) else dataset.load(entry, seed)
            self._unkeyed_ties[name] = data is not None and clusters_of(data) is not None
        return self._unkeyed_ties[name]

    def _hides_a_choice(self, template: RunTemplate) -> bool:
        """A search's trial on a user's class, whose unseen environments are not simply all that it does not use."""
        if not template.unseen_envs or is_built_in(type(template.dataset)):
            return False
        unused = set(template.dataset.environments()) - {*template.train_envs, *template.valid_envs}
        return set(template.unseen_envs) != unused

    def _prepare(self, dataset: Dataset) -> bool:
        """False if the identity is no longer what it was."""
        name, before, folders = dataset_name(dataset), self.identity(dataset), self.folders_of(dataset)
        users = self._users[name]
        with user_errors(users[0].labels.dataset):
            if isinstance(dataset, OwnData):
                check_data(label := users[0].labels.dataset, (decoded := self._decode_own(dataset)).data)
                # An earlier launch has described this very data.
                if decoded.identity not in self._trained_on:
                    describe_data(label, decoded)
                entry = decoded.entry
            else:
                train_envs = sorted({env for template in users for env in template.train_envs})
                test_envs = sorted({env for template in users for env in template.test_envs + template.valid_envs})
                entry = dataset.prepare(folders, train_envs, test_envs)
            for envs in {tuple(template.train_envs + template.valid_envs) for template in users}:
                self._training_identities[name, *envs] = (
                    decoded.training_identity(list(envs))
                    if isinstance(dataset, OwnData)
                    else dataset.training_identity(folders, list(envs))
                )
        # Read last, so that a change during any of the above shows.
        self._entries[name], self._identities[name] = entry, self._read_identity(dataset)
        return self._identities[name] == before

    def _read_identity(self, dataset: Dataset) -> str:
        if isinstance(dataset, OwnData):
            return self._decode_own(dataset).identity
        with user_errors(None):
            return dataset.identity(self.folders_of(dataset))

    def _decode_own(self, dataset: OwnData) -> Decoded:
        if (name := dataset_name(dataset)) not in self._decoded:
            with user_errors(None):
                self._decoded[name] = Decoded(dataset, dataset.prepare(self.folders_of(dataset), [], []))
        return self._decoded[name]
