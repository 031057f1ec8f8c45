"""What a record must hold, besides the spec, for its network to be built again without the data."""

from pathlib import Path

from ...datasets.core.options import file_digest
from ...datasets.loading.batches import input_shape, is_image
from ...datasets.unlabelled.formats import InputFormat
from ..algorithms.base import defines
from ..store.networks import Adaptation, StoredNetwork
from ..training.setup import Setup


def describe_network(setup: Setup) -> StoredNetwork:
    spec, sampler = setup.spec, setup.sampler
    adapts = defines(spec.algorithm, "adapt_network")
    # The splits of a frozen backbone hold its features, and the data of a table is not yet encoded.
    training = setup.splits["id_train"] if setup.preprocessing else setup.data.views or setup.data.environments
    examples = training[spec.train_envs[0]]
    inputs = InputFormat.of(spec.dataset, input_shape(examples), is_image(examples.all_inputs))
    options = [*spec.model, *(spec.algorithm if adapts else ())]
    return StoredNetwork(
        inputs=inputs.model_dump(mode="json", exclude_defaults=True),
        fitted=bool(setup.preprocessing),
        adapted=Adaptation(environments=len(sampler.pools), batch_size=sampler.smallest_part) if adapts else None,
        files={file_digest(value): str(value) for _, value in options if isinstance(value, Path)},
    )
