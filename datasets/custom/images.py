"""The options and methods that ImageFolder and Manifest share."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pydantic import field_validator

from ..storage.folders import Folders
from .decoding import FULL_RANGE, Decoding
from .image_dataset import ImageDataset
from .image_files import ImageFile, training_images_identity
from .own import OwnData


class OwnImages(OwnData, ImageDataset):
    """A user's image files. A subclass lists them in `files`."""

    value_range: tuple[float, float] | None = None
    """[LOW, HIGH]: the values that become black and white in files of more than 8 bits. By default 0 to 65535."""
    first_page: bool = False
    """Accept files of several pages or frames, and read only the first."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnData.not_in_key, "first_page")
    has_row_order: ClassVar[bool] = False
    defaults: ClassVar[dict[str, Any]] = {
        "model": "resnet18",
        "lr": 5e-5,
        "batch_size": 32,
        "eval_every": 50,
        "eval_sample": 256,
    }

    @field_validator("value_range")
    @classmethod
    def _low_before_high(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("write [LOW, HIGH], with the lower value first")
        return bounds

    @abstractmethod
    def files(self) -> list[ImageFile]: ...

    def options(self) -> dict[str, Any]:
        options = super().options()
        if self.value_range == FULL_RANGE:
            # It is the default scale, so stating it must not change the key.
            del options["value_range"]
        return options

    def image_files(self, folders: Folders) -> list[ImageFile]:
        return self.files()

    def decoding(self) -> Decoding:
        return Decoding(self.image_size, self.value_range, self.first_page)

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        return training_images_identity(entry, train_envs)
