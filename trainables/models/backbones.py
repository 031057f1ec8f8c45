"""What pretrained networks share, and those from timm."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator
from torch import Tensor, nn

from ...datasets.core.errors import InputError, nearest
from ...datasets.core.options import digest
from ...datasets.inputs import Images, InputKind
from ...datasets.storage.folders import Folders
from .base import Model, ModelWithDropout, Network, image_chunk, require_images
from .hub import require_package
from .partial import Lora, load_under_adapters, with_last_blocks, with_lora
from .small import MLP, Head
from .timm_arguments import arguments_as_trained, checked_arguments, require_pretrained_layers

DROP_RATE = r"\w*drop\w*_rate"
WEIGHTS_FILE = "weights.safetensors"


class Normalize(nn.Module):
    """Standardise as the backbone was trained. One grey channel broadcasts to three."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def _named_head(value: Any) -> Any:
    return {"use": value} if isinstance(value, str) else value


def _rank_alone(value: Any) -> Any:
    return value if value is None or isinstance(value, dict | Lora) else {"rank": value}


class Backbone(ModelWithDropout):
    """A network under a new linear layer. If it is `frozen`, `build` makes only the head, for its features."""

    pretrained: bool = True
    """Start from pretrained weights, and standardise the pixels as they expect."""
    freeze_bn: bool | None = None
    """Keep batch norm's running statistics fixed. By default, on when `pretrained`."""
    frozen: bool = False
    """Pass each example through the backbone once, cache its features, and train only a head on them."""
    head: Annotated[Head | None, BeforeValidator(_named_head, Head | Literal["mlp"] | None)] = None
    """With `frozen`: a head with hidden layers, such as {use: mlp, depth: 1}. Without one, it is a linear probe."""
    views: int | None = Field(default=None, ge=1, le=100)
    """With `frozen` and `augment`: how many augmented views of each image are cached. By default 4."""
    lora: Annotated[Lora | None, BeforeValidator(_rank_alone, Lora | int | None)] = None
    """Train only the head and low-rank adapters: their rank, or options such as {rank: 8, alpha: 16}."""
    trainable_blocks: int | None = Field(default=None, ge=1)
    """Train only this many of the backbone's last blocks, and what follows them."""

    @model_validator(mode="after")
    def _check_options_apply(self) -> Self:
        if not self.frozen and (self.head or self.views):
            raise ValueError(f"`{'head' if self.head else 'views'}` needs `frozen: true`")
        if len(parts := [name for name in ("frozen", "lora", "trainable_blocks") if getattr(self, name)]) > 1:
            raise ValueError(f"`{parts[0]}` and `{parts[1]}` both say what trains; set `{parts[1]}` to null")
        if self.trains_in_part and not self.pretrained:
            raise ValueError(f"with `{parts[0]}` the rest would stay random, so set `pretrained: true`")
        if self.lora:
            require_package("peft", "`lora`")
        return self

    @property
    @abstractmethod
    def title(self) -> str:
        """For messages."""

    @abstractmethod
    def _with_linear_layer(self, shape: tuple[int, ...], classes: int) -> Network:
        """With random weights. Its body is a `Sequential`."""

    @abstractmethod
    def _pretrained_part(self, network: Network) -> nn.Module: ...

    @abstractmethod
    def _download(self, entry: Path) -> None:
        """Write WEIGHTS_FILE."""

    @property
    def freezes_bn(self) -> bool:
        return self.frozen or (self.pretrained if self.freeze_bn is None else self.freeze_bn)

    @property
    def trains_in_part(self) -> bool:
        """The rest of the backbone is then not among a run's weights."""
        return bool(self.lora or self.trainable_blocks)

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = super().options() | {"freeze_bn": self.freezes_bn}
        if not self.frozen:
            del options["frozen"]
        if self.lora:
            options["lora"]["alpha"] = float(self.lora.alpha or self.lora.rank)
        return options | {"head": self.head.options()} if self.head else options

    def usual_settings(self) -> dict[str, Any]:
        return {"optimizer": "adamw", "lr": 3e-4} if self.lora else {}

    def build(self, shape: tuple[int, ...], classes: int) -> Network:
        if self.frozen:
            return self._head_model().build(shape, classes)
        network = self._with_linear_layer(shape, classes)
        if self.lora:
            with_lora(network, self.lora)
        elif self.trainable_blocks:
            with_last_blocks(network, self.trainable_blocks, self.example(Images(shape)))
        return network

    def example(self, inputs: InputKind) -> Tensor:
        """A batch that the backbone takes, if the dataset's inputs are of this kind."""
        return inputs.example()

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        return self._head_model().chunk(shape) if self.frozen else None

    def alone(self) -> Self:
        """Without the options that only concern the head. It is equal for models that have the same features."""
        return self.model_copy(update={"head": None, "views": None, "dropout": 0, "freeze_bn": None})

    def extractor(self, inputs: InputKind, entry: Path | None) -> nn.Module:
        """From a batch to a frozen backbone's features. `entry` is from `prepare`; None gives fixed random weights."""
        shape = inputs.shape
        lacks_blue = self.pretrained and len(shape) == 3 and shape[0] == 2
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = self._with_linear_layer((3, *shape[1:]) if lacks_blue else shape, 1)
        if entry:
            self.load_pretrained(network, entry)
        add_blue = [nn.ZeroPad3d((0, 0, 0, 0, 0, 1))] if lacks_blue else []
        return nn.Sequential(*add_blue, network.body).requires_grad_(False).eval()

    def prepare(self, folders: Folders) -> Path | None:
        name = self.weights_name()
        return folders.entry(name, self._download) if name else None

    def load_pretrained(self, network: Network, entry: Path) -> None:
        load_under_adapters(self._pretrained_part(network), self._read_weights(entry))

    def _read_weights(self, entry: Path) -> dict[str, Tensor]:
        from safetensors.torch import load_file

        return load_file(entry / WEIGHTS_FILE)

    def _head_model(self) -> MLP:
        head = self.head or MLP.model_validate({"depth": 0})
        return head.model_copy(update={"dropout": self.feature_dropout})


class TimmBackbone(Backbone):
    @model_validator(mode="after")
    def _check_drop_rates_apply(self) -> Self:
        if self.frozen and (rates := [name for name in self.timm_arguments if re.fullmatch(DROP_RATE, name)]):
            raise ValueError(f"a frozen backbone never trains, so `{min(rates)}` would do nothing. Use `dropout`")
        return self

    @property
    @abstractmethod
    def timm_name(self) -> str: ...

    @property
    def timm_arguments(self) -> dict[str, Any]:
        return {}

    @property
    def title(self) -> str:
        return self.timm_name

    def _with_linear_layer(self, shape: tuple[int, ...], classes: int) -> Network:
        import timm

        require_images(self.timm_name, shape)
        if self.pretrained and shape[0] not in (1, 3):
            raise InputError(f"pretrained weights need 1 or 3 channels, not {shape[0]}; set `pretrained: false`")
        channels = 3 if self.pretrained else shape[0]
        backbone = timm.create_model(self.timm_name, num_classes=0, in_chans=channels, **self.timm_arguments)
        trained_on = timm.data.resolve_model_data_config(backbone)
        normalize = Normalize(trained_on["mean"], trained_on["std"]) if self.pretrained else nn.Identity()
        body = nn.Sequential(normalize, backbone).eval()
        with torch.no_grad(), _stages_passed(backbone) as stages:
            try:
                width = body(Images(shape).example()).shape[1]
            except (AssertionError, RuntimeError) as error:
                size = self.timm_arguments.get("img_size", trained_on["input_size"][-1])
                fixed = getattr(backbone, "pretrained_cfg", {}).get("fixed_input_size")
                hint = f"try `image_size: {size}`" + (f", or `img_size: {shape[-1]}` in the model" if fixed else "")
                raise InputError(f"{self.timm_name} cannot take {shape}; {hint} ({error})") from None
        layer_names = [f"1.{name}" for name in stages if stages.count(name) == 1]
        return Network(body, nn.Linear(width, classes), self.freezes_bn, self.feature_dropout, layer_names)

    def weights_name(self) -> str | None:
        if not self.pretrained:
            return None
        arguments = self._weights_arguments()
        return f"weights-{self.timm_name}" + (f"-{digest(arguments)}" if arguments else "")

    def _weights_arguments(self) -> dict[str, Any]:
        """timm fits the weights to arguments such as `img_size`. A sweep over drop rates needs only one copy."""
        return {name: value for name, value in self.timm_arguments.items() if not re.fullmatch(DROP_RATE, name)}

    def _download(self, entry: Path) -> None:
        import timm
        from safetensors.torch import save_file

        arguments = self._weights_arguments()
        try:
            backbone = timm.create_model(self.timm_name, pretrained=True, num_classes=0, **arguments)
        except Exception as error:
            if arguments and "state_dict" in str(error):
                raise InputError(
                    f"the weights timm/{self.timm_name} do not fit a network with {arguments}: {str(error)[:300]}\n"
                    "Leave out the argument that changes its layers, or set `pretrained: false`."
                ) from None
            raise InputError(
                f"could not get the weights timm/{self.timm_name} from Hugging Face: {error}\n"
                "Run once with a network connection, or set `pretrained: false`."
            ) from None
        weights = {name: tensor.contiguous().clone() for name, tensor in backbone.state_dict().items()}
        save_file(weights, entry / WEIGHTS_FILE)

    def _pretrained_part(self, network: Network) -> nn.Module:
        return network.body.get_submodule("1")


def frozen_backbone(model: Model) -> Backbone | None:
    """The model itself, if its runs train on cached features."""
    return model if isinstance(model, Backbone) and model.frozen else None


@contextmanager
def _stages_passed(backbone: nn.Module) -> Iterator[list[str]]:
    """Yields a list that gets the name of the stem, and of each stage, whenever it puts out a tensor."""
    info = getattr(backbone, "feature_info", [])
    names = [stage["module"] for stage in getattr(info, "info", info)]
    # timm lists the stem of a ResNet, but not that of a ConvNeXt or a transformer.
    names += [stem for stem in ("stem", "patch_embed") if names and not names[0].startswith(stem)]
    passed: list[str] = []

    def note(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            passed.append(name)

    with ExitStack() as hooks:
        for name, layer in backbone.named_modules():
            if name and name in names:
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        yield passed


class Timm(TimmBackbone):
    """Any network that timm knows. Further keys, such as `img_size`, are arguments of that network."""

    model_config = ConfigDict(extra="allow")

    name: str
    """timm's name for the network, such as `convnext_tiny`, optionally with a tag for its weights."""

    @field_validator("name")
    @classmethod
    def _with_its_weights_tag(cls, name: str) -> str:
        """timm's default weights for a name change between releases, and the key must say which are meant."""
        import timm

        architecture = name.partition(".")[0]
        if not timm.is_model(architecture):
            meant = nearest(architecture, timm.list_models(), abbreviated=True)
            raise ValueError(f"timm has no model {name!r}" + (f"; did you mean {meant!r}?" if meant else ""))
        try:
            weights = timm.models.get_pretrained_cfg(name)
        except RuntimeError:
            tags = ", ".join(timm.list_pretrained(f"{architecture}.*"))
            raise ValueError(f"timm has no weights {name!r}. It has: {tags or 'none'}") from None
        return f"{architecture}.{weights.tag}" if weights and weights.tag else architecture

    @model_validator(mode="after")
    def _with_typed_arguments(self) -> Self:
        """Those that the weights need are filled in, so that the key says which network was built."""
        trained, given = self._arguments_as_trained(), self.timm_arguments
        # A null keeps timm's own default. That is also how a stored run that lacks the argument is built again.
        kept = {name: given.pop(name, value) for name, value in trained.items() if given.get(name) in (None, value)}
        arguments = checked_arguments(self.name, given, list(type(self).model_fields))
        if self.pretrained:
            require_pretrained_layers(self.name, arguments)
        object.__setattr__(self, "__pydantic_extra__", kept | arguments)
        return self

    def _arguments_as_trained(self) -> dict[str, Any]:
        return arguments_as_trained(self.name) if self.pretrained else {}

    def _weights_arguments(self) -> dict[str, Any]:
        trained, arguments = self._arguments_as_trained(), super()._weights_arguments()
        return {name: value for name, value in arguments.items() if value not in (None, trained.get(name))}

    @property
    def timm_arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def timm_name(self) -> str:
        return self.name


class ResNet18(TimmBackbone):
    """ResNet-18. Its pretrained weights are torchvision's first, from ImageNet-1k."""

    name: ClassVar[str] = "resnet18.tv_in1k"

    @property
    def timm_name(self) -> str:
        return self.name

    def chunk(self, shape: tuple[int, ...]) -> int | None:
        return image_chunk(shape, 16 * 224 * 224) if self.freezes_bn and not self.frozen else super().chunk(shape)


class ResNet50(ResNet18):
    """ResNet-50. Its pretrained weights are torchvision's first, from ImageNet-1k."""

    name: ClassVar[str] = "resnet50.tv_in1k"
