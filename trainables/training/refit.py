"""For an algorithm with `refit_head`: a copy of the network, with a refitted head, is scored in place of it.

Training goes exactly as it would without it.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import nn

from ...datasets.base import Examples
from ...datasets.core.streams import stream
from ..algorithms import HeldOut
from ..models import Network
from .evaluation import Evaluator
from .setup import Setup


def with_refitted_head(setup: Setup, source: Evaluator, current_step: Callable[[], int]) -> Evaluator:
    """`source` scores the network in training, or its average. It is returned if the algorithm refits nothing."""
    if not setup.refit_examples:
        return source
    refitted = RefittedNetwork(setup, source, current_step)
    return replace(source, engine=refitted.engine, refresh=refitted.refresh)


class RefittedNetwork:
    def __init__(self, setup: Setup, source: Evaluator, current_step: Callable[[], int]) -> None:
        self._setup, self._source, self._current_step = setup, source, current_step
        self.engine = source.engine.with_copy_of_network()
        # Without a head, what an evaluator takes for logits are the features.
        self._body = replace(source, engine=copy.copy(self.engine), refresh=lambda: None)
        self._body.engine.network = Network(self.engine.network.body, nn.Identity())
        self._body.engine.network.is_built_in = self.engine.network.is_built_in
        self._refreshed_at: int | None = None

    def refresh(self) -> None:
        """Bring it up to the current step. The result depends only on what a checkpoint holds."""
        if self._refreshed_at == (step := self._current_step()):
            return
        self._source.refresh()
        self.engine.network.load_state_dict(self._source.engine.network.state_dict())
        environments = list(self._setup.refit_examples.values())
        held_out = HeldOut(
            features=np.concatenate([self._body.logits(examples) for examples in environments]),
            labels=np.concatenate([examples.labels for examples in environments]),
            groups=_groups(environments),
            classes=len(self._setup.data.classes),
            # The same at every step, so that the curves move only with the features.
            random=stream(self._setup.spec.seed, "refit"),
            heartbeat=self._source.heartbeat,
        )
        self._setup.algorithm.refit_head(self.engine.network.head, held_out)
        self._refreshed_at = step


def _groups(environments: list[Examples]) -> np.ndarray:
    """Without attributes, an example's environment stands for one."""
    pairs = [
        np.column_stack([each.labels, np.full(len(each), number) if each.attributes is None else each.attributes])
        for number, each in enumerate(environments)
    ]
    return np.unique(np.concatenate(pairs), axis=0, return_inverse=True)[1].ravel()
