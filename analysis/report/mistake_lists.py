"""The report's most confident errors: for each environment, a list for each column, with pictures if there are any."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ..render.entries import EMPTY, Entry, Grid, Heading
from ..render.phrases import counted, listed
from ..summary.columns import Column, short_names, without_added
from ..summary.run_data import DataAtHand
from ..summary.runs import SplitEnv
from ..summary.summarize import Summary
from .figure_choice import (
    MAX_DATA_IN_FULL,
    FigureChoice,
    chosen_data,
    chosen_environments,
    environment_title,
    runs_with_logits,
)
from .mistakes import Mistake, worst_mistakes
from .pictures import Pictures, is_on_published_data

MISTAKES_SHOWN = 8
PIXELS = 128


class ErrorDisplay(NamedTuple):
    data: DataAtHand
    asked_for: Literal["pictures", "ids"] | None
    """Unasked, the page gets no image and no name from a user's own data."""


class Card(NamedTuple):
    id: str
    label: str
    prediction: str
    confidence: str
    seeds: str
    picture: str | None
    """A data URI."""
    text: str | None


class MistakeList(NamedTuple):
    title: str
    cards: list[Card]

    @property
    def has_examples(self) -> bool:
        return any(card.picture or card.text for card in self.cards)

    @property
    def grid(self) -> Grid:
        headings = [Heading("", title) for title in ("Label", "Prediction", "Confidence", "Wrong in")]
        texts = [(card.id, [card.label, card.prediction, card.confidence, card.seeds]) for card in self.cards]
        return Grid(headings, [(name, list(map(Entry, row))) for name, row in texts], "Example's id", left=(0, 1, 2))


@dataclass
class MistakeSection:
    environments: list[tuple[str, list[MistakeList]]] = field(default_factory=list)
    """Each one's title, and a list for each column."""
    notes: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """The datasets whose errors are shown only on request."""


def mistake_section(summary: Summary, display: ErrorDisplay, everything: bool) -> MistakeSection:
    choice, plain = FigureChoice(everything), without_added(summary.columns)
    all_data, environments, notes, withheld = chosen_data(summary, choice), [], [], []
    if lacking := [column for column in plain if len(runs_with_logits(summary, column)) < len(column.usable)]:
        notes.append(f"Runs without saved logits are left out: {listed(short_names(lacking, plain))}.")
    for _, columns in all_data:
        shown = _shown(columns, choice, len(all_data) <= MAX_DATA_IN_FULL)
        found = _lists(summary, columns, shown, display)
        environments += [(environment_title(columns[0], *part), lists) for part, lists in found.lists.items() if lists]
        notes += found.notes
        withheld += [columns[0].data.dataset] * found.withholds
    return MistakeSection(environments, list(dict.fromkeys(notes)), choice.omissions, list(dict.fromkeys(withheld)))


class _Found(NamedTuple):
    lists: dict[SplitEnv, list[MistakeList]]
    notes: list[str]
    """On any ids or pictures that they lack."""
    withholds: bool


def _lists(summary: Summary, columns: Sequence[Column], shown: list[SplitEnv], display: ErrorDisplay) -> _Found:
    """Of the columns on one dataset."""
    results, name, notes, withholds = summary.results, columns[0].data.dataset, [], False
    pictures = Pictures(results, display.data, columns[0].dataset, shown, only_published=not display.asked_for)
    lists: dict[SplitEnv, list[MistakeList]] = {part: [] for part in shown}
    for column in columns:
        found = worst_mistakes(results, runs_with_logits(summary, column), shown, MISTAKES_SHOWN, display.data)
        notes += [f"A run on {name} has no ids: {cause}." for cause in found.lacking_ids]
        every = list(chain(*found.worst.values()))
        images = {} if display.asked_for == "ids" else pictures.of(every)
        if not display.asked_for and any(each.place not in images and _has_private_id(each) for each in every):
            withholds = True
            continue
        for part, mistakes in found.worst.items():
            lists[part].append(MistakeList(column.title, [_card(each, images.get(each.place)) for each in mistakes]))
    notes += [f"Pictures would come from the data of {name}, but {each}." for each in pictures.obstacles]
    return _Found(lists, notes, withholds)


def _has_private_id(mistake: Mistake) -> bool:
    """A row's number says nothing. A number that the user's code or file gave may be a patient's."""
    spec = mistake.run.spec
    is_row = isinstance(mistake.id, int) and spec is not None and not spec.dataset.sources
    return not (mistake.id is None or is_row or is_on_published_data(mistake.run))


def _shown(columns: Sequence[Column], choice: FigureChoice, has_room: bool) -> list[SplitEnv]:
    shown = [("ood_test", env) for env in chosen_environments(columns, "ood_test", choice)]
    if shown and not (has_room or choice.everything):
        choice.omit("Only test environments are shown.")
        return shown
    return shown + [
        (split, env) for split in ("ood_valid", "id_valid") for env in chosen_environments(columns, split, choice)
    ]


def _card(mistake: Mistake, example: np.ndarray | str | None) -> Card:
    # A file's name need not be valid Unicode.
    name = EMPTY if mistake.id is None else str(mistake.id).encode(errors="replace").decode()
    percent = f"{100 * mistake.confidence:.1f}%"
    return Card(
        name,
        mistake.label,
        mistake.prediction,
        ">99.9%" if percent == "100.0%" else percent,
        EMPTY if mistake.id is None else f"{mistake.wrong_in} of {counted(mistake.scored_in, 'seed')}",
        _data_uri(example) if isinstance(example, np.ndarray) else None,
        example if isinstance(example, str) else None,
    )


def _data_uri(pixels: np.ndarray) -> str:
    """Two channels become red and green, and of more than three the first are shown."""
    channels = pixels.shape[-1]
    padded = np.pad(pixels[..., :3], ((0, 0), (0, 0), (0, max(0, 3 - channels))))
    image = Image.fromarray(pixels[..., 0] if channels == 1 else padded)
    image.thumbnail((PIXELS, PIXELS))
    # JPEG would blur the few pixels of a small image.
    kind = "png" if max(image.size) < PIXELS // 2 else "jpeg"
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
