"""What a pretrained model brings to its runs: the settings that suit it, its first weights, and its tokens."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from ...datasets.core.errors import InputError
from ...datasets.core.options import exact_name, is_built_in
from ...datasets.text.stored import TokenizedTexts
from ...trainables.models import Model
from ...trainables.models.backbones import frozen_backbone
from ...trainables.models.clip import Clip
from ...trainables.models.text import HuggingFace
from ...trainables.settings import ActsOn, Settings, settings_acting_on
from ...trainables.spec import Spec
from ..config.yaml_input import LocatedStr, key_of
from .data_sources import DataSources
from .runs import Run, dataset_name

log = logging.getLogger("shiftsweep")
COUNTED_TEXTS = 5000
"""Of each environment."""
MAX_ENVIRONMENTS_SHOWN = 12


def with_usual_settings(run: dict[str, Any], model: Model) -> dict[str, Any]:
    """The model's replace the dataset's, but not those of the sweep file or its protocol."""
    usual = model.usual_settings()
    return run | {name: value for name, value in usual.items() if not isinstance(key_of(run, name), LocatedStr)}


def without_steps(model: Model, settings: Settings) -> tuple[Model, Settings]:
    """For `max_steps: 0`. What only a step would read is reset, so that equal runs have one key. Raises ValueError."""
    if is_built_in(type(model)) and not (isinstance(model, Clip) and model.has_zero_shot_head):
        raise ValueError("`max_steps: 0` would score a random head. It is for `use: clip`, without a `head`")
    unread = settings_acting_on(ActsOn.GRADIENT | ActsOn.OPTIMIZER) - {"precision", "augment" * settings.eval_augment}
    defaults = Settings.model_validate({})
    settings = settings.model_copy(update={name: getattr(defaults, name) for name in (*unread, "stop", "best")})
    # All seeds and held-out environments then share one pass through the images. A transform may need the tower.
    if isinstance(model, Clip) and not (settings.transform or "frozen" in model.model_fields_set):
        model = model.model_copy(update={"frozen": True, "lora": None, "trainable_blocks": None, "dropout": 0})
    return model, settings


def first_weights(spec: Spec, data: DataSources) -> Path | None:
    """The cache entry for the model's `load_pretrained`."""
    if isinstance(spec.model, Clip):
        classes = spec.dataset.load(data.entry(spec.dataset), spec.seed).classes
        return spec.model.with_zero_shot_head(data.folders, classes)
    return None if frozen_backbone(spec.model) else spec.model.prepare(data.folders)


def prepare_models(runs: list[Run], data: DataSources) -> None:
    """Fetch their weights, and say how many texts they cut."""
    reported = set()
    for run in {(dataset_name(run.spec.dataset), exact_name(run.spec.model)): run for run in runs}.values():
        model, dataset = run.spec.model, run.spec.dataset
        try:
            model.prepare(data.folders)
            first_weights(run.spec, data)
            if isinstance(model, HuggingFace):
                if (kind := (dataset_name(dataset), model.revision, model.max_length)) not in reported:
                    _report_truncation(run, model, data)
                reported.add(kind)
        except InputError as error:
            raise InputError(f"{run.dataset} / {run.algorithm}: {error}") from None


def _report_truncation(run: Run, model: HuggingFace, data: DataSources) -> None:
    """By environment, since length is itself a shift."""
    environments = run.spec.dataset.load(data.entry(run.spec.dataset), run.spec.seed).environments
    tokens, shares = model.encode(next(iter(environments.values())).all_inputs), {}
    if len(environments) > MAX_ENVIRONMENTS_SHOWN:
        shares["all environments"] = _truncated_share(tokens, np.arange(len(tokens)))
    else:
        shares = {name: _truncated_share(tokens, examples.rows) for name, examples in environments.items()}
    cut = ", ".join(f"{share} of {name}" for name, share in shares.items())
    log.info("%s: at %d tokens, %s truncates %s", run.dataset, tokens.max_length, model.title, cut)


def _truncated_share(tokens: TokenizedTexts, rows: np.ndarray) -> str:
    counted = np.random.default_rng(0).permutation(rows)[:COUNTED_TEXTS]
    return f"{'about ' * (len(counted) < len(rows))}{tokens.are_truncated(counted).mean():.1%}"
