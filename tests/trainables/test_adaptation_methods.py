"""Each method of test-time adaptation against its formulas, written again in NumPy with derivatives by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import entropy
from torch import nn

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.adaptation import EATA, SAR, SHOT, T3A, BatchStatistics, LabelShift, PseudoCal, Stream, Tent
from shiftsweep.trainables.adaptation.base import Source
from shiftsweep.trainables.adaptation.entropy_minimisation import _below_the_top
from shiftsweep.trainables.adaptation.label_shift import by_bbse, by_em
from shiftsweep.trainables.adaptation.shot import pseudo_labels
from shiftsweep.trainables.models import MLP, Network

WIDTH, CLASSES = 6, 4


def examples(inputs):
    return Examples(inputs, np.arange(len(inputs)) % 2, np.arange(len(inputs)))


def stream_of(size=160, batch_size=32, seed=0, classes=CLASSES, **more):
    inputs = np.random.default_rng(seed).normal(1, 2, (size, WIDTH)).astype(np.float32)
    return Stream([examples(inputs)], lambda each: Feed()(each).double(), batch_size, classes, seed, **more)


def normed_network(classes=CLASSES, scale=6):
    torch.manual_seed(0)
    network = Network(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, classes)).double().eval()
    network.head.weight.data *= scale
    return network


class ByHand:
    """That network. `theta` is batch norm's scales, then its shifts."""

    start = np.repeat([1.0, 0.0], WIDTH)

    def __init__(self):
        head = normed_network().head
        self.weight, self.bias = head.weight.detach().numpy(), head.bias.detach().numpy()

    def normed(self, inputs):
        return (inputs - inputs.mean(0)) / np.sqrt(inputs.var(0) + 1e-5)

    def logits(self, theta, inputs):
        return (self.normed(inputs) * theta[:WIDTH] + theta[WIDTH:]) @ self.weight.T + self.bias

    def gradient(self, inputs, of_logits):
        of_features = of_logits @ self.weight
        return np.concatenate([(of_features * self.normed(inputs)).sum(0), of_features.sum(0)])


def entropies(logits):
    return entropy(softmax(logits, axis=1), axis=1)


def entropy_slopes(logits):
    return -softmax(logits, axis=1) * (log_softmax(logits, axis=1) + entropies(logits)[:, None])


def batches(stream):
    return [inputs.numpy() for inputs in stream]


def yielded(adapter, network, stream):
    return [logits.detach().numpy() for logits in adapter.adapt(network, stream)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=3), st.integers(1, 33))
def test_a_stream_has_each_input_once_and_no_batch_that_mixes_environments_or_is_a_small_remainder(sizes, batch_size):
    numbers = np.arange(sum(sizes), dtype=np.float32)[:, None]
    parts = [examples(each) for each in np.split(numbers, np.cumsum(sizes)[:-1])]
    stream = Stream(parts, Feed(), batch_size, 2, seed=0)
    arrived = torch.cat(list(stream)).flatten().long().numpy()
    assert sorted(arrived) == list(range(sum(sizes))) and (arrived == stream.order).all()
    for batch in stream:
        [part] = set(np.searchsorted(np.cumsum(sizes), batch.flatten().numpy(), side="right"))
        assert min(batch_size / 2, sizes[part]) <= len(batch) < 1.5 * batch_size or batch_size == 1
    for places, inputs in stream.reshuffled(3):
        assert (arrived[places] == inputs.flatten().numpy()).all()
    assert not any(part.labels.any() for part in stream.parts)


def test_batch_statistics_standardise_each_batch():
    stream, hand = stream_of(), ByHand()
    expected = [hand.logits(hand.start, inputs) for inputs in batches(stream)]
    np.testing.assert_allclose(yielded(BatchStatistics(), normed_network(), stream), expected)


def test_tent_scores_a_batch_and_then_steps_down_its_entropy():
    stream, hand = stream_of(), ByHand()
    theta, velocity, expected = hand.start, 0, []
    for inputs in batches(stream):
        expected.append(logits := hand.logits(theta, inputs))
        velocity = 0.9 * velocity + hand.gradient(inputs, entropy_slopes(logits) / len(inputs))
        theta = theta - 0.1 * velocity
    np.testing.assert_allclose(yielded(Tent(lr=0.1), normed_network(), stream), expected)


def test_eata_filters_twice_weights_by_entropy_and_pulls_toward_the_start():
    source = stream_of(seed=1)
    stream, hand, margin = stream_of(source=Source(source, list)), ByHand(), 0.4 * math.log(CLASSES)
    fisher = 0
    for inputs in batches(source)[:2]:
        logits = hand.logits(hand.start, inputs)
        fisher += hand.gradient(inputs, (softmax(logits, axis=1) - np.eye(CLASSES)[logits.argmax(1)]) / 32) ** 2 / 2
    theta, velocity, mean, expected, reliable, count = hand.start, 0, None, [], 0, 0
    for inputs in batches(stream):
        expected.append(logits := hand.logits(theta, inputs))
        chances, kept = softmax(logits, axis=1), entropies(logits) < margin
        reliable += kept.sum()
        if mean is not None:
            kept &= 1 - cdist(chances, [mean], "cosine")[:, 0] < 0.55
        mean = chances[kept].mean(0) if mean is None else 0.9 * mean + 0.1 * chances[kept].mean(0)
        weights, count = kept * np.exp(margin - entropies(logits)) / kept.sum(), count + kept.sum()
        pull = 2 * 500 * fisher * (theta - hand.start)
        velocity = 0.9 * velocity + hand.gradient(inputs, weights[:, None] * entropy_slopes(logits)) + pull
        theta = theta - 0.1 * velocity
    eata = EATA(lr=0.1, max_similarity=0.55, fisher_weight=500, fisher_examples=64)
    np.testing.assert_allclose(yielded(eata, normed_network(), stream), expected)
    assert stream.kept == count < reliable < stream.size


@pytest.mark.parametrize("classes", [2, 3, 7, 65, 1000])
def test_eata_s_default_goes_on_learning_whatever_the_number_of_classes(classes):
    inputs = np.eye(classes, dtype=np.float32)[np.random.default_rng(0).integers(classes, size=1280)]
    network = Network(nn.LayerNorm(classes), nn.Linear(classes, classes)).eval()
    network.head.weight.data = 12 / math.sqrt(classes) * torch.eye(classes)
    stream = Stream([examples(inputs)], Feed(), 64, classes, seed=0)
    yielded(EATA(fisher_weight=0), network, stream)
    assert stream.kept > stream.size / 3


@pytest.mark.parametrize(("floor", "restarts"), [(0, False), (0.25, True)])
def test_sar_takes_its_gradient_uphill_and_restarts(floor, restarts):
    stream, hand, margin = stream_of(320), ByHand(), 0.4 * math.log(CLASSES)
    theta, velocity, mean, expected, restarted = hand.start, 0, None, [], 0
    for inputs in batches(stream):
        expected.append(logits := hand.logits(theta, inputs))
        kept = entropies(logits) < margin
        uphill = hand.gradient(inputs, kept[:, None] * entropy_slopes(logits))
        logits = hand.logits(theta + 0.05 * uphill / np.linalg.norm(uphill), inputs)
        kept &= entropies(logits) < margin
        velocity = 0.9 * velocity + hand.gradient(inputs, kept[:, None] * entropy_slopes(logits) / kept.sum())
        theta, loss = theta - 0.5 * velocity, entropies(logits)[kept].mean()
        if (mean := loss if mean is None else 0.9 * mean + 0.1 * loss) < floor:
            theta, velocity, mean, restarted = hand.start, 0, None, restarted + 1
    np.testing.assert_allclose(yielded(SAR(lr=0.5, restart_entropy=floor), normed_network(), stream), expected)
    assert bool(restarted) == restarts and restarted < len(stream) - 1


@pytest.mark.parametrize("kind", [EATA, SAR])
def test_a_batch_with_nothing_reliable_changes_nothing(kind):
    network, stream = normed_network(scale=0.01), stream_of()
    assert np.isfinite(yielded(kind(lr=1), network, stream)).all()
    assert stream.kept == 0 and (network.body.weight == 1).all()


@pytest.mark.parametrize(
    ("name", "top"),
    [("resnet50", ("layer4",)), ("vit_tiny_patch16_224", ("blocks.9", "blocks.10", "blocks.11", "norm"))],
)
def test_sar_leaves_the_top_that_its_authors_leave(name, top):
    import timm

    with torch.device("meta"):
        body = timm.create_model(name, num_classes=0)
    norms = {name: each for name, each in body.named_modules() if isinstance(each, nn.BatchNorm2d | nn.LayerNorm)}
    assert _below_the_top(Network(body, nn.Identity())) == [norms[name] for name in norms if not name.startswith(top)]


@pytest.mark.parametrize("supports", [1, 5, "all"])
def test_t3a_scores_against_the_most_certain_features_so_far(supports):
    network, stream = normed_network(), stream_of()
    network.body, hand = nn.Identity(), ByHand()
    seen, expected = hand.weight, []
    for inputs in batches(stream):
        seen = np.concatenate([seen, inputs])
        logits, units = seen @ hand.weight.T + hand.bias, seen / np.linalg.norm(seen, axis=1, keepdims=True)
        ranked = entropies(logits).argsort()
        own = [ranked[logits[ranked].argmax(1) == number] for number in range(CLASSES)]
        sums = np.stack([units[rows[: None if supports == "all" else supports]].sum(0) for rows in own])
        expected.append(inputs @ (sums / np.linalg.norm(sums, axis=1, keepdims=True)).T)
    np.testing.assert_allclose(yielded(T3A(supports=supports), network, stream), expected, atol=1e-9)
    np.testing.assert_allclose(network(torch.tensor(inputs))[0].detach(), expected[-1], atol=1e-9)


def test_t3a_starts_a_single_logit_as_two_opposite_templates():
    torch.manual_seed(0)
    network, stream = MLP(depth=0, one_logit=True).build((WIDTH,), 2).double(), stream_of(classes=2, batch_size=1)
    network.head.bias.data.zero_()
    first = next(iter(stream))
    assert next(T3A().adapt(network, stream)).argmax() == network(first)[0].argmax()


def labels_by_hand(logits, features):
    features = np.column_stack([features, np.ones(len(features))])
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    shares, labels = softmax(logits, axis=1), logits.argmax(1)
    for _ in range(2):
        present = np.unique(labels)
        centroids = np.stack([np.average(features, axis=0, weights=shares[:, number]) for number in present])
        labels = present[cdist(features, centroids, "cosine").argmin(1)]
        shares = np.eye(logits.shape[1])[labels]
    return labels


@pytest.mark.parametrize("seed", range(3))
def test_pseudo_labels_are_two_rounds_of_k_means_among_the_predicted_classes(seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(200, 5))
    logits = features @ random.normal(size=(5, 6)) - [0, 0, 0, 0, 0, 50]
    found = pseudo_labels(torch.tensor(logits), torch.tensor(features)).numpy()
    assert (found == labels_by_hand(logits, features)).all() and 5 not in found and (found != logits.argmax(1)).any()


def test_shot_steps_with_nesterov_and_a_falling_rate_under_a_fixed_head():
    torch.manual_seed(0)
    network = Network(nn.Linear(WIDTH, 5, bias=False), nn.Linear(5, CLASSES, bias=False)).double().eval()
    body, head = (part.weight.detach().numpy().copy() for part in (network.body, network.head))
    stream, velocity, step = stream_of(), 0, 0
    for epoch in range(2):
        features = np.concatenate(batches(stream)) @ body.T
        labels = labels_by_hand(features @ head.T, features)
        for places, inputs in stream.reshuffled(epoch):
            logits, step = inputs.numpy() @ body.T @ head.T, step + 1
            chances = softmax(logits, axis=1)
            log_mean = np.log(chances.mean(0))
            diversity = chances * (log_mean - (chances @ log_mean)[:, None])
            slopes = (entropy_slopes(logits) + diversity + 0.3 * (chances - np.eye(CLASSES)[labels[places]])) / 32
            gradient = (slopes @ head).T @ inputs.numpy() + 1e-3 * body
            velocity = 0.9 * velocity + gradient
            body = body - 0.1 * (1 + 10 * step / 10) ** -0.75 * (gradient + 0.9 * velocity)
    SHOT(lr=0.1, epochs=2).adapt(network, stream)
    np.testing.assert_allclose(network.body.weight.detach(), body)
    np.testing.assert_array_equal(network.head.weight.detach(), head)


def gaussian_classes(shares, size, seed):
    """Inputs, labels, and the exact logits where classes are equally common."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, size, p=shares)
    inputs = random.normal(size=(size, 3)) + 1.5 * np.eye(3)[labels]
    return inputs.astype(np.float32), labels, 1.5 * inputs


def test_em_finds_the_shares_of_the_greatest_likelihood():
    source, target = (softmax(gaussian_classes(q, 500, 0)[2], axis=1) for q in ([1 / 3] * 3, [0.7, 0.2, 0.1]))
    before = source.mean(0)
    best = minimize(lambda z: -np.log(target @ (softmax(z) / before)).sum(), np.zeros(3)).x
    np.testing.assert_allclose(by_em(source, target), softmax(best) / before, atol=1e-3)
    np.testing.assert_allclose(by_em(source, source), 1)


def test_bbse_solves_the_confusion_matrix_and_leaves_alone_what_it_cannot_tell():
    one = np.eye(3)
    source, labels = one[[0] * 8 + [1] * 2 + [0] + [1] * 9], np.repeat([0, 1], 10)
    # Three parts of class 0 to one of class 1 are predicted as 0 in 0.75 * 0.8 + 0.25 * 0.1 of the cases.
    np.testing.assert_allclose(by_bbse(source, labels, one[[0] * 25 + [1] * 15]), [1.5, 0.5, 1])
    np.testing.assert_allclose(by_bbse(source, labels, source), 1)


@pytest.mark.parametrize("estimator", ["em", "bbse"])
def test_label_shift_reaches_the_target_s_true_posterior_from_a_miscalibrated_network(estimator):
    shares = np.array([0.1, 0.2, 0.7])
    network = Network(nn.Identity(), nn.Linear(3, 3)).eval()
    network.head.weight.data = 4 * torch.eye(3)
    inputs, labels, _ = gaussian_classes([0.5, 0.3, 0.2], 20_000, seed=0)
    validation = [(network(torch.tensor(inputs))[0].detach().numpy(), labels)]
    inputs, _, exact = gaussian_classes(shares, 20_000, seed=1)
    stream = Stream([examples(inputs)], Feed(), 4096, 3, 0, Source(None, validation.copy))
    LabelShift(estimator=estimator).adapt(network, stream)
    found = network(torch.tensor(inputs))[0].softmax(1).detach().numpy()
    assert np.abs(found - softmax(exact + np.log(shares), axis=1)).mean() < 0.01


@pytest.mark.parametrize("blend", ["inputs", "features"])
def test_pseudocal_fits_a_temperature_on_blends_of_different_predicted_classes(blend):
    network, stream, hand = normed_network(), stream_of(), ByHand()
    network.body = nn.Tanh()
    blends, labels = [], []
    for inputs in batches(stream):
        classes = (np.tanh(inputs) @ hand.weight.T + hand.bias).argmax(1)
        for row in (row for row in range(len(inputs)) if classes[row] != classes[row - 1]):
            pair, shares = inputs[[row, row - 1]], np.array([0.65, 0.35])
            features = np.tanh(shares @ pair) if blend == "inputs" else shares @ np.tanh(pair)
            blends.append(features @ hand.weight.T + hand.bias)
            labels.append(classes[row])

    def nll(temperature):
        return -log_softmax(np.array(blends) / temperature, axis=1)[range(len(labels)), labels].mean()

    inputs = torch.tensor(inputs)
    expected = network(inputs)[0].detach() / minimize_scalar(nll, bounds=(0.05, 20)).x
    PseudoCal(blend=blend).adapt(network, stream)
    np.testing.assert_allclose(network(inputs)[0].detach(), expected, rtol=1e-4)
    assert stream.kept == len(labels) < stream.size


def test_pseudocal_does_not_pass_off_blended_features_as_blended_inputs():
    with pytest.raises(InputError, match="blend: features"):
        PseudoCal().adapt(normed_network(), stream_of(of_features=True))


@pytest.mark.parametrize(
    ("adapter", "body", "cause"),
    [
        (BatchStatistics(), nn.LayerNorm(WIDTH), "no batch norm"),
        (Tent(), nn.Linear(WIDTH, WIDTH), "norm layers, and this network has none"),
        (Tent(), nn.BatchNorm1d(WIDTH, affine=False), "norm layers, and this network has none"),
        (SHOT(), nn.Flatten(), "layers below the head"),
        (LabelShift(), nn.Flatten(), "valid_fraction is 0"),
    ],
)
def test_a_method_that_cannot_act_says_why(adapter, body, cause):
    with pytest.raises(InputError, match=cause):
        list(adapter.adapt(Network(body, nn.Linear(WIDTH, CLASSES)).double(), stream_of()) or ())
