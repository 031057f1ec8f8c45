"""What a record holds, besides the spec, so that its network can be built again without the data."""

from .files import Json, Stored


class Adaptation(Stored):
    """What an algorithm's `adapt_network` was told of the batches."""

    environments: int
    batch_size: int


class StoredNetwork(Stored):
    inputs: Json
    """An `InputFormat`: their shape, and how files become them."""
    fitted: bool
    """Whether the run has a file of fitted preprocessing."""
    adapted: Adaptation | None
    """None if the algorithm left the network as the model built it."""
    files: dict[str, str]
    """The files that options name. The spec has only their digests, and this has the path of each."""
    reads_batch: bool | None = None
    """Whether a prediction depends on the other examples that are scored. None in a record that does not say."""
