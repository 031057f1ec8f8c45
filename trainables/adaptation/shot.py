"""SHOT: under a fixed head, the body is trained on the target toward confident, diverse and clustered predictions."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from ...datasets.core.errors import InputError
from ..models import Network
from .base import Adapter, Stream, entropy
from .norm_layers import use_batch_statistics


class SHOT(Adapter):
    """Liang et al. 2020. It presumes that the target's classes are about equally common."""

    lr: float = Field(1e-3, ge=0, le=1e6)
    """The first learning rate of Nesterov's SGD. It falls to a sixth."""
    weight_decay: float = Field(1e-3, ge=0, le=1e6)
    """SGD's weight decay."""
    epochs: int = Field(15, ge=1, le=10**4)
    """Passes over the inputs. The pseudo-labels are renewed before each."""
    pseudo_label_weight: float = Field(0.3, ge=0, le=1e6)
    """The weight of the cross-entropy against the pseudo-labels. With 0 it is SHOT-IM."""

    def adapt(self, network: Network, stream: Stream) -> None:
        network.head.requires_grad_(False)
        if not (parameters := [parameter for parameter in network.parameters() if parameter.requires_grad]):
            raise InputError(
                "it trains the layers below the head, and this network has none. "
                "Under `frozen: true`, give the model `head: {use: mlp, depth: 1}`"
            )
        optimizer = torch.optim.SGD(parameters, self.lr, momentum=0.9, weight_decay=self.weight_decay, nesterov=True)
        steps = self.epochs * len(stream)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: (1 + 10 * (done + 1) / steps) ** -0.75)
        for epoch in range(self.epochs):
            labels = _labels_of(network, stream) if self.pseudo_label_weight else None
            use_batch_statistics(network.train(), stream)
            network.head.eval()
            for places, inputs in stream.reshuffled(epoch):
                logits = network(inputs)[0]
                loss = -information(logits)
                if labels is not None:
                    loss = loss + self.pseudo_label_weight * nn.functional.cross_entropy(logits, labels[places])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()


def information(logits: Tensor) -> Tensor:
    """Between an input and its predicted class: the entropy of the mean prediction, less the mean entropy."""
    return entropy(logits.log_softmax(dim=1).logsumexp(dim=0)) - entropy(logits).mean()


@torch.no_grad()
def _labels_of(network: Network, stream: Stream) -> Tensor:
    logits, features = map(torch.cat, zip(*map(network.eval(), stream), strict=True))
    return pseudo_labels(logits, features.flatten(1))


def pseudo_labels(logits: Tensor, features: Tensor) -> Tensor:
    """Two rounds of k-means by cosine, from centroids that the probabilities weight. No unpredicted class gets any."""
    features = normalize(nn.functional.pad(features, (0, 1), value=1))
    shares, labels, classes = logits.softmax(dim=1), logits.argmax(dim=1), logits.shape[1]
    for _ in range(2):
        cosines = features @ normalize(shares.T @ features).T
        labels = cosines.masked_fill(labels.bincount(minlength=classes) == 0, -2).argmax(dim=1)
        shares = one_hot(labels, classes).to(features)
    return labels
