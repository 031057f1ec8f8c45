"""The images or texts of wrong predictions. They are taken only from data that gives the labels that the run stored."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...datasets import inputs
from ...datasets.core.errors import InputError
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from ..summary.ids import read_ids
from ..summary.run_data import DataAtHand, dataset_of, splits_again
from ..summary.runs import Labels, ScoredRun, SplitEnv, read_labels, read_run
from .mistakes import Mistake, Place

if TYPE_CHECKING:
    from ...datasets.base import Data, Splits

FILE_PIXELS = 128
TEXT_CHARACTERS = 500
Images = dict[Place, np.ndarray | str]
"""Each is uint8 of shape (height, width, channels), or a text."""


def is_on_published_data(run: ScoredRun) -> bool:
    """Imported predictions do not say what their data is."""
    with suppress(InputError):
        kind = dataset_of(run).kind if run.spec else None
        return bool(kind and kind.__module__.startswith("shiftsweep.datasets.builtin."))
    return False


class Pictures:
    """For the runs on one dataset, in the environments that are `shown`."""

    def __init__(
        self, results: Results, data: DataAtHand, dataset: str, shown: Sequence[SplitEnv], only_published: bool
    ) -> None:
        self.results, self.data, self.dataset, self.shown = results, data, dataset, shown
        self.only_published = only_published
        self.obstacles: list[str] = []
        """Why images were not found, as clauses about their data."""

    def of(self, mistakes: Iterable[Mistake]) -> Images:
        """Those that are found. There are none if the data is neither images nor text."""
        by_run: dict[str, list[Mistake]] = {}
        for mistake in mistakes:
            by_run.setdefault(mistake.run.key, []).append(mistake)
        images: Images = {}
        for own in by_run.values():
            try:
                images |= self._of_trained(own) if own[0].run.spec else self._of_imported(own)
            except (InputError, OSError) as error:
                self.obstacles.append(str(error).splitlines()[0].rstrip("."))
        return images

    def _of_trained(self, mistakes: list[Mistake]) -> Images:
        """By row and not by id, since the files may have been renamed, even to one another's names."""
        if not self._may_show(run := mistakes[0].run):
            return {}
        labels, error = self._labels(run), InputError("it does not give the stored labels in their order")
        for data in self._copies(run, run.seed):
            try:
                if splits := splits_again(data, run, labels):
                    return _images(splits, mistakes)
            except InputError as unreadable:
                # Another copy may have the pixels, where this one streams them from files that are gone.
                error = unreadable
        raise error

    def _of_imported(self, mistakes: list[Mistake]) -> Images:
        """From the data of a trained run that has these ids in these classes, or else from the files that they name."""
        if mistakes[0].id is None:
            return {}
        for source in self._trained_runs:
            with suppress(InputError):
                for data in self._copies(source, mistakes[0].run.seed) if self._may_show(source) else ():
                    if splits := self._by_ids(data, mistakes[0].run):
                        return _images(splits, mistakes)
        if self.only_published:
            return {}
        return {each.place: image for each in mistakes if (image := self._file(each.id)) is not None}

    def _may_show(self, run: ScoredRun) -> bool:
        return (is_on_published_data(run) or not self.only_published) and not dataset_of(run).is_table

    def _labels(self, run: ScoredRun) -> Labels:
        return {
            split: {env: labels for env, labels in envs.items() if (split, env) in self.shown}
            for split, envs in read_labels(self.results, run).items()
        }

    def _copies(self, source: ScoredRun, seed: int) -> "Iterator[Data]":
        spec, shown = source.spec, {env for _, env in self.shown}
        assert spec
        tested = [env for env in spec.test_envs + spec.valid_envs if env in shown]
        return (opener(seed) for opener in self.data.openers(dataset_of(source), spec.train_envs, tested))

    def _by_ids(self, data: "Data", run: ScoredRun) -> "Splits | None":
        ids, splits = read_ids(self.results, run), {}
        for split, envs in self._labels(run).items():
            environments, found = data.views if data.views and split.startswith("id_") else data.environments, {}
            for env, labels in envs.items():
                if env not in environments:
                    return None
                known = data.ids_of(environments[env].rows).tolist()
                positions = {each: position for position, each in enumerate(known)}
                if not positions.keys() >= set(wanted := ids[split][env].tolist()):
                    return None
                found[env] = environments[env].take(np.array([positions[each] for each in wanted]))
                if not np.array_equal(np.take(data.classes, found[env].labels), np.take(run.classes, labels)):
                    return None
            splits[split] = found
        return splits

    @cached_property
    def _trained_runs(self) -> list[ScoredRun]:
        """A few that have this dataset's label."""
        planned = {
            (launch.name, run.held_out): run
            for launch in self.results.launches()
            for run in launch.runs
            if run.dataset == self.dataset and not (launch.is_imported or run.imported or run.searching)
        }
        found = []
        for run in planned.values():
            with suppress(ResultsError):
                found.append(read_run(self.results, run))
        return [run for run in found if run.spec]

    def _file(self, name: str | int | None) -> np.ndarray | None:
        """An image in the data folder, or in its folder for this dataset. An id cannot name one outside."""
        if not isinstance(name, str):
            return None
        folder = self.data.folders.data
        from ...datasets.images.decoding import Decoding, read_image

        for path in (Path(name), Path(self.dataset, name)):
            with suppress(InputError, OSError, ValueError):
                if not path.is_absolute() and ".." not in path.parts:
                    return read_image((folder / path).read_bytes(), Decoding(FILE_PIXELS, first_page=True)).pixels
        return None


def _images(splits: "Splits", mistakes: list[Mistake]) -> Images:
    images: Images = {}
    for mistake in mistakes:
        examples = splits[mistake.place.split][mistake.place.env]
        if isinstance(examples.kind, inputs.Images):
            images[mistake.place] = examples.take(np.array([mistake.place.row])).inputs[0]
        elif isinstance(examples.kind, inputs.Texts):
            texts = examples.take(np.array([mistake.place.row])).inputs[0]
            images[mistake.place] = "\n\n".join(_shortened(text) for text in texts)
    return images


def _shortened(text: str) -> str:
    return " ".join(text[:TEXT_CHARACTERS].split()) + " …" * (len(text) > TEXT_CHARACTERS)
