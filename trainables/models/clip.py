"""CLIP's image tower, under a head that starts from the text tower's embeddings of the class names."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationInfo, field_validator, model_validator
from torch import Tensor, nn
from tqdm import tqdm

from ...datasets.base import Dataset
from ...datasets.core.errors import InputError, nearest
from ...datasets.core.options import Paths, Texts, digest
from ...datasets.images.dataset import ImageDataset
from ...datasets.storage.folders import Folders, link_or_copy
from . import hub
from .backbones import WEIGHTS_FILE, Backbone, Normalize
from .base import Network, require_images

HEAD_FILE = "head.safetensors"
USUAL_TEMPLATES = ("a photo of a {}.",)
IMAGENET_TEMPLATES = ("imagenet",)


class Resize(nn.Module):
    """As Pillow does it for CLIP: bicubic, one side after the other in 8 bits, and then a centre crop."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        if (sides := images.shape[2:]) == (self.size, self.size):
            return images
        height, width = (self.size * side // min(sides) for side in sides)
        for size in ((sides[0], width), (height, width)):
            images = nn.functional.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)
            images = images + ((255 * images).round() / 255 - images).detach()
        top, left = (round((side - self.size) / 2) for side in (height, width))
        return images[:, :, top : top + self.size, left : left + self.size]


class UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features)


class Clip(Backbone):
    """Radford et al. 2021, from open_clip. With `max_steps: 0` it classifies zero-shot."""

    name: str
    """open_clip's name for the network, such as ViT-B-32-quickgelu."""
    weights: str = "openai"
    """open_clip's tag for its weights, such as laion2b_s34b_b79k, or the path of a checkpoint."""
    revision: str | None = None
    """A commit, branch or tag. The key holds the commit. By default that of `main` when they were first used."""
    templates: Texts = Field(default=USUAL_TEMPLATES, min_length=1)
    """Prompts in which {} stands for a class's name. Their embeddings are averaged. `imagenet` gives CLIP's 80."""
    class_names: dict[str, str] | None = None
    """What the prompts call some classes, as in {back_pack: backpack}. By default their names, with spaces for `_`."""

    _file: Path | None = PrivateAttr(None)

    @field_validator("templates")
    @classmethod
    def _have_a_place_for_the_class(cls, templates: tuple[str, ...]) -> tuple[str, ...]:
        templates = tuple(each.replace("{class}", "{}") for each in templates)
        if templates != IMAGENET_TEMPLATES and (bare := [each for each in templates if "{}" not in each]):
            raise ValueError(f"{bare[0]!r} has no {{}} for the name of the class")
        return templates

    @model_validator(mode="wrap")
    @classmethod
    def _pinned(cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        model, paths = validate(given), info.context or Paths()
        hub.require_package("open_clip", "`use: clip`")
        import open_clip

        name = model.name.replace("/", "-")
        if name not in open_clip.list_models() or "vision_cfg" not in open_clip.get_model_config(name):
            meant = nearest(name, open_clip.list_models())
            raise ValueError(f"open_clip has no model {name!r}" + (f"; did you mean {meant!r}?" if meant else ""))
        if not model.pretrained:
            raise ValueError("CLIP is always pretrained")
        if model.weights == hub.LOCAL:
            return model
        if model.weights.startswith((".", "/", "~")):
            if not (file := paths.resolve(model.weights)).is_file():
                raise ValueError(f"there is no file {file}")
            model = model.model_copy(update={"name": name, "weights": hub.LOCAL, "revision": hub.content_of([file])})
            model._file = file
            return model
        if not (described := open_clip.get_pretrained_cfg(name, model.weights)).get("hf_hub"):
            tags = ", ".join(open_clip.list_pretrained_tags_by_model(name))
            raise ValueError(f"open_clip has no weights {model.weights!r} for {name}. It has: {tags or 'none'}")
        # With plain GELU such weights would load, and give other features.
        if described.get("quick_gelu") and not open_clip.get_model_config(name).get("quick_gelu"):
            name += "-quickgelu"
        revision = hub.commit_of(described["hf_hub"].rpartition("/")[0], model.revision, paths)
        return model.model_copy(update={"name": name, "revision": revision})

    @property
    def title(self) -> str:
        return f"CLIP {self.name} ({self._file or self.weights})"

    @property
    def has_zero_shot_head(self) -> bool:
        return not self.head

    def usual_settings(self) -> dict[str, Any]:
        """Rates that suit a ResNet would undo the pretraining."""
        usual = {"optimizer": "adamw", "lr_schedule": "cosine", "weight_decay": 0.1, "clip_grad_norm": 1}
        return {} if self.frozen else usual | {"lr": 1e-4 if self.lora else 1e-5}

    def suited(self, dataset: Dataset) -> Dataset:
        if not isinstance(dataset, ImageDataset):
            return dataset
        crops = self._described().get("resize_mode", "shortest") == "shortest"
        usual = {"image_size": self._image_size(), "resize": "crop" if crops else "squeeze"}
        return dataset.model_copy(update={name: usual[name] for name in usual.keys() - dataset.model_fields_set})

    def alone(self) -> Self:
        return super().alone().model_copy(update={"templates": USUAL_TEMPLATES, "class_names": None})

    def _with_linear_layer(self, shape: tuple[int, ...], classes: int) -> Network:
        import open_clip

        require_images("CLIP", shape)
        if shape[0] not in (1, 3):
            raise InputError(f"CLIP needs 1 or 3 channels, not {shape[0]}")
        described = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD} | self._described()
        normalize = Normalize(described["mean"], described["std"])
        body = nn.Sequential(Resize(self._image_size()), normalize, self._both_towers().visual, UnitLength())
        head = nn.Linear(open_clip.get_model_config(self.name)["embed_dim"], classes)
        return Network(body, head, self.freezes_bn, self.feature_dropout)

    def _pretrained_part(self, network: Network) -> nn.Module:
        return network.body.get_submodule("2")

    def weights_name(self) -> str:
        return hub.entry_name(f"{self.name}-{self.weights}", str(self.revision))

    def with_zero_shot_head(self, folders: Folders, classes: Sequence[str]) -> Path | None:
        """The cache entry that a run starts from. A `head` of the user's choice starts at random."""
        from safetensors.torch import save_file

        if not self.has_zero_shot_head:
            return None
        prompts = self._prompts(classes)

        def write(entry: Path) -> None:
            weights = self.prepare(folders)
            assert weights
            save_file(self._zero_shot_head(weights, prompts), entry / HEAD_FILE)
            if not self.frozen:
                link_or_copy(weights / WEIGHTS_FILE, entry / WEIGHTS_FILE)

        return folders.entry(f"zero-shot-{digest([self.weights_name(), prompts, self.frozen])}", write)

    def load_pretrained(self, network: Network, entry: Path) -> None:
        from safetensors.torch import load_file

        if (entry / WEIGHTS_FILE).exists():
            super().load_pretrained(network, entry)
        if (entry / HEAD_FILE).exists():
            network.head.load_state_dict(load_file(entry / HEAD_FILE))

    def _read_weights(self, entry: Path) -> dict[str, Tensor]:
        stored = super()._read_weights(entry)
        return {name.removeprefix("visual."): each for name, each in stored.items() if name.startswith("visual.")}

    def _prompts(self, classes: Sequence[str]) -> list[list[str]]:
        """For each class."""
        given, templates = self.class_names or {}, self.templates
        if unknown := given.keys() - set(classes):
            raise InputError(f"`class_names` has {min(unknown)!r}, but the classes are {', '.join(classes[:20])}")
        names = [given.get(name, name.replace("_", " ")) for name in classes]
        if templates in (USUAL_TEMPLATES, IMAGENET_TEMPLATES) and not given and all(map(_is_code, names)):
            raise InputError(
                f"CLIP would be asked for 'a photo of a {names[0]}'. Name the classes in the model, as in "
                f"`class_names: {{{classes[0]}: dog}}`, or give `templates` such as ['the number {{}}.']"
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"CLIP could not tell apart two classes that are both called {twice[0]!r}")
        if templates == IMAGENET_TEMPLATES:
            from open_clip import OPENAI_IMAGENET_TEMPLATES

            return [[template(name) for template in OPENAI_IMAGENET_TEMPLATES] for name in names]
        return [[template.replace("{}", name) for template in templates] for name in names]

    @torch.no_grad()
    def _zero_shot_head(self, entry: Path, prompts: list[list[str]]) -> dict[str, Tensor]:
        import open_clip

        model, tokenizer = self._both_towers(entry / WEIGHTS_FILE).eval(), open_clip.get_tokenizer(self.name)
        each_class = tqdm(prompts, "Embedding the prompts", disable=None, leave=False)
        means = torch.stack([model.encode_text(tokenizer(own), normalize=True).mean(dim=0) for own in each_class])
        bias = 0 if getattr(model, "logit_bias", None) is None else model.logit_bias
        weight = model.logit_scale.exp() * nn.functional.normalize(means)
        return {"weight": weight, "bias": torch.zeros(len(prompts)) + bias}

    def _download(self, entry: Path) -> None:
        from safetensors.torch import save_file

        file = self._file or self._checkpoint()
        try:
            weights = self._both_towers(file).state_dict()
        except Exception as error:
            raise InputError(f"{file} is not a checkpoint of {self.name}: {str(error)[:300]}") from None
        save_file({name: each.contiguous().clone() for name, each in weights.items()}, entry / WEIGHTS_FILE)

    def _checkpoint(self) -> Path:
        repository, _, name = self._described().get("hf_hub", f"{hub.LOCAL}/").rpartition("/")
        for each in [name] if name else ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]:
            if (file := hub.download(repository, str(self.revision), [each]) / each).exists():
                return file
        raise InputError(f"{repository} has no weights for open_clip at {self.revision}")

    def _both_towers(self, checkpoint: Path | None = None) -> Any:
        import open_clip

        # open_clip would warn that the weights are random.
        silenced = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            with torch.random.fork_rng(devices=[]):
                return open_clip.create_model(self.name, checkpoint and str(checkpoint), pretrained_text=False)
        finally:
            logging.disable(silenced)

    def _described(self) -> dict[str, Any]:
        import open_clip

        return {name: value for name, value in open_clip.get_pretrained_cfg(self.name, self.weights).items() if value}

    def _image_size(self) -> int:
        import open_clip

        size = open_clip.get_model_config(self.name)["vision_cfg"].get("image_size", 224)
        return int(size if isinstance(size, int) else size[0])


def _is_code(name: str) -> bool:
    """Such as 7, or ImageNet's n01440764."""
    return sum(map(str.isalpha, name)) <= 1 and any(map(str.isdecimal, name))
