"""Our algorithms beside DomainBed's `update`, from the same weights, batches and draws. `-s` prints the figures.

    DOMAINBED=../DomainBed python -m pytest -qs tests/trainables/test_against_domainbed.py

Our side is one launch of a sweep. It uses only what a user can, so that this file outlasts changes to the internals.
"""

import contextlib
import copy
import io
import json
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import domainbed_study
import pytest
import torch
from domainbed_study import CLASSES, SHAPE, WIDTH, WithBatchNorm, layers_of
from torch import nn

from shiftsweep import analysis, sweeps, trainables
from shiftsweep.trainables.algorithms import ALGORITHMS

CHECKOUT = os.environ.get("DOMAINBED")
pytestmark = pytest.mark.skipif(
    not (CHECKOUT and Path(CHECKOUT, "domainbed", "algorithms.py").is_file()),
    reason="DOMAINBED does not name a checkout of DomainBed",
)

TOLERANCE = 1e-4
CLEARLY_DIFFERENT = 1e-2
SEED, STEPS, WARMUP, ENVIRONMENTS = 0, 8, 3, 3
# Adam ignores a constant factor on the loss, unless weight decay gives it something to be measured against.
LR, WEIGHT_DECAY = 0.01, 0.01
STUDY = domainbed_study.__file__
THEIR_NAMES = {"IRMv1": "IRM", "IB-IRM": "IB_IRM", "V-REx": "VREx"}
MODELS = {
    "mlp": {"use": "mlp", "width": WIDTH, "depth": 2},
    "mnist_cnn": {"use": "mnist_cnn"},
    "batch norm": {"use": f"{STUDY}:WithBatchNorm"},
}


def their_featurizer(networks, model, shape, hparams):
    """DomainBed chooses a network by the inputs' size, and has none for images this small."""
    if model == "mnist_cnn":
        return networks.MNIST_CNN(shape)
    if model == "mlp":
        mlp = networks.MLP(math.prod(shape), WIDTH, {"mlp_width": WIDTH, "mlp_depth": 2, "mlp_dropout": 0})
        body = nn.Sequential(nn.Flatten(), mlp, nn.ReLU())
    else:
        body = WithBatchNorm().build(shape, CLASSES).body
    body.n_outputs = WIDTH
    return body


# Draws. Each takes from a step's generator what our algorithm takes, in its order, and returns the values that
# DomainBed's calls of these functions are to get. `orders` is for an adjustment, since DomainBed draws none.


def permutation(random, size):
    return torch.from_numpy(random.permutation(size))


def mixup_draws(random, batches):
    orders = [permutation(random, len(labels)) for _, labels in batches]
    ring = permutation(random, len(batches))
    shares = [random.beta(MIXUP_ALPHA, MIXUP_ALPHA) for _ in batches]
    return {"orders": orders, "torch.randperm": [ring], "numpy.random.beta": shares}


def mldg_draws(random, batches):
    return {"torch.randperm": [permutation(random, len(batches))]}


def fish_draws(random, batches):
    return {"orders": permutation(random, len(batches))}


def sagnet_draws(random, batches):
    size = sum(len(labels) for _, labels in batches)
    shares = torch.from_numpy(random.random((size, 1))).float()
    # DomainBed draws shares in all three passes, and uses only the first.
    return {"torch.rand": [shares] * 3, "torch.randperm": [permutation(random, size) for _ in range(3)]}


def selfreg_draws(random, batches):
    labels = torch.cat([labels for _, labels in batches])
    share, shuffles = random.beta(0.5, 0.5), [permutation(random, len(labels)) for _ in range(2)]
    # We shuffle all rows at once. DomainBed sorts them by class, not stably, and shuffles each class's positions.
    by_class, within = labels.sort().indices, []
    for label in labels.unique():
        members = by_class[labels[by_class] == label]
        for rows in shuffles:
            partners = rows[labels[rows] == label][members.argsort().argsort()]
            within.append((partners[:, None] == members).nonzero()[:, 1])
    return {"numpy.random.beta": [share], "torch.randperm": within}


# Adjustments: one for each difference under "Where we differ" in the manual that changes an update, and
# `one_pass`. Each is called once, before DomainBed trains.


def no_noise(run):
    """MTL: `normal_` no longer overwrites the mean features."""
    run.patch(torch.Tensor, "normal_", lambda tensor: tensor)


def context_network_trained(run):
    """ARM: the context network joins the optimizer."""
    run.algorithm.optimizer.add_param_group({"params": run.algorithm.context_net.parameters()})


def projection_trained(run):
    """SelfReg: the projection joins the optimizer."""
    run.algorithm.optimizer.add_param_group({"params": run.algorithm.cdpl.parameters()})


def ring(run):
    """MLDG: the pairs are those of DomainBed's Mixup."""
    run.patch(run.module, "split_meta_train_test", lambda batches, _: run.module.random_pairs_of_minibatches(batches))


def no_decay_in_trial_step(run):
    """MLDG: the outer optimizer is already built, so only the clones read this."""
    run.algorithm.hparams["weight_decay"] = 0


def statistics_follow_every_pass(run):
    """MLDG: a clone shares the network's batch norm statistics."""

    def clone(network):
        return copy.deepcopy(network, {id(buffer): buffer for buffer in network.buffers()})

    run.patch(run.module, "copy", SimpleNamespace(deepcopy=clone))


def drawn_order(run):
    """Fish: the environments come in our order."""
    update = run.algorithm.update
    run.algorithm.update = lambda batches: update([batches[number] for number in run.orders])


def statistics_not_pulled_back(run):
    """Fish: batch norm's statistics stay where the inner steps left them."""
    fish = run.algorithm.fish
    run.algorithm.fish = lambda **given: {**fish(**given), **dict(run.algorithm.network_inner.named_buffers())}


def exact_gradient(run):
    """EQRM: a Newton step from the bisection's root keeps its value, and has the gradient of the implicit function."""
    bisect = run.misc.continuous_bisect_fun_left

    def root(cdf, quantile, low, high):
        found = bisect(cdf, quantile, low, high).detach()
        density = torch.autograd.functional.jacobian(cdf, found)
        return found - (cdf(found) - quantile) / density

    run.patch(run.misc, "continuous_bisect_fun_left", root)


def whole_warmup(run):
    """EQRM: as many steps of ERM as before, but the count now meets the number at which the optimizer restarts."""
    run.algorithm.hparams["eqrm_burnin_iters"] = math.ceil(run.algorithm.hparams["eqrm_burnin_iters"])


def no_warmup_of_variance(run):
    """IB-IRM: the variance counts from the first step."""
    run.algorithm.hparams["ib_penalty_anneal_iters"] = 0


def all_classes_counted(run):
    """CDANN: `one_hot` is told the number of classes."""
    run.patch(nn.functional, "one_hot", partial(nn.functional.one_hot, num_classes=CLASSES))


def counts_rounded_up(run):
    """RSC: each percentile moves to halfway between the last rank that we keep and the first that we mute."""

    def percentile(share, size):
        return 100 * (size - math.ceil(share * size) - 0.5) / (size - 1)

    hparams = run.algorithm.hparams
    run.algorithm.drop_f = percentile(hparams["rsc_f_drop_factor"], WIDTH)
    run.algorithm.drop_b = percentile(hparams["rsc_b_drop_factor"], ENVIRONMENTS * hparams["batch_size"])


def rows_shuffled(run):
    """Mixup: each environment's rows come in our order."""
    update = run.algorithm.update
    run.algorithm.update = lambda batches: update(
        [(inputs[rows], labels[rows]) for (inputs, labels), rows in zip(batches, run.orders, strict=True)]
    )


def rows_repeated(run):
    """Mixup: a partner is repeated or cut to the length of the environment that it is blended into."""

    def pairs(batches):
        shuffled = [batches[number] for number in torch.randperm(len(batches))]
        for own, (inputs, labels) in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True):
            rows = torch.arange(len(own[1])) % len(labels)
            yield own, (inputs[rows], labels[rows])

    run.patch(run.module, "random_pairs_of_minibatches", pairs)


def one_pass(run):
    """GroupDRO, EQRM, CORAL and MMD: batch norm sees all environments at once, and not one after the other."""
    featurizer, update = run.algorithm.featurizer, run.algorithm.update

    def joined(batches):
        features = featurizer(torch.cat([inputs for inputs, _ in batches])).chunk(len(batches))
        with patch.object(featurizer, "forward", side_effect=features):
            update(batches)

    run.algorithm.update = joined


@dataclass
class Case:
    ours: dict = field(default_factory=dict)
    """The algorithm's options in the sweep."""
    theirs: dict = field(default_factory=dict)
    """The same, as DomainBed's `hparams`."""
    halve: str | None = None
    """The option of ours whose halving must be caught."""
    adjustments: tuple = ()
    draws: Callable = lambda random, batches: {}
    model: str = "mlp"
    batch_size: int | str = 16


def penalized(weight, their_weight, their_warmup=None, ours=(), theirs=(), **more):
    ours, theirs = {"penalty_weight": weight, **dict(ours)}, {their_weight: weight, **dict(theirs)}
    if their_warmup:
        ours, theirs = ours | {"warmup_steps": WARMUP, "reset_optimizer": True}, theirs | {their_warmup: WARMUP}
    return Case(ours, theirs, "penalty_weight", **more)


def adversarial(**more):
    ours = {"gradient_penalty": 2, "beta1": 0.4, "discriminator_steps": 2, "discriminator_lr_factor": 3}
    ours |= {"discriminator_width": 24, "discriminator_depth": 4, "discriminator_dropout": 0.1}
    ours |= {"discriminator_weight_decay": 0.001}
    theirs = {"grad_penalty": 2, "beta1": 0.4, "d_steps_per_g_step": 2, "lr_g": LR, "lr_d": 3 * LR}
    theirs |= {"mlp_width": 24, "mlp_depth": 4, "mlp_dropout": 0.1}
    theirs |= {"weight_decay_g": WEIGHT_DECAY, "weight_decay_d": 0.001}
    return penalized(3, "lambda", ours=ours, theirs=theirs, **more)


def eqrm(ours, their_quantile, their_warmup, *rest, **more):
    theirs = {"eqrm_quantile": their_quantile, "eqrm_burnin_iters": their_warmup, "eqrm_lr": 0.004}
    return Case(ours | {"warmup_steps": WARMUP, "quantile_lr": 0.004}, theirs, *rest, **more)


def rsc(features, examples, *rest):
    theirs = {"rsc_f_drop_factor": features, "rsc_b_drop_factor": examples}
    return Case({"feature_share": features, "example_share": examples}, theirs, "feature_share", *rest)


MIXUP_ALPHA = 2
mixup = partial(Case, {"alpha": MIXUP_ALPHA}, {"mixup_alpha": MIXUP_ALPHA}, "alpha", draws=mixup_draws)
mldg = partial(Case, {"meta_test_weight": 2}, {"mldg_beta": 2, "n_meta_test": 1}, "meta_test_weight", draws=mldg_draws)
fish = partial(Case, {"meta_lr": 0.4}, {"meta_lr": 0.4}, "meta_lr", draws=fish_draws)

# A name is the algorithm's, and after a comma what sets the case apart.
CASES = {
    "ERM": Case(),
    # Small batches here and for ARM: among millions of ReLU inputs, rounding would put one on the other side of 0.
    "ERM, mnist_cnn": Case(model="mnist_cnn", batch_size=3),
    "IRMv1": penalized(10, "irm_lambda", "irm_penalty_anneal_iters"),
    "IB-IRM": penalized(
        10,
        "irm_lambda",
        "irm_penalty_anneal_iters",
        ours={"variance_weight": 2},
        theirs={"ib_lambda": 2, "ib_penalty_anneal_iters": WARMUP},
        adjustments=(no_warmup_of_variance,),
    ),
    "V-REx": penalized(30, "vrex_lambda", "vrex_penalty_anneal_iters"),
    "GroupDRO": Case({"eta": 10}, {"groupdro_eta": 10}, "eta"),
    "GroupDRO, batch norm": Case({"eta": 10}, {"groupdro_eta": 10}, "eta", (one_pass,), model="batch norm"),
    # DomainBed's search draws a warm-up that is no whole number.
    "EQRM": eqrm({"quantile": 0.9}, 0.9, WARMUP - 0.5, "quantile", (exact_gradient, whole_warmup)),
    "EQRM, log_tail": eqrm({"log_tail": -100}, -100, WARMUP, "log_tail"),
    "EQRM, batch norm": eqrm(
        {"quantile": 0.9}, 0.9, WARMUP, "quantile", (exact_gradient, one_pass), model="batch norm"
    ),
    "CORAL": penalized(10, "mmd_gamma"),
    # The plain MLP's features are too small for the covariances, or for MMD's wide kernels, to count.
    "CORAL, batch norm": penalized(10, "mmd_gamma", adjustments=(one_pass,), model="batch norm"),
    "MMD": penalized(0.5, "mmd_gamma"),
    "MMD, batch norm": penalized(0.5, "mmd_gamma", adjustments=(one_pass,), model="batch norm"),
    "DANN": adversarial(),
    "CDANN": adversarial(),
    "CDANN, batches that lack a class": adversarial(adjustments=(all_classes_counted,), batch_size=2),
    "SagNet": Case({"adversary_weight": 2}, {"sag_w_adv": 2}, "adversary_weight", draws=sagnet_draws),
    # Other batches may hold one example twice, right at the cut. DomainBed then mutes both, and we mute one.
    "RSC": rsc(1 / 3, 1 / 3),
    "RSC, shares that round apart": rsc(0.26, 0.21, (counts_rounded_up,)),
    # DomainBed's weight is fixed at 1. On the plain MLP, a change of 1e-7 to its start moves its own result by 1e-2.
    "SelfReg": Case({"penalty_weight": 1}, {}, "penalty_weight", (projection_trained,), selfreg_draws, "batch norm"),
    "MLDG": mldg((ring, no_decay_in_trial_step)),
    "MLDG, batch norm": mldg((ring, no_decay_in_trial_step, statistics_follow_every_pass), model="batch norm"),
    "Fish": fish((drawn_order,)),
    "Fish, batch norm": fish((drawn_order, statistics_not_pulled_back), model="batch norm"),
    "Fishr": penalized(1000, "lambda", "penalty_anneal_iters", ours={"variance_decay": 0.9}, theirs={"ema": 0.9}),
    # Of three signs, the mean is 1/3 or 1, so halving this moves it to the other side of 1/3.
    "ANDMask": Case({"agreement": 0.6}, {"tau": 0.6}, "agreement"),
    "MTL": Case({"batch_share": 0.8}, {"mtl_ema": 0.8}, "batch_share", (no_noise,)),
    "ARM": Case(adjustments=(context_network_trained,), batch_size=3),
    "Mixup": mixup((rows_shuffled,)),
    "Mixup, unequal full batches": mixup((rows_shuffled, rows_repeated), batch_size="full"),
    "SD": penalized(0.5, "sd_reg"),
}


def algorithm_of(name):
    return name.partition(",")[0]


@pytest.fixture(scope="module")
def domainbed():
    # The checkout is only read, so it gets no __pycache__.
    with patch.object(sys, "path", [CHECKOUT, *sys.path]), patch.object(sys, "dont_write_bytecode", True):
        from domainbed import algorithms, networks
        from domainbed.lib import misc
    # On one thread, the figures do not depend on the number of cores.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield SimpleNamespace(algorithms=algorithms, networks=networks, misc=misc)
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Each case as it is, with its option halved, and recorded."""
    folder, columns = tmp_path_factory.mktemp("against-domainbed"), {}
    for name, case in CASES.items():
        (folder / name).mkdir()
        settings = {"model": MODELS[case.model], "batch_size": case.batch_size}
        columns[name] = {"use": algorithm_of(name), **case.ours, **settings}
        if case.halve:
            columns[f"{name} halved"] = columns[name] | {case.halve: case.ours[case.halve] / 2}
        recorder = {"of": algorithm_of(name), "options_json": json.dumps(case.ours), "folder": str(folder / name)}
        columns[f"{name} recorded"] = {"use": f"{STUDY}:Recorder", **recorder, **settings}
    sweep = {
        "name": "against-domainbed",
        "seeds": [SEED],
        "defaults": {
            "max_steps": STEPS,
            "lr": LR,
            "weight_decay": WEIGHT_DECAY,
            "precision": "float32",
            "resources": {"gpu": 0},
        },
        "datasets": {"Patterns": {"use": f"{STUDY}:Patterns", "test_envs": [ENVIRONMENTS]}},
        "algorithms": columns,
    }
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ended_normally = sweeps.run(sweep, folder / "results", debug=True, mlflow=False)
    assert ended_normally, printed.getvalue()
    runs = analysis.load(results=folder / "results")
    return SimpleNamespace(folder=folder, keys=dict(zip(runs.algorithm, runs.key, strict=True)))


def start_from(start, algorithm):
    layers = layers_of(algorithm)
    for name, state in start.items():
        if "bias" not in state and getattr(layers[name], "bias", None) is not None:
            # Our ARM and SelfReg leave out a bias that batch norm cancels. Adam would move it by rounding alone.
            layers[name].bias = None
        layers[name].load_state_dict(state)
    return layers


def suit_backpack(run):
    """DomainBed's BackPACK needs torch 1. A later one misses a backward pass that stops at the head's weights.

    So that pass goes on through the body. This changes no number, since `update` then clears the gradients.
    """
    backward = torch.Tensor.backward
    run.patch(torch.Tensor, "backward", lambda loss, inputs=None, **options: backward(loss, **options))


def train_theirs(domainbed, name, adjustments, start, folder):
    case, module, networks = CASES[name], domainbed.algorithms, domainbed.networks
    hparams = {"lr": LR, "weight_decay": WEIGHT_DECAY, "batch_size": case.batch_size, "nonlinear_classifier": False}
    kind = module.get_algorithm_class(THEIR_NAMES.get(algorithm_of(name), algorithm_of(name)))
    with pytest.MonkeyPatch.context() as patches, torch.random.fork_rng(devices=[]):
        patches.setattr(networks, "Featurizer", partial(their_featurizer, networks, case.model))
        algorithm = kind(SHAPE, CLASSES, ENVIRONMENTS, hparams | case.theirs)
        layers = start_from(start, algorithm)
        run = SimpleNamespace(algorithm=algorithm, module=module, misc=domainbed.misc, patch=patches.setattr)
        if name == "Fishr":
            suit_backpack(run)
        for adjust in adjustments:
            adjust(run)
        for number in range(1, STEPS + 1):
            batches, random, torch_state = torch.load(folder / f"{number}.pt", weights_only=False)
            assert len(batches) == ENVIRONMENTS
            draws = case.draws(random, batches)
            run.orders = draws.pop("orders", None)
            # For dropout.
            torch.set_rng_state(torch_state)
            with contextlib.ExitStack() as stack:
                for function, values in draws.items():
                    stack.enter_context(patch(function, side_effect=values))
                algorithm.update(batches)
    return layers


@pytest.fixture
def difference(domainbed, launch):
    """The largest relative difference, over the stored network's tensors, between the two sides' changes."""

    def measure(name, without=None, halved=False):
        if name == "Fishr" and domainbed.algorithms.backpack is None:
            pytest.skip("DomainBed's Fishr needs the package backpack-for-pytorch")
        start = torch.load(launch.folder / name / "start.pt", weights_only=True)
        adjustments = [each for each in CASES[name].adjustments if each is not without]
        theirs = train_theirs(domainbed, name, adjustments, start, launch.folder / name)
        key = launch.keys[f"{name} halved" if halved else name]
        network = trainables.load_model(key, results=launch.folder / "results").network
        gaps = []
        for place, layer in layers_of(network).items():
            for part, ours in layer.state_dict().items():
                changes = [(end - start[place][part]).double() for end in (ours, theirs[place].state_dict()[part])]
                gaps.append((changes[0] - changes[1]).norm() / max(change.norm() for change in changes))
        assert len(gaps) == len(network.state_dict())
        # Unlike Python's, torch's max keeps a NaN, so a tensor that neither side moves fails every test.
        largest = torch.stack(gaps).max().item()
        how = f" without {without.__name__}" if without else f" with {CASES[name].halve} halved" if halved else ""
        print(f"\n{name}{how}: {largest:.1e}", end=" ")
        return largest

    return measure


def test_every_algorithm_that_both_have_is_compared(domainbed):
    theirs = {name.replace("_", "").lower() for name in domainbed.algorithms.ALGORITHMS}
    shared = {name for name in ALGORITHMS if name in THEIR_NAMES or name.replace("-", "").lower() in theirs}
    assert shared == set(map(algorithm_of, CASES))


@pytest.mark.parametrize("name", CASES)
def test_the_weights_change_as_in_domainbed(difference, name):
    assert difference(name) < TOLERANCE


@pytest.mark.parametrize(("name", "adjustment"), [(name, each) for name in CASES for each in CASES[name].adjustments])
def test_each_adjustment_is_needed(difference, name, adjustment):
    assert difference(name, without=adjustment) > CLEARLY_DIFFERENT


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].halve])
def test_a_halved_option_is_caught(difference, name):
    assert difference(name, halved=True) > CLEARLY_DIFFERENT
