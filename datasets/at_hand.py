"""The data of a finished run, where this machine has it. Nothing is downloaded, and none of a user's code is run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from .base import Data, Dataset
from .catalogue import DATASETS
from .core.errors import InputError
from .images.dataset import FILES_FILE, ImageDataset
from .images.folder import ImageFolder
from .own import Decoded, OwnData
from .storage.folders import Folders
from .storage.index import IDS_FILE
from .tables.table import Table
from .text.dataset import Text

Opener = Callable[[int], Data]
"""From a run's seed to its data."""


class NotAtHand(InputError):
    """Its message is a clause that says what would bring the data here."""


class Described(NamedTuple):
    """What a run's record says of its dataset."""

    class_name: str
    is_built_in: bool
    version: int
    options: dict[str, Any]
    identity: str
    finds_copies: bool = True

    @property
    def kind(self) -> type[Dataset] | None:
        return DATASETS.get(self.class_name) if self.is_built_in else None

    @property
    def is_table(self) -> bool:
        return self.kind in (Table, DATASETS["HeartDisease"])


@dataclass(frozen=True)
class _WithoutDownloads(Folders):
    @property
    def downloads(self) -> Path:
        # Every download asks for this first.
        raise _no_files(self)


def _no_files(folders: Folders) -> NotAtHand:
    return NotAtHand(f"its files are not in {folders.data}. Name their folder with --data-dir or SHIFTSWEEP_DATA")


def open_at_hand(
    described: Described, folders: Folders, train_envs: Sequence[str], test_envs: Sequence[str]
) -> list[Opener]:
    """Each copy of the data that has the run's identity, the likeliest first. Raises NotAtHand if there is none."""
    kind = described.kind
    if kind and kind.version != described.version:
        raise NotAtHand(f"it is version {described.version} of {described.class_name}, and this is {kind.version}")
    try:
        if kind is None or issubclass(kind, OwnData):
            return _own_data(described, folders)
        dataset, local = kind.model_validate(described.options), _WithoutDownloads(folders.data, folders.cache)
        if isinstance(dataset, ImageDataset):
            return _published_images(dataset, described.identity, local)
        if dataset.identity(local) != described.identity:
            raise NotAtHand(f"the {described.class_name} on this machine is other data")
        return [partial(dataset.load, dataset.prepare(local, list(train_envs), list(test_envs)))]
    except NotAtHand:
        raise
    except (InputError, OSError, ValidationError) as error:
        raise NotAtHand(f"it cannot be read ({str(error).splitlines()[0]})") from None


def _own_data(described: Described, folders: Folders) -> list[Opener]:
    """A record holds no paths, so a user's data is known only by its entries in the cache."""
    names = described.options.keys() & {"image_size", "value_range", "resize"}
    decoding = {name: described.options[name] for name in names}
    # Any dataset of a user's has the default layout, which this class reads whether it holds images or not.
    reader = ImageFolder.model_construct(**decoding, first_page=True, find_copies=described.finds_copies)
    opened: OwnData = Text.model_construct(find_copies=described.finds_copies) if described.kind is Text else reader
    openers: list[Opener] = []
    for entry in sorted(folders.entries(f"{described.class_name}-"), key=reader.decodes_like, reverse=True):
        lacks_names = (entry / FILES_FILE).exists() and not (entry / IDS_FILE).exists()
        # The entry of a class with its own storage lacks the default files.
        with suppress(OSError, ValueError):
            if not lacks_names and Decoded(opened, entry).identity == described.identity:
                openers.append(partial(opened.load, entry))
    if not openers and not described.kind:
        raise NotAtHand(
            f"the cache has no copy that can be read without the code of {described.class_name}. If that class "
            "extends ArrayDataset, `shiftsweep run --dry-run` on the sweep file makes one"
        )
    if not openers:
        raise NotAtHand("it is not in the cache. `shiftsweep run --dry-run` on the sweep file puts it there")
    return openers


def _published_images(dataset: ImageDataset, identity: str, folders: Folders) -> list[Opener]:
    if entries := dataset.decoded_entries(folders, identity):
        return [partial(dataset.load, entry) for entry in entries]
    try:
        root = dataset.image_root(folders)
    except InputError:
        raise _no_files(folders) from None
    if dataset.identity(folders) != identity:
        raise NotAtHand(f"the images in {root} are not those that the run had")
    data = dataset.undecoded(folders)
    return [lambda seed: data]
