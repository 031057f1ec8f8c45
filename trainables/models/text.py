"""Text encoders from Hugging Face. No code from a model's repository is ever run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationInfo, model_validator
from torch import Tensor, nn

from ...datasets.core.errors import InputError
from ...datasets.core.options import Paths
from ...datasets.inputs import InputKind, Inputs, Texts, Tokens, kind_of
from ...datasets.storage.folders import Folders
from ...datasets.text.stored import TokenizedTexts
from . import hub
from .backbones import WEIGHTS_FILE, Backbone
from .base import Network

DESCRIPTION = ("config.json", "*token*", "vocab*", "merges.txt", "*.model", "modules.json", "sentence_bert_config.json")
"""The files of a model besides its weights."""
POOLING = "1_Pooling/config.json"
WEIGHTS = (("model.safetensors*", "model-*.safetensors"), ("pytorch_model*",))
"""In the order of preference."""
MAX_LENGTH = 512
TOKENS_AT_ONCE = {"cpu": 2**10, "other": 2**14}
"""A CPU gains from small groups, which need little padding. A GPU pays for each pass."""


class TextEncoder(nn.Module):
    """From `Tokens` to one vector for each text. Texts of like length pass together, padded only to their longest."""

    def __init__(self, transformer: nn.Module, pooling: str, normalizes: bool) -> None:
        super().__init__()
        self.transformer, self.pooling, self.normalizes = transformer, pooling, normalizes
        self.takes_segments = getattr(transformer.config, "type_vocab_size", 0) > 1

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.is_floating_point():
            raise InputError("the inputs are token ids, which cannot be blended or given noise. Change the features")
        if torch.compiler.is_exporting():
            return self.encode(tokens)
        lengths, order = tokens[:, 1].count_nonzero(dim=1).clamp(min=1).sort(descending=True, stable=True)
        longest, budget = lengths.tolist(), TOKENS_AT_ONCE.get(tokens.device.type, TOKENS_AT_ONCE["other"])
        start, features = 0, []
        while start < len(longest):
            rows = order[start : start + max(1, budget // longest[start])]
            features.append(self.encode(tokens[rows, :, : longest[start]]))
            start += len(rows)
        return torch.cat(features)[order.argsort()]

    def encode(self, tokens: Tensor) -> Tensor:
        """In one pass, with whatever padding they have."""
        ids, segments = tokens.unbind(dim=1)
        mask, extra = segments.sign(), {"token_type_ids": (segments - 1).clamp(min=0)} if self.takes_segments else {}
        states = self.transformer(input_ids=ids, attention_mask=mask, **extra)[0]
        if self.pooling == "first":
            features = states[:, 0]
        else:
            features = (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        # At length 1, they would give a new head tiny logits.
        return nn.functional.normalize(features) * features.shape[1] ** 0.5 if self.normalizes else features


class HuggingFace(Backbone):
    """A pretrained text encoder under a new linear layer."""

    name: str
    """Its name on Hugging Face, such as distilbert/distilbert-base-uncased, or a folder from `save_pretrained`."""
    revision: str | None = None
    """A commit, branch or tag. The key holds the commit. By default that of `main` when the name was first used."""
    max_length: int | None = Field(default=None, ge=4, le=2**16)
    """Texts are cut to this many tokens. By default the model's own limit, up to 512."""
    pooling: Literal["first", "mean"] | None = None
    """The features are the first token's last state, or the mean over all. By default as the model was trained."""

    _folder: Path | None = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _pinned(cls, given: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        model, paths = validate(given), info.context or Paths()
        hub.require_package("transformers", "`use: huggingface`")
        if not model.pretrained:
            raise ValueError("a Hugging Face encoder is always pretrained")
        if model.name == hub.LOCAL:
            return model
        # A stored run has a revision, and must not be given a folder that happens to have its model's name.
        is_folder = model.name in paths.known or (paths.folder / model.name / "config.json").is_file()
        if not (model.name.startswith((".", "/", "~")) or (is_folder and not model.revision)):
            return model.model_copy(update={"revision": hub.commit_of(model.name, model.revision, paths)})
        if not ((folder := paths.resolve(model.name)) / "config.json").is_file():
            raise ValueError(f"{folder} has no config.json. Write the model and its tokenizer with `save_pretrained`")
        files = _matching(folder, *DESCRIPTION, POOLING) + _weight_files(folder)
        # Known files are uploaded to a cluster.
        paths.known |= {str(file): file for file in files}
        model = model.model_copy(update={"name": hub.LOCAL, "revision": hub.content_of(files)})
        model._folder = folder
        return model

    @property
    def title(self) -> str:
        return str(self._folder or self.name)

    def usual_settings(self) -> dict[str, Any]:
        """Those of transformers' own classification examples."""
        usual = {"optimizer": "adamw", "lr": 2e-5, "lr_schedule": "linear", "clip_grad_norm": 1}
        return {} if self.frozen else usual | super().usual_settings()

    def encode(self, inputs: Inputs) -> TokenizedTexts:
        if not isinstance(kind := kind_of(inputs), Texts):
            raise InputError(f"{self.title} reads text, but an example has shape {kind.shape}. See `use: Text`")
        tokenizer, files = _tokenizer(self._files()), self._files()
        limit = min(tokenizer.model_max_length, _json(files / "config.json").get("max_position_embeddings", 2**16))
        if self.max_length and self.max_length > limit:
            raise InputError(f"{self.title} takes at most {limit} tokens, so lower `max_length`")
        usual = _json(files / "sentence_bert_config.json").get("max_seq_length") or MAX_LENGTH
        return TokenizedTexts(inputs, tokenizer, self.max_length or min(limit, usual))

    def example(self, inputs: InputKind) -> Tensor:
        return Tokens((2, 4)).example()

    def _with_linear_layer(self, shape: tuple[int, ...], classes: int) -> Network:
        from transformers import AutoModel

        files = self._files()
        with _loading(self.title):
            transformer = AutoModel.from_config(_config(files), trust_remote_code=False, dtype=torch.float32)
        normalizes = any(each["type"].endswith("Normalize") for each in _json(files / "modules.json"))
        encoder = TextEncoder(_without_pooler(transformer), self.pooling or _usual_pooling(files), normalizes)
        head = nn.Linear(transformer.config.hidden_size, classes)
        return Network(nn.Sequential(encoder), head, feature_dropout=self.feature_dropout)

    def _pretrained_part(self, network: Network) -> nn.Module:
        return network.body.get_submodule("0.transformer")

    def weights_name(self) -> str:
        return hub.entry_name(self.name, str(self.revision))

    def _files(self) -> Path:
        """A folder with the DESCRIPTION. The weights are not fetched for it."""
        folders, name = Folders.choose(), self.weights_name()
        if (entry := folders.entry_path(name)).is_dir():
            return entry
        return folders.entry(name.replace("weights", "description", 1), self._copy_description)

    def _source(self, *patterns: str) -> Path:
        return self._folder or hub.download(self.name, str(self.revision), patterns)

    def _copy_description(self, entry: Path) -> None:
        source = self._source(*DESCRIPTION, POOLING)
        for file in _matching(source, *DESCRIPTION, POOLING):
            shutil.copyfile(file, entry / str(file.relative_to(source)).replace("/", "-"))

    def _download(self, entry: Path) -> None:
        from safetensors.torch import save_file
        from transformers import AutoModel

        self._copy_description(entry)
        config = _config(entry)
        source = next((folder for each in WEIGHTS if _weight_files(folder := self._source(*each))), None)
        if source is None:
            raise InputError(f"{self.title} has neither model.safetensors nor pytorch_model.bin")
        with _loading(self.title), torch.random.fork_rng(devices=[]):
            transformer, report = AutoModel.from_pretrained(
                source, config=config, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        weights = _without_pooler(transformer).state_dict()
        if missing := weights.keys() & set(report["missing_keys"]):
            raise InputError(f"the weights of {self.title} lack {min(missing)}, which would stay random")
        save_file({name: each.contiguous().clone() for name, each in weights.items()}, entry / WEIGHTS_FILE)


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (_matching(folder, *patterns) for patterns in WEIGHTS)), [])


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _config(files: Path) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    if (kind := _json(files / "config.json").get("model_type")) not in CONFIG_MAPPING:
        raise InputError(f"transformers has no model of the type {kind!r}, and a model's own code is never run")
    config = AutoConfig.from_pretrained(files, trust_remote_code=False)
    if config.is_encoder_decoder or not hasattr(config, "vocab_size"):
        raise InputError(f"a {kind} model is not a text encoder. Choose one such as BERT or RoBERTa")
    return config


@cache
def _tokenizer(files: Path) -> Any:
    from transformers import AutoTokenizer

    with _loading("the tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(files, trust_remote_code=False)
    # Without its files, transformers makes one that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError("the model has no tokenizer. Write it into the same folder, with its `save_pretrained`")
    return tokenizer


def _usual_pooling(files: Path) -> str:
    """In a model that reads from left to right, the first token knows nothing of the rest."""
    if described := _json(files / POOLING.replace("/", "-")):
        return "first" if described.get("pooling_mode_cls_token") or described.get("pooling_mode") == "cls" else "mean"
    return "first" if _tokenizer(files).cls_token else "mean"


def _without_pooler(transformer: Any) -> Any:
    """Many weights lack it."""
    if getattr(transformer, "pooler", None) is not None:
        transformer.pooler = None
    return transformer


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """transformers would list the weights of every head that is not used."""
    from transformers.utils import logging

    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"transformers cannot load {what}: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
