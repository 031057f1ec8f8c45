"""The datasets that a sweep file can name."""

from .arrays import Arrays
from .base import Dataset
from .builtin.amazon import AmazonReviews
from .builtin.cifar import CIFAR10
from .builtin.colored import ColoredMNIST, DomainBedColoredMNIST
from .builtin.domain_images import PACS, VLCS, DomainNet, OfficeCaltech10, OfficeHome, TerraIncognita
from .builtin.heart import HeartDisease
from .builtin.rotated import RotatedDigits, RotatedMNIST
from .builtin.shifts.dataset import MNISTShifts
from .builtin.wilds import Camelyon17, CelebA, Waterbirds
from .images.folder import ImageFolder
from .images.manifest import Manifest
from .tables.table import Table
from .text.dataset import Text

_KINDS: tuple[type[Dataset], ...] = (
    *(RotatedMNIST, PACS, ColoredMNIST, RotatedDigits, MNISTShifts),
    *(DomainBedColoredMNIST, VLCS, OfficeHome, TerraIncognita, DomainNet, OfficeCaltech10),
    *(Waterbirds, CelebA, Camelyon17, CIFAR10, HeartDisease, AmazonReviews),
    *(ImageFolder, Manifest, Table, Text, Arrays),
)
DATASETS = {kind.__name__: kind for kind in _KINDS}
