"""What `clean` offers to delete, from a results folder and from the cache."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...analysis.render.phrases import counted, listed
from ...analysis.summary.launches import SHORT_ID, overrides_of
from ...analysis.summary.summarize import shown_keys
from ...datasets.base import Dataset
from ...datasets.builtin.published_images import PublishedImages
from ...datasets.builtin.shifts.study import TEST, ShiftStudy
from ...datasets.catalogue import DATASETS
from ...datasets.core.errors import InputError, listing
from ...datasets.own import IDENTITY_FILE, OwnData
from ...datasets.storage.folders import SIZES, Folders, in_units
from ...trainables.store.files import ResultsError
from ...trainables.store.layout import RunFile
from ...trainables.store.records import State
from ...trainables.store.shared_runs import listed_elsewhere
from .inventory import Inventory, Role, files_beneath, run_files, used_bytes

TO_TRAIN = (State.PENDING, State.RUNNING, State.INTERRUPTED, State.FAILED)
DAY_SECONDS = 86_400
COMPUTED = {"checksum": "checksums", "mlflow": "MLflow's empty store", "originals": "this node's copies of images"}
"""By the first word of an entry's name."""
KEPT_NAMES = {"weights": "pretrained weights"}


@dataclass(frozen=True)
class Removal:
    what: str
    """Its line in the preview."""
    files: Sequence[Path]
    """In the order of deletion. The file that makes the others count as whole is first."""
    folders: Sequence[Path] = ()
    """Each goes if that leaves it empty."""

    def carry_out(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)
        for folder in self.folders:
            with suppress(OSError):
                folder.rmdir()


@dataclass
class Offer:
    removals: list[Removal] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """A sentence for each thing that a user might have expected to go."""

    def add(self, what: str, files: Sequence[Path], folders: Sequence[Path] = ()) -> None:
        if files:
            self.removals.append(Removal(what, files, folders))

    @property
    def files(self) -> list[Path]:
        return [path for removal in self.removals for path in removal.files]


class RunRemovals:
    """Only `forgotten` takes anything that a launch's table reads."""

    def __init__(self, inventory: Inventory, sweep_name: str | None, forget: Iterable[str]) -> None:
        """With a name, only the runs of that sweep which no other sweep has. `forget` has the starts of launch ids."""
        self.inventory, self.results, self.sweep_name = inventory, inventory.results, sweep_name
        self._launch_ids = [each for each, launch in inventory.launches.items() if sweep_name in (None, launch.name)]
        self._of_others = inventory.listed_by(inventory.launches.keys() - self._launch_ids)
        self._forgotten = list(dict.fromkeys(map(self._launch_named, forget)))
        self._latest = {launch.name: each for each, launch in inventory.launches.items() if each not in self._forgotten}
        """By sweep, the id of the launch that its table will show."""
        self._elsewhere: set[str] = set()
        self._doubt: str | None = None
        """Why it is not known which launches have a run."""
        try:
            self._elsewhere = listed_elsewhere(self.results)
        except (ResultsError, OSError) as error:
            self._doubt = f"No run is touched, since another folder may have any of them: {error}"
        if unreadable := inventory.unreadable:
            self._doubt = f"No run is touched while {unreadable[0]} cannot be read, since it may list any of them."

    def weights(self) -> Offer:
        return self._by_sweep(Role.WEIGHTS)

    def states(self) -> Offer:
        return self._by_sweep(Role.STATES)

    def unselected(self) -> Offer:
        shown: set[str] = set()
        for launch_id in self._launch_ids:
            launch, keys = self.inventory.launches[launch_id], self.inventory.keys[launch_id]
            shown |= shown_keys(self.results, launch) if self.inventory.deletable(keys, Role.WEIGHTS) else keys
        return self._by_sweep(Role.WEIGHTS, spared=shown)

    def superseded(self) -> Offer:
        if doubt := self._doubt or self._signs_of_sharing():
            return Offer(kept=[doubt])
        inventory, offer = self.inventory, self._new_offer()
        spared = inventory.listed_by(self._latest.values()) | self._of_others | self._elsewhere
        spared |= self._of_unfinished_sweeps(offer, spared, Role.WEIGHTS, Role.STATES, Role.CHECKPOINTS)
        for launch_id in (each for each in reversed(self._launch_ids) if each not in self._forgotten):
            files = inventory.deletable(inventory.keys[launch_id] - spared, Role.WEIGHTS, Role.STATES, Role.CHECKPOINTS)
            offer.add(f"{self._title(launch_id)}: weights, states and checkpoints of {self._runs_of(files)}", files)
            spared |= inventory.keys[launch_id]
        if self.sweep_name is None:
            aside = self.results.set_aside_runs()
            files = [path for folder in aside for path in run_files(folder) if path not in inventory.link_targets]
            offer.add(f"{self._runs_of(files)} set aside as damaged or retrained", files, aside)
        keys = inventory.listed_by(self._launch_ids) - self._of_others - self._elsewhere
        offer.add("files that a killed launch left half written", inventory.deletable(keys, Role.PARTIAL))
        return offer

    def forgotten(self) -> Offer:
        """Those launches, and every run that no other launch has."""
        is_link = self.results.runs_folder.is_symlink()
        if doubt := self._doubt or (not is_link and self._signs_of_sharing()):
            raise InputError(doubt)
        inventory, offer, chosen = self.inventory, self._new_offer(), self._forgotten
        spared = inventory.listed_by(inventory.launches.keys() - chosen) | self._elsewhere
        if is_link:
            offer.kept.append(self._linked_runs())
            spared = inventory.listed_by(chosen)
        for launch_id in chosen:
            keys = {key for key in inventory.keys[launch_id] - spared if inventory.runs.get(key)}
            own = [path for path, launch in inventory.launch_files.items() if launch.id == launch_id]
            what = f"{self._title(launch_id)}: ITS TABLE, and {counted(len(keys), 'run')} that no other launch has"
            offer.add(what, own + self._whole(keys), list(map(self.results.run_folder, keys)))
            spared |= keys
        return offer

    def _by_sweep(self, role: Role, spared: Collection[str] = ()) -> Offer:
        if self._doubt:
            return Offer(kept=[self._doubt])
        inventory, offer = self.inventory, self._new_offer()
        passed = {*spared, *self._of_others, *self._elsewhere, *self._of_unfinished_sweeps(offer, spared, role)}
        for name in (name for name in self._latest if self.sweep_name in (None, name)):
            keys = self._keys_of(name)
            if inventory.deletable(keys & self._of_others, role):
                offer.kept.append(f"The runs that {name} shares with another sweep stay.")
            files = inventory.deletable(keys - passed, role)
            offer.add(f"{name}: {role} of {self._runs_of(files)}", files)
            passed |= keys
        return offer

    def _new_offer(self) -> Offer:
        return Offer(kept=["The runs that another results folder has through a link stay."] if self._elsewhere else [])

    def _signs_of_sharing(self) -> str | None:
        """A folder that was linked to these runs after its last launch is known only by the runs that it brought."""
        try:
            unlisted = sorted(self.inventory.unlisted() - self._elsewhere)
        except ResultsError as error:
            return f"No run is taken for superseded, since a search may have it: {error}"
        if not unlisted:
            return None
        heading = "No run is taken for superseded or forgotten, since no launch in this folder has these"
        return (
            f"{listing(heading, [str(self.results.run_folder(key)) for key in unlisted], 10)}\n"
            "If they are another results folder's, launch its sweeps again. Otherwise move or delete them."
        )

    def _of_unfinished_sweeps(self, offer: Offer, spared: Collection[str], *roles: Role) -> set[str]:
        """The runs of all their launches, since a remaining run may continue, score or average an earlier one."""
        found: set[str] = set()
        for name, latest in self._latest.items() if self.sweep_name is None else ():
            if self._has_runs_to_train(latest):
                found |= (keys := self._keys_of(name))
                if self.inventory.deletable(keys.difference(spared), *roles):
                    offer.kept.append(f"{name} has runs left to train, so it is passed over unless you name it.")
        return found

    def _keys_of(self, name: str) -> set[str]:
        return self.inventory.listed_by(each for each, launch in self.inventory.launches.items() if launch.name == name)

    def _whole(self, keys: Iterable[str]) -> list[Path]:
        """The records first, since a run that has one counts as whole."""
        return sorted(self.inventory.deletable(keys), key=lambda path: path.name != RunFile.RECORD)

    def _has_runs_to_train(self, launch_id: str) -> bool:
        runs = self.inventory.launches[launch_id].runs
        unfinished = (run.key for run in runs if not self.results.has(run.key, RunFile.RECORD))
        return any(self.results.state(key) in TO_TRAIN for key in unfinished)

    def _launch_named(self, typed: str) -> str:
        found = [each for each in self._launch_ids if typed and each.startswith(typed)]
        if len(found) != 1:
            which = "several launches' ids start" if found else "no launch's id starts"
            raise InputError(f"{which} with {typed!r}. `shiftsweep list` shows the ids.")
        return found[0]

    def _title(self, launch_id: str) -> str:
        launch = self.inventory.launches[launch_id]
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(launch.launched))
        overrides = "".join(f" --set {text}" for text in overrides_of(launch))
        return f"{launch.name}, launch {launch_id[:SHORT_ID]} of {when}{overrides}"

    def _linked_runs(self) -> str:
        return (
            f"No whole run is deleted from {self.results.runs_folder}: it is a link, and another folder may list them."
        )

    @staticmethod
    def _runs_of(files: Iterable[Path]) -> str:
        return counted(len({path.parent.name for path in files}), "run")


def cache_removals(folders: Folders, unused_days: int | None) -> Offer:
    """Only what this machine can compute again. A download may not be had a second time."""
    offer, latest_use = Offer(), time.time() - (unused_days or 0) * DAY_SECONDS
    computed, kept = defaultdict(list), defaultdict(list)
    for entry in sorted(filter(_is_entry, folders.entries_folder.glob("*"))):
        if not (what := _computed_as(entry, folders)):
            kept[KEPT_NAMES.get(family := entry.name.partition("-")[0], family)].append(entry)
        elif added := _added_to(entry):
            offer.kept.append(f"{entry} stays, since shiftsweep did not write its {listed(added)}.")
        elif unused_days is None or entry.stat().st_mtime < latest_use:
            computed[what].append(entry)
    for what, entries in computed.items():
        inner_first = [Path(folder) for entry in entries for folder, _, _ in os.walk(entry, topdown=False)]
        offer.add(what, [path for entry in entries for path in _files(entry)], inner_first)
    digests = [path for path in folders.digests_folder.glob("[0-9a-f]" * 16 + ".json") if not path.is_symlink()]
    offer.add("the hashes of image files", digests if unused_days is None else [])
    if kept:
        size = in_units(used_bytes(path for entries in kept.values() for entry in entries for path in _files(entry)))
        offer.kept.append(
            f"{size} in {folders.entries_folder} stays, since it is or may be a download's only copy: {listed(kept)}. "
            "If a dataset's raw files are elsewhere, name their folder with --data-dir."
        )
    return offer


def _is_entry(path: Path) -> bool:
    """Also one that was left half written. Whatever else lies there is a user's."""
    if path.is_symlink():
        return False
    if path.suffix in (".partial", ".unfinished"):
        return path.with_suffix(".lock").exists()
    return path.is_dir() and ((path / SIZES).exists() or path.with_name(f"{path.name}.lock").exists())


def _added_to(entry: Path) -> list[str]:
    """What its list of sizes lacks. Nothing is added to an entry once that is written."""
    with suppress(OSError, ValueError):
        return sorted(set(os.listdir(entry)) - {SIZES, *json.loads((entry / SIZES).read_bytes())})
    return []


def _computed_as(entry: Path, folders: Folders) -> str | None:
    """What the preview calls it. None unless it is known that it can be made again."""
    family, _, rest = entry.name.partition("-")
    if entry.suffix == ".partial":
        return "entries that were left half written"
    if family == "features":
        return f"{rest.partition('-')[0]}: the features of frozen backbones"
    if family in COMPUTED:
        return COMPUTED[family]
    if family in DATASETS and rest.startswith("index-"):
        return f"{family}: decoded data"
    kind = DATASETS.get(family)
    if kind is None or issubclass(kind, OwnData):
        # Each launch reads such data afresh. A class with its own storage may have downloaded into the entry.
        can_be_made = (entry / IDENTITY_FILE).exists()
    else:
        can_be_made = _has_raw_data(kind(), entry, folders)
    return f"{family}: decoded data" if can_be_made else None


def _has_raw_data(dataset: Dataset, entry: Path, folders: Folders) -> bool:
    if isinstance(dataset, PublishedImages) and entry.name.startswith(dataset.unpacked_entry):
        return False
    if isinstance(dataset, ShiftStudy):
        published = (name for name, shift in dataset.shifts.items() if not shift.trainable and shift.kind != "none")
        if any(entry.name.startswith(dataset.environment_entry(TEST, name)) for name in published):
            return False
    return type(dataset).raw_copies is Dataset.raw_copies or bool(dataset.raw_copies(folders))


def _files(entry: Path) -> list[Path]:
    """The list of sizes last: without it, what is left of an entry would pass for a whole one."""
    return sorted(files_beneath(entry), key=lambda path: path.name == SIZES) if entry.is_dir() else [entry]
