"""Derived runs train nothing. A transform makes their weights from those of finished runs, and scores them."""

from collections.abc import Callable
from dataclasses import replace

import torch

from ..backend.engine import running
from ..models.partial import merged
from ..spec import Spec
from ..store.writer import Writer
from ..training.evaluation import Diverged, Evaluator
from ..training.setup import Setup
from ..training.state import copy_weights, is_averaged
from .adapt import adapt
from .derivation import Derivation
from .outputs import RunOutputs
from .reporter import Reporter
from .rescore import rescore
from .soup import make_soup

Transform = Callable[[Derivation], RunOutputs]


def interpolate(run: Derivation) -> RunOutputs:
    """WiSE-FT (Wortsman et al. 2022). Batch norm's statistics are blended like any weight."""
    start, share = merged(run.network, copy_weights(run.network)), run.setup.spec.settings.interpolate
    assert share is not None
    trained = merged(run.network, run.weights())
    blended = {name: start[name].lerp(end, share) if is_averaged(end) else end for name, end in trained.items()}
    run.network.load_state_dict(blended)
    return run.score()


TRANSFORMS: dict[str, Transform] = {"interpolate": interpolate, "adapt": adapt}
"""By the name of the setting that asks for it, whose role is `ActsOn.DERIVED`."""


def _transform_of(spec: Spec) -> Transform:
    if spec.soup:
        return make_soup
    # A run that could be trained is derived only where a finished one differs from it in nothing but what it tests.
    return TRANSFORMS[name] if (name := spec.settings.transform) else rescore


def derive(
    setup: Setup, parents: tuple[str, ...], device: torch.device, threads: int, writer: Writer, reporter: Reporter
) -> RunOutputs:
    with running(setup.network, device, setup.precision, setup.chunk, setup.threads(threads)) as engine:
        evaluator = Evaluator(engine, reporter.heartbeat_without_steps, scoring=setup.scoring)
        run = Derivation(setup, evaluator, parents, writer)
        try:
            outputs = _transform_of(setup.spec)(run)
        except Diverged:
            outputs = run.diverged()
    made_from = {parent.key: parent.finished for parent in run.parents} if setup.spec.parents else {}
    return replace(outputs, seconds=outputs.seconds or round(reporter.seconds, 3), parents=made_from)
