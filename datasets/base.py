"""What a dataset is: named environments of labelled examples, decoded once into the cache."""

import os
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

import numpy as np

from .core.errors import InputError
from .core.options import Component, digest, is_built_in
from .inputs import DEFAULT_AUGMENTATION, Augmentation, ComputedInputs, Images, InputKind, Inputs, Vectors, kind_of
from .storage.folders import DiskNeeds, Folders
from .storage.index import INPUTS_FILE, Index, read_index

NO_REGRESSION = "That is regression, which shiftsweep does not do yet. Cut the quantity into classes first."


@dataclass(frozen=True)
class Examples:
    """A selection of rows from an array of inputs and an array of labels.

    The arrays are usually memory maps that several environments share. Only `inputs` and `labels` copy any rows.

    >>> examples = Examples(np.zeros((5, 3), np.float32), np.array([0, 1, 0, 1, 1]), rows=np.array([4, 0, 1]))
    >>> examples.inputs.shape, examples.labels.tolist()
    ((3, 3), [1, 0, 1])
    >>> examples.take(slice(2)).rows.tolist()
    [4, 0]
    """

    all_inputs: Inputs
    """uint8 images of shape (n, height, width, channels), or float32 of shape (n, ...)."""
    all_labels: np.ndarray
    """Shape (n,): indices into `Data.classes`."""
    rows: np.ndarray
    """Shape (len(self),): the selected indices into both arrays."""
    scoring_seed: int | None = None
    """If set, each image is scored under one fixed augmentation, drawn from this seed."""
    scoring_augmentation: Augmentation = DEFAULT_AUGMENTATION
    all_attributes: np.ndarray | None = None
    """Shape (n,): indices into `Data.attributes`. A group is the examples of one class with one attribute."""
    cached_views: ComputedInputs | None = None
    """If the inputs are a frozen backbone's features: those of n augmented images, for one view after the other."""
    all_contents: np.ndarray | None = None
    """Shape (n,): a hash of each input, for data whose rows move when an example is added."""
    possible_classes: np.ndarray | None = None
    """A mask of shape (classes,). If set, the other classes are scored with the probability zero."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: np.ndarray | slice) -> "Examples":
        """A subset. `positions` count within this selection, not within the arrays."""
        return self.with_rows(self.rows[positions])

    def with_rows(self, rows: np.ndarray) -> "Examples":
        """Other rows of the same arrays."""
        # Each step makes several, and `dataclasses.replace` takes five times as long.
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), rows=rows)
        return copy

    @property
    def kind(self) -> InputKind:
        return kind_of(self.all_inputs)

    @property
    def inputs(self) -> np.ndarray:
        """The selected inputs, of shape (len(self), ...)."""
        return np.asarray(self.all_inputs[self.rows])

    @property
    def labels(self) -> np.ndarray:
        """The selected labels, int64 of shape (len(self),)."""
        return np.asarray(self.all_labels[self.rows], dtype=np.int64)

    @property
    def contents(self) -> np.ndarray:
        """A number for each selected example, from which its own random draws are seeded."""
        return self.rows if self.all_contents is None else self.all_contents[self.rows]

    @property
    def content_order(self) -> np.ndarray:
        """Positions in an order that owes nothing to the labels. Image files are stored class by class."""
        return self.contents.argsort(kind="stable")

    @property
    def attributes(self) -> np.ndarray | None:
        """The selected attributes, int64 of shape (len(self),). None for data without groups."""
        return None if self.all_attributes is None else np.asarray(self.all_attributes[self.rows], dtype=np.int64)


Splits = dict[str, dict[str, Examples]]
"""Keyed by split, then by environment. A split with no examples is absent."""


class ShiftInfo(TypedDict):
    """How a test environment differs from the training data. A run's record keeps it, and tables group rows by it."""

    kind: str
    """Such as `rotation` or `corruption`."""
    name: str
    """The same for every severity of one shift."""
    generated: bool
    """Made by shiftsweep, rather than read from a published set."""
    severity: float | None
    standard: bool
    """False for a severity weaker than the published one."""


@dataclass(frozen=True)
class Data:
    """A loaded dataset, before it is split.

    >>> inputs, labels = np.zeros((6, 28, 28, 1), np.uint8), np.array([0, 1, 0, 1, 0, 1])
    >>> day, night = Examples(inputs, labels, np.arange(4)), Examples(inputs, labels, np.arange(4, 6))
    >>> data = Data(classes=["cat", "dog"], environments={"day": day, "night": night})
    >>> data.environments["night"].inputs.shape
    (2, 28, 28, 1)
    """

    classes: list[str]
    """The class names, in the order of the labels and of the network's outputs."""
    environments: dict[str, Examples]
    shifts: dict[str, ShiftInfo] = field(default_factory=dict)
    """By test environment. Only a shift study has these."""
    views: dict[str, Examples] = field(default_factory=dict)
    """Training environments that are transforms of the same examples, row for row. Each gets a disjoint share."""
    first_copy: np.ndarray | None = None
    """Shape (n,): for each row of the inputs, the first row with the same content. None if there are no copies."""
    attributes: list[str] = field(default_factory=list)
    """The names of what divides each class into groups, such as `land` and `water`. Empty without groups."""
    units: np.ndarray | None = None
    """Shape (n,): a number for each row's unit, such as its patient. A unit never straddles a split."""
    official: np.ndarray | None = None
    """Shape (n,): each row's official split, as an index into OFFICIAL_SPLITS."""
    ids: np.ndarray | None = None
    """Shape (n,): each row's path under the dataset's root as UTF-8 bytes, or its row number in the user's file."""
    unlabelled: dict[str, Examples] = field(default_factory=dict)
    """Further environments, which have no labels. Methods may adapt to them, and they are never scored."""

    def __post_init__(self) -> None:
        # `Examples.labels` would cut 0.7 down to the class 0.
        for name, examples in (self.environments | self.views).items():
            labels = np.asarray(examples.all_labels[examples.rows])
            if labels.dtype.kind == "f" and len(fractions := labels[labels % 1 > 0]):
                raise InputError(f"the labels of {name!r} hold fractions, such as {fractions[0]:g}. {NO_REGRESSION}")
            if labels.dtype.kind in "iuf" and len(odd := labels[~((labels >= 0) & (labels < len(self.classes)))]):
                raise InputError(
                    f"{name!r} has the label {odd[0]:g}, but a label is a position in `classes`, "
                    f"from 0 to {len(self.classes) - 1}"
                )

    @classmethod
    def of(cls, index: Index, inputs: Inputs) -> "Data":
        environments = {
            name: Examples(inputs, index.labels, rows, all_attributes=index.attributes)
            for name, rows in index.rows.items()
        }
        return cls(
            index.classes,
            environments,
            attributes=index.attribute_names,
            units=index.units,
            official=index.official,
            ids=index.ids,
        )

    def ids_of(self, rows: np.ndarray) -> np.ndarray:
        """Paths as text, or row numbers. Without `ids`, an example's id is its row of the inputs."""
        ids = np.asarray(rows if self.ids is None else self.ids[rows])
        return np.array(list(map(os.fsdecode, ids.tolist())), f"U{ids.itemsize}") if ids.dtype.kind == "S" else ids


@dataclass(frozen=True)
class Outline:
    """A dataset's size, as it is known before any download."""

    examples: dict[str, int]
    """How many each environment has."""
    classes: int
    shape: tuple[int, ...]
    """Of one example: (height, width, channels) for a uint8 image. Any other length stands for float32."""

    @property
    def count(self) -> int:
        return sum(self.examples.values())

    @property
    def kind(self) -> InputKind:
        return Images.stored_as(self.shape) if len(self.shape) == 3 else Vectors(self.shape)

    @property
    def decoded_bytes(self) -> int:
        return self.count * self.kind.stored_bytes


class Preprocessed(NamedTuple):
    """What `Dataset.fit_preprocessing` returns."""

    inputs: Inputs
    """Replaces `Examples.all_inputs` in every split, row for row."""
    fitted: dict[str, Any]
    """As JSON: all that was learned from the training examples. It is stored beside the run's weights."""


class DataChanged(InputError):
    def __init__(self) -> None:
        super().__init__("the data differs each time it is read. Is it being written, or drawn without a seed?")


class Dataset(Component):
    """The base of every dataset. If yours is three arrays, `ArrayDataset` needs less code and also finds copies.

    Fields are options in the sweep file. Three methods must be written, and usually a fourth:

    - `environments()` names the environments.
    - `identity(folders)` returns text that changes whenever the raw data does. It is part of each run's key.
    - `write(folders, entry)` leaves the decoded data as files in the folder `entry`. It runs once on each machine,
      and again after a change to the options, the identity, `version` or the file that defines your class.
    - `load(entry, seed)` opens those files in every run, and returns `Data`. It can be left out if `write` saves
      `inputs.npy` and calls `storage.index.write_index`.

    Inputs are uint8 images of shape (n, height, width, channels), which the network gets channels-first and scaled
    to [0, 1], or float32 of shape (n, ...), which it gets unchanged. Labels are integers of shape (n,).

    >>> class Stripes(Dataset):
    ...     size: int = 100
    ...
    ...     def environments(self):
    ...         return ["first", "second"]
    ...
    ...     def identity(self, folders):
    ...         return "generated"
    ...
    ...     def write(self, folders, entry):
    ...         np.save(entry / "inputs.npy", np.float32(np.arange(self.size) % 2)[:, None])
    ...
    ...     def load(self, entry, seed):
    ...         inputs, labels = np.load(entry / "inputs.npy", mmap_mode="r"), np.arange(self.size) % 2
    ...         first, second = (Examples(inputs, labels, rows) for rows in np.split(np.arange(self.size), 2))
    ...         return Data(["even", "odd"], {"first": first, "second": second})
    >>> dataset = Stripes(size=10)
    >>> entry = dataset.prepare(Folders.choose(), ["first"], ["second"])
    >>> dataset.load(entry, seed=0).environments["second"].inputs.shape
    (5, 1)
    """

    defaults: ClassVar[dict[str, Any]] = {}
    """Run settings that suit this dataset. A sweep file overrides them."""
    pools_environments: ClassVar[bool] = False
    """Whether its published baselines draw from all training environments together, as `sampler: pooled` does."""

    @abstractmethod
    def environments(self) -> list[str]:
        """The names, in table order. Called while the sweep file is checked, so it must be quick."""

    def for_environments(self, named: Collection[str]) -> Self:
        """If the data can be read in two ways, the reading that has the environments that the sweep file names."""
        return self

    def groups(self) -> dict[str, list[str]]:
        """Names that a sweep file may use for several environments at once."""
        return {}

    def has_groups(self) -> bool:
        """Whether `load` gives the examples attributes. Like `environments`, it must be quick."""
        return False

    def unlabelled_environments(self) -> list[str]:
        """The names in `Data.unlabelled`. They are not among `environments`."""
        return []

    def official_splits(self) -> dict[str, list[str]]:
        """If `load` gives `Data.official`: for `train`, `valid` and `test`, the environments that have such rows."""
        return {}

    def check(self, train_envs: list[str], test_envs: list[str]) -> None:
        """Raise ValueError if these environments cannot be trained or tested on."""

    def usual_test_envs(self) -> list[str]:
        """The default for `test_envs`."""
        return self.official_splits().get("test", [])

    def usual_train_envs(self, rest: list[str]) -> list[str]:
        """The default for `train_envs`, given the environments that are not tested."""
        return rest

    @abstractmethod
    def identity(self, folders: Folders) -> str:
        """Text that changes when the raw data does, such as a hash of its files. It must not download."""

    def training_identity(self, folders: Folders, train_envs: list[str]) -> str:
        """Like `identity`, for these environments only. While it is unchanged, stored weights are reused."""
        return self.identity(folders)

    @abstractmethod
    def write(self, folders: Folders, entry: Path) -> None:
        """Download if needed, and decode into the empty folder `entry`. All seeds share the result."""

    def load(self, entry: Path, seed: int) -> Data:
        """Open what `write` left, with memory maps for large arrays. Anything random must come from `seed`."""
        index, inputs = read_index(entry), np.load(entry / INPUTS_FILE, mmap_mode="r")
        return Data.of(index, inputs)

    def fit_preprocessing(self, entry: Path, training: Sequence[Examples]) -> Preprocessed | None:
        """Optional. Called in every run after the split, with each environment's `id_train` examples."""
        return None

    def outline(self) -> Outline | None:
        """Optional. From it, a launch estimates the disk that the cache and the results need. It must not download."""
        return None

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        """What `prepare` has still to write. Add any download to it. A launch is refused on it, so round down."""
        if not (outline := self.outline()) or folders.entry_path(self._entry_name(self.identity(folders))).is_dir():
            return DiskNeeds()
        return DiskNeeds(cache=outline.decoded_bytes)

    def own_files(self) -> list[Path]:
        """The user's files and folders that must be uploaded to a cluster."""
        return [value for _, value in self if isinstance(value, Path)]

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        """Local copies of published data to upload to a cluster, keyed by their path in its data folder."""
        return {}

    def options(self) -> dict[str, Any]:
        # Paths stay out of the key; `identity()` hashes their content.
        paths = {name for name, value in self if isinstance(value, Path)}
        return self.model_dump(mode="json", exclude_none=True, exclude=paths)

    def decoding_options(self) -> dict[str, Any]:
        """The options that `write` depends on. They are hashed into the name of the cache entry."""
        return self.options()

    def prepare(self, folders: Folders, train_envs: list[str], test_envs: list[str]) -> Path:
        """The cache entry from which `load` can read at least these environments. It is written if missing."""
        # Retry once: a download, or a file that was still being saved, changes the identity during the first try.
        with suppress(DataChanged):
            return self._decode(folders)
        return self._decode(folders)

    def _decode(self, folders: Folders) -> Path:
        return self._entry(folders, self._cache_identity(folders))

    def _cache_identity(self, folders: Folders) -> str:
        """What the cache entry is named after. It is not `identity` where that is fixed before a download."""
        return self.identity(folders)

    def _entry(self, folders: Folders, identity: str) -> Path:
        def write(entry: Path) -> None:
            self.write(folders, entry)
            if self._cache_identity(folders) != identity:
                raise DataChanged

        return folders.entry(self._entry_name(identity), write)

    def _entry_name(self, identity: str) -> str:
        kind = type(self)
        # A user's module is named after a hash of its text, so an edit to the file gives a new entry.
        source = None if is_built_in(kind) else kind.__module__
        return f"{kind.__name__}-{digest([source, self.version, self.decoding_options(), identity])}"
