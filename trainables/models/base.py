"""What every model and network offers. A `Model` holds typed options, and builds a `Network` from them."""

import inspect
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from pydantic import Field
from torch import Tensor, nn

from ...datasets.base import Dataset
from ...datasets.core.errors import InputError
from ...datasets.core.options import Component
from ...datasets.inputs import InputKind, Inputs, Texts, kind_of
from ...datasets.storage.folders import Folders

BATCH_NORM = nn.modules.batchnorm._BatchNorm
WEIGHT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Network(nn.Module):
    """A classifier in two parts, so that an algorithm can see its features.

    `body` maps a batch of inputs to features of shape (n, width), and `head` maps those to logits of shape
    (n, classes). With `freeze_bn`, batch norm keeps its running statistics while training; its scale and shift
    are still learned.

    Calling it returns the logits first, then the features. A subclass's `forward` must keep that order.

        network = Network(nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU()), nn.Linear(32, 10))
        logits, features = network(torch.rand(5, 1, 28, 28))  # (5, 10) and (5, 32)

    `feature_dropout` is the share of the features that are dropped in training. `layer_names` names the parts of
    `body` whose outputs an algorithm gets as its intermediate layers. For a `Sequential` body, the default is the
    input of each later convolution or linear layer, and the features.
    """

    feature_dropout: float = 0
    context_size: int | None = None
    """Set it if a prediction depends on the other examples of its batch. The network is then scored on shuffled
    batches of this size, each from one environment."""
    reads_batch: bool = False
    """A prediction depends on the other examples that are scored. It is found by trying, as is the next."""
    draws_in_scoring: bool = False
    is_built_in: bool = False
    """It has none of the user's code, so scoring is known to leave it unchanged."""

    def __init__(
        self,
        body: nn.Module,
        head: nn.Module,
        freeze_bn: bool = False,
        feature_dropout: float = 0,
        layer_names: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.body, self.head, self.freeze_bn = body, head, freeze_bn
        self.feature_dropout, self.layer_names = feature_dropout, list(layer_names)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of shape (n, classes), then features of shape (n, width)."""
        return self.outputs_from(self.body(inputs))

    def outputs_from(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of `forward`, after the body. Overriding only this keeps the body on the fast paths."""
        if self.feature_dropout:
            features = nn.functional.dropout(features, self.feature_dropout, self.training)
        return self.head(features), features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_bn:
            for module in self.modules():
                if isinstance(module, BATCH_NORM):
                    module.eval()
        return self


class Model(Component):
    """Extend it and define `build`. Its typed fields are its options in the sweep file, and can be swept.

        class Narrow(Model):  # model: {use: ./idea.py:Narrow, width: 16}
            width: int = 8

            def build(self, shape, classes):
                body = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), self.width), nn.Tanh())
                return Network(body, head=nn.Linear(self.width, classes))

    Images arrive as float32 of shape (n, channels, height, width), with pixels in [0, 1] that are not normalised.
    If the network needs them standardised, make that its first layer. They are channels-last in memory, so flatten
    them with `reshape` or `nn.Flatten`, not `view`. Other inputs arrive as float32 with the values that they have
    in the data.
    """

    @abstractmethod
    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        """A new network, on the CPU, with one logit for each of `classes`.

        `shape` is that of one example: (channels, height, width) for an image. The global random generators are
        seeded before the call, so a seed always gives the same initial weights.
        """

    def build_for(self, inputs: InputKind, classes: Sequence[str]) -> Network:
        """What a run calls. Override it if the network depends on the kind of input, or on the names of the classes."""
        return self.build(inputs.shape, len(classes))

    def usual_settings(self) -> dict[str, Any]:
        """Run settings that suit this model. They replace the dataset's defaults, and a sweep file overrides them."""
        return {}

    def suited(self, dataset: Dataset) -> Dataset:
        """The dataset, with any options that this model prefers and the sweep file leaves open."""
        return dataset

    def encode(self, inputs: Inputs) -> Inputs:
        """What the network gets in place of a dataset's texts, row for row. Other inputs reach it as they are."""
        if isinstance(kind_of(inputs), Texts):
            raise InputError(f"{type(self).__name__} cannot read text. Use `model: {{use: huggingface, name: NAME}}`")
        return inputs

    def weights_name(self) -> str | None:
        """The name of the cache folder that `prepare` makes, or None without pretrained weights."""
        return None

    def prepare(self, folders: Folders) -> Path | None:
        """Fetch pretrained weights into the cache, before any trial starts, and return their folder."""
        return None

    def load_pretrained(self, network: Network, entry: Path) -> None:
        """Load the weights in `entry`, this node's copy of the folder from `prepare`, into a network from `build`."""

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        """How many examples a CPU core takes at a time, or None to keep the batch whole.

        It applies only to a network whose layers are all known to treat each example by itself.
        """
        return None


def require_images(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise InputError(
            f"{name} needs images, but an example has shape {shape}. Use `model: mlp`, or save images as uint8"
        )
    require_channels_first(shape)


def require_channels_first(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[0] > 4 >= shape[2]:
        raise InputError(
            f"an example of shape {shape} looks like (height, width, channels), so a convolution would take its "
            "height for colour. Save the images as uint8, or save floats as .transpose(0, 3, 1, 2)"
        )


def image_chunk(shape: tuple[int, ...], pixels: int) -> int:
    """How many images have about `pixels` in all. Small chunks keep a layer's output in the processor's cache."""
    return max(1, pixels // math.prod(shape[1:]))


class ModelWithDropout(Model):
    """Its `build` passes `feature_dropout` on to its `Network`."""

    dropout: float = Field(default=0, ge=0, lt=1)
    """The share of the features, the last layer's inputs, that are dropped at each training step."""

    @property
    def feature_dropout(self) -> float:
        return 0 if self._has_own_dropout() else self.dropout

    def options(self) -> dict[str, Any]:
        options = super().options()
        if not (self.dropout or self._has_own_dropout()):
            del options["dropout"]
        return options

    def _has_own_dropout(self) -> bool:
        """A subclass that declares the option itself also applies it itself, and it must not act twice."""
        declarers = [kind for kind in type(self).__mro__ if "dropout" in inspect.get_annotations(kind)]
        return declarers != [ModelWithDropout]


def layers_of(network: Network) -> list[nn.Module]:
    if network.layer_names:
        return [network.body.get_submodule(name) for name in network.layer_names]
    children = list(network.body) if isinstance(network.body, nn.Sequential) else []
    weighted = [position for position, child in enumerate(children) if isinstance(child, WEIGHT_LAYERS)]
    return [*(children[position - 1] for position in weighted[1:]), network.body]


def recording_layers(network: Network, wanted: bool = True) -> AbstractContextManager[Callable[[], list[Tensor]]]:
    """Yields a function that gives the layers' outputs in the calling thread since it was last called."""
    return _recording(network) if wanted else nullcontext(list)


@contextmanager
def _recording(network: Network) -> Iterator[Callable[[], list[Tensor]]]:
    recorded: dict[int, list[Tensor]] = {}

    def record(layer: nn.Module, inputs: object, output: Tensor) -> None:
        recorded.setdefault(threading.get_ident(), []).append(output.float())

    with ExitStack() as hooks:
        for layer in layers_of(network):
            hooks.enter_context(layer.register_forward_hook(record))
        yield lambda: recorded.pop(threading.get_ident(), [])
