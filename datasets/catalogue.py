"""The datasets that a sweep file can name."""

from .arrays import Arrays
from .base import Dataset
from .builtin.camelyon import Camelyon17
from .builtin.celeba import CelebA
from .builtin.cifar import CIFAR10
from .builtin.colored import ColoredMNIST, DomainBedColoredMNIST
from .builtin.domainnet import DomainNet
from .builtin.heart import HeartDisease
from .builtin.office import OfficeCaltech10, OfficeHome
from .builtin.pacs import PACS
from .builtin.rotated import RotatedDigits, RotatedMNIST
from .builtin.shifts.dataset import MNISTShifts
from .builtin.terra import TerraIncognita
from .builtin.vlcs import VLCS
from .builtin.waterbirds import Waterbirds
from .custom.image_folder import ImageFolder
from .custom.manifest import Manifest
from .custom.table import Table

_KINDS: tuple[type[Dataset], ...] = (
    *(RotatedMNIST, PACS, ColoredMNIST, RotatedDigits, MNISTShifts),
    *(DomainBedColoredMNIST, VLCS, OfficeHome, TerraIncognita, DomainNet, OfficeCaltech10),
    *(Waterbirds, CelebA, Camelyon17, CIFAR10, HeartDisease),
    *(ImageFolder, Manifest, Table, Arrays),
)
DATASETS = {kind.__name__: kind for kind in _KINDS}
