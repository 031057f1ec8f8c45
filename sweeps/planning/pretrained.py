"""What a pretrained model brings to its runs: its first weights, and its tokens."""

import logging
from pathlib import Path

import numpy as np

from ...datasets.core.errors import InputError
from ...datasets.core.options import exact_name
from ...datasets.text.stored import TokenizedTexts
from ...trainables.models.backbones import frozen_backbone
from ...trainables.models.clip import Clip
from ...trainables.models.text import HuggingFace
from ...trainables.spec import Spec
from .data_sources import DataSources
from .runs import Run, dataset_name

log = logging.getLogger("shiftsweep")
COUNTED_TEXTS = 5000
"""Of each environment."""
MAX_ENVIRONMENTS_SHOWN = 12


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
