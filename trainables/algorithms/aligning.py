from pydantic import field_validator
from torch import Tensor

from .base import Algorithm, require_environments
from .step import Step


class Aligning(Algorithm):
    """It makes the environments' features alike. That needs no labels, so the target can be one of them."""

    unlabelled: bool | None = None
    """Take the inputs of the test environments, without their labels, as one more environment."""

    @field_validator("unlabelled")
    @classmethod
    def _false_is_unset(cls, value: bool | None) -> bool | None:
        """The two then have one key."""
        return value or None

    def aligned_features(self, step: Step) -> list[Tensor]:
        """Each environment's, and last any of the target."""
        features = [environment.features for environment in step.environments]
        return [*features, step.unlabelled.features] if self.unlabelled else features

    def aligned_count(self, environments: int) -> int:
        return environments + bool(self.unlabelled)

    def check(self, batch_size: int, environments: int) -> None:
        require_environments(self.aligned_count(environments))
