"""What a record must hold, besides the spec, for its network to be built again without the data."""

from pathlib import Path

from ...datasets.loading.batches import Feed
from ...datasets.unlabelled.formats import InputFormat
from ..algorithms.base import defines
from ..backend.isolation import reads_batch
from ..store.networks import Adaptation, StoredNetwork
from ..training.setup import Setup

TRIED_EXAMPLES = 16


def describe_network(setup: Setup) -> StoredNetwork:
    """For a built-in network it reads no example and no file, since this node may have neither."""
    spec, sampler = setup.spec, setup.sampler
    adapts = defines(spec.algorithm, "adapt_network")
    # The splits of a frozen backbone hold its features, and the data of a table is not yet encoded.
    training = setup.splits["id_train"] if setup.preprocessing else setup.data.views or setup.data.environments
    form = InputFormat.of(spec.dataset, training[spec.train_envs[0]].kind)
    parts = {"model": spec.model, "algorithm": spec.algorithm} if adapts else {"model": spec.model}
    return StoredNetwork(
        inputs=form.model_dump(mode="json", exclude_defaults=True),
        fitted=bool(setup.preprocessing),
        reads_batch=_reads_batch(setup),
        adapted=Adaptation(environments=len(sampler.pools), batch_size=sampler.smallest_part) if adapts else None,
        files={
            spec.described[part]["options"][name]: str(value)
            for part, options in parts.items()
            for name, value in options
            if isinstance(value, Path) and name in spec.described[part]["options"]
        },
    )


def _reads_batch(setup: Setup) -> bool:
    """Tried again with the trained weights on real inputs, since a network may adapt only where it is confident."""
    network, examples = setup.network, setup.splits["id_train"][setup.spec.train_envs[0]]
    if network.is_built_in or network.reads_batch or not (count := min(len(examples) // 2, TRIED_EXAMPLES)):
        return network.reads_batch
    return reads_batch(network, Feed(next(network.parameters()).device)(examples.take(slice(2 * count))))
