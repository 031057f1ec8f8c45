"""Tensors for the network, for training and for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..base import Examples
from ..core.errors import InputError
from ..core.streams import stream, stream_seed
from ..inputs import DEFAULT_AUGMENTATION, Augmentation
from ..storage.streaming import StreamedInputs
from .augment import Augmenter, apply_augmentation, draw_augmentation, join_draws
from .features import in_cached_views
from .feed import Feed, send
from .samplers import Part, Sampler


@dataclass(frozen=True)
class UnlabelledBatch:
    """One step's inputs of the test environments. The fields and methods are as in `Batch`."""

    inputs: Tensor
    originals: Sequence[Tensor] = ()
    augmentation: Augmentation | None = None
    views: Sequence[Tensor] = ()

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def new_view(self, random: np.random.Generator, **options: Any) -> Tensor:
        return _new_view(self, random, options)


@dataclass(frozen=True)
class Batch:
    """One step's n examples, environment after environment.

    To have the network also see a second augmentation of each image:

        batch.replace(views=[batch.new_view(random)])
    """

    inputs: Tensor
    """float32 of shape (n, channels, height, width) in [0, 1] for images, or else (n, ...)."""
    labels: Tensor
    """int64 of shape (n,)."""
    sizes: list[int]
    """How many rows each environment has, in order."""
    targets: Tensor | None = None
    """Probabilities of shape (n, classes). If they are set, each risk is taken against them and not the labels."""
    views: Sequence[Tensor] = ()
    """Further versions of the same examples, each shaped like `inputs`. They go through the network too."""
    classes: int = 0
    originals: Sequence[Tensor] = ()
    """Each environment's inputs as they were before any augmentation."""
    augmentation: Augmentation | None = None
    """What `new_view` applies: the run's augmentation, or without one the default. None for data other than images."""
    attributes: Tensor | None = None
    """For data with groups, int64 of shape (n,). A group is one class with one attribute."""
    numbers: Sequence[int] = ()
    """Which of the training environments these are, counted from 0. Under `envs_per_step` they change each step."""
    environments: int = 0
    """How many training environments the run has."""
    unlabelled: UnlabelledBatch | None = None
    """For an algorithm that asks for it. It goes through the network too, and is in none of the other fields."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return replace(self, **changes)

    def select(self, *environments: int) -> Self:
        """The rows of these environments, given by their positions in this batch."""

        def rows(whole: Tensor) -> Tensor:
            parts = whole.split(self.sizes)
            return torch.cat([parts[number] for number in environments])

        return self.replace(
            inputs=rows(self.inputs),
            labels=rows(self.labels),
            sizes=[self.sizes[number] for number in environments],
            targets=None if self.targets is None else rows(self.targets),
            views=[rows(view) for view in self.views],
            originals=[self.originals[number] for number in environments],
            attributes=None if self.attributes is None else rows(self.attributes),
            numbers=[self.numbers[number] for number in environments] if self.numbers else (),
        )

    def new_view(self, random: np.random.Generator, **options: Any) -> Tensor:
        """Another augmentation of the original images. `options` change the run's, as in `flip=False`."""
        return _new_view(self, random, options)

    def tensor(self, values: Any) -> Tensor:
        """NumPy's or Python's numbers on this batch's device, without waiting for it. Floats become float32."""
        array = np.array(values)
        return send(array.astype(np.float32) if array.dtype.kind == "f" else array, self.inputs.device)


def _new_view(batch: Batch | UnlabelledBatch, random: np.random.Generator, options: dict[str, Any]) -> Tensor:
    if batch.augmentation is None:
        raise InputError(
            "`new_view` augments grey or RGB images, and these examples are not. "
            "Under `frozen: true`, a batch holds the backbone's features"
        )
    augmentation = Augmentation(**dict(batch.augmentation) | options)
    return _augmented([torch.cat(list(batch.originals))], [random], augmentation, apply_augmentation)


def scoring_batch(examples: Examples, feed: Feed) -> Tensor:
    if (seed := examples.scoring_seed) is None:
        return feed(examples)
    if examples.cached_views is not None:
        # An image's views are independent draws, so taking them in turn is as good as drawing one.
        return feed(in_cached_views(examples, examples.contents + stream_seed(seed, "scoring") % 2**16))
    inputs = feed(examples)
    # A stream for each image, so that its score depends on neither the batch nor the order.
    height, width = inputs.shape[2:]
    draws = [
        draw_augmentation(stream(seed, "scoring", name), 1, height, width, examples.scoring_augmentation)
        for name in examples.contents.tolist()
    ]
    return apply_augmentation(inputs, join_draws(draws)).contiguous(memory_format=torch.channels_last)


def training_batch(
    sampler: Sampler,
    augment: Augmentation | None,
    seed: int,
    step: int,
    feed: Feed,
    classes: int = 0,
    apply: Augmenter = apply_augmentation,
) -> Batch:
    parts = sampler.draw(seed, step)
    if is_streamed := isinstance(parts[0].pieces[0].all_inputs, StreamedInputs):
        # All parts at once, if the step before did not announce them.
        _read_ahead(parts, feed)
    pieces, sizes = _joined([piece for part in parts for piece in part.pieces]), [part.size for part in parts]
    originals = (feed(pieces[0]) if len(pieces) == 1 else torch.cat(list(map(feed, pieces)))).split_with_sizes(sizes)
    if not augment:
        inputs = torch.cat(originals)
    else:
        randoms = [stream(seed, "augment", name, step) for _, name, _ in parts]
        has_views = parts[0].pieces[0].cached_views is not None
        inputs = _drawn_views(parts, randoms, feed) if has_views else _augmented(originals, randoms, augment, apply)
    if is_streamed:
        _read_ahead(sampler.draw(seed, step + 1), feed)
    attributes = [values for piece in pieces if (values := piece.attributes) is not None]
    return Batch(
        inputs,
        feed.send(np.concatenate([piece.labels for piece in pieces])),
        sizes,
        classes=classes,
        originals=list(originals),
        augmentation=(augment or DEFAULT_AUGMENTATION) if pieces[0].kind.can_augment else None,
        attributes=feed.send(np.concatenate(attributes)) if attributes else None,
        numbers=[part.number for part in parts],
        environments=len(sampler.pools),
    )


def _joined(pieces: list[Examples]) -> list[Examples]:
    """As one piece if they lie in the same arrays, since a small model's step pays for each read."""
    first = pieces[0]
    if any(piece.all_inputs is not first.all_inputs or piece.all_labels is not first.all_labels for piece in pieces):
        return pieces
    return [first.with_rows(np.concatenate([piece.rows for piece in pieces]))]


def _read_ahead(parts: list[Part], feed: Feed) -> None:
    for part in parts:
        for piece in part.pieces:
            feed.read_ahead(piece)


def _drawn_views(parts: list[Part], randoms: list[np.random.Generator], feed: Feed) -> Tensor:
    """Each example's features in one of its cached views."""
    drawn = [
        in_cached_views(piece, random.integers(len(piece.cached_views or ()) // len(piece.all_inputs), size=len(piece)))
        for part, random in zip(parts, randoms, strict=True)
        for piece in part.pieces
    ]
    return torch.cat(list(map(feed, drawn)))


def _augmented(
    parts: Sequence[Tensor], randoms: list[np.random.Generator], augmentation: Augmentation, apply: Augmenter
) -> Tensor:
    """The parts as one batch, each augmented with its own random numbers."""
    height, width = parts[0].shape[2:]
    draws = [
        draw_augmentation(random, len(part), height, width, augmentation)
        for part, random in zip(parts, randoms, strict=True)
    ]
    # A GPU pays for each operation, whereas a CPU gains from parts that fit its cache.
    if parts[0].device.type != "cpu":
        parts, draws = [torch.cat(list(parts))], [join_draws(draws)]
    augmented = map(apply, parts, draws)
    return torch.cat([part.contiguous(memory_format=torch.channels_last) for part in augmented])
