"""All that a trial needs to know."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...datasets.loading.features import FeatureEntries, open_features
from ..backend.devices import GpuOptions
from ..spec import Spec
from ..store.records import Provenance, RunMetadata, StoredSpec
from ..training.setup import Setup, set_up
from ..training.stack import StackPlan
from .sharing import Sharing


@dataclass(frozen=True)
class Job:
    """A run's spec, plus what is not in its key: where its data is, and its resources."""

    spec: Spec
    data_entry: Path
    """The cache folder of the decoded data."""
    weights_entry: Path | None
    """The cache folder of the pretrained weights."""
    cpu: float
    gpu: float
    """A share of one card."""
    checkpoint_seconds: float
    stall_seconds: float
    gpu_options: GpuOptions
    provenance: Provenance
    training_key: str | None = None
    parents: tuple[str, ...] = ()
    """The keys of the runs that it is derived from, if it trains nothing."""
    feature_entries: FeatureEntries | None = None
    """The cache folders of a frozen backbone's features."""
    sharing: Sharing | None = None
    """None if it neither starts from another run's state, nor saves one."""
    companions: tuple["Job", ...] = ()
    """The other runs of its trial. They have the same data and resources."""
    stack: StackPlan | None = None
    position: int = 0
    """In the stack. Runs with the same position watch the same network."""

    @property
    def members(self) -> list["Job"]:
        return [self, *self.companions]

    def set_up(self, locate: Callable[[Path], Path] = lambda entry: entry, same_data: Setup | None = None) -> Setup:
        """`locate` gives this node's copy of a cache entry. `same_data` is a companion's setup."""
        entries = {position: list(map(locate, paths)) for position, paths in (self.feature_entries or {}).items()}
        weights = self.weights_entry and locate(self.weights_entry)
        return set_up(
            self.spec, locate(self.data_entry), weights, None if same_data else open_features(entries), same_data
        )

    def metadata(self) -> RunMetadata:
        spec = StoredSpec.model_validate(self.spec.described)
        return RunMetadata(key=self.spec.key, spec=spec, provenance=self.provenance, started=time.time())
