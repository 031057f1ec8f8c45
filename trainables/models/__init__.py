"""The built-in networks, and the classes that your own extends."""

from .backbones import ResNet18, ResNet50, Timm
from .base import Model, Network
from .clip import Clip
from .small import MLP, LeNet, MnistCNN
from .text import HuggingFace

MODELS: dict[str, type[Model]] = {
    "mlp": MLP,
    "mnist_cnn": MnistCNN,
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "lenet": LeNet,
    "timm": Timm,
    "huggingface": HuggingFace,
    "clip": Clip,
}

__all__ = ["MLP", "MODELS", "LeNet", "MnistCNN", "Model", "Network"]
