"""Scheduling on a real Ray that only claims to have a GPU."""

import pytest
import torch
import yaml
from ray_nodes import ray_head
from support import TINY, launch, shiftsweep, sweep_file

MEETS = """
import os, pathlib, time
from shiftsweep.trainables.algorithms import ERM

class Meets(ERM):
    def loss(self, step):
        if step.number == 2:
            room = pathlib.Path(ROOM)
            (room / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            deadline = time.time() + 90
            while len(list(room.iterdir())) < 4:
                assert time.time() < deadline, "four trials never ran at once"
                time.sleep(0.1)
        return super().loss(step)
"""


@pytest.fixture(scope="module")
def pretend_cluster(tmp_path_factory):
    with ray_head(tmp_path_factory.mktemp("home"), "--num-cpus=5", "--num-gpus=1") as address_and_environment:
        yield address_and_environment


@pytest.mark.skipif(torch.cuda.is_available(), reason="expects the claimed GPU not to exist")
def test_quarter_shares_pack_four_trials_on_a_card_and_a_missing_card_is_said_aloud(pretend_cluster, tmp_path):
    (address, environment), room = pretend_cluster, tmp_path / "room"
    room.mkdir()
    (tmp_path / "meets.py").write_text(MEETS.replace("ROOM", repr(str(room))))
    sweep = sweep_file(tmp_path, TINY.replace("ERM: {}", "M: {use: meets.py:Meets, resources: {gpu: 0.25}}"))
    done = shiftsweep("run", sweep, "--address", address, "--set", "seeds=[0, 1, 2, 3, 4]", cwd=tmp_path, **environment)
    assert done.returncode == 0, done.stderr
    assert [path.read_text() for path in room.iterdir()] == ["0"] * 4
    assert "given a GPU, but torch finds none" in done.stderr


def test_a_request_that_no_node_can_meet_is_refused_and_nodes_that_never_come_do_not_hang(pretend_cluster, tmp_path):
    address, environment = pretend_cluster
    arguments = ["run", sweep_file(tmp_path), "--address", address, "--set", "resources.cpu=64", "--wait", "3"]
    done = shiftsweep(*arguments, cwd=tmp_path, **environment)
    assert (done.returncode, "no node can give one run cpu 64" in done.stderr) == (2, True), done.stderr

    promised = {"available_node_types": {"big": {"resources": {"CPU": 64, "GPU": 1}, "max_workers": 1}}}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(promised))
    done = shiftsweep(*arguments, cwd=tmp_path, **environment | {"HOME": str(tmp_path)})
    assert (done.returncode, "No node could take a run for 3 s" in done.stderr) == (1, True), done.stderr


NEEDS_HALF = """
import ray, torch
from shiftsweep.trainables.algorithms import ERM

class Big(ERM):
    least: float

    def loss(self, step):
        if step.number == 3:
            shares = ray.get_runtime_context().get_assigned_resources()
            if max(share for name, share in shares.items() if name.startswith("GPU")) < self.least:
                raise torch.OutOfMemoryError
        return super().loss(step)
"""


def test_a_run_that_outgrows_its_share_gets_a_larger_one_up_to_the_whole_card(pretend_cluster, tmp_path):
    address, environment = pretend_cluster
    (tmp_path / "big.py").write_text(NEEDS_HALF)
    blocks = "Fits: {use: big.py:Big, least: 0.5}\n  Never: {use: big.py:Big, least: 2, batch_size: 9}"
    sweep_file(tmp_path, TINY.replace("ERM: {}", blocks))
    done = launch(tmp_path, "--address", address, "--set", "resources.gpu=0.25", **environment)
    assert "0.25 of a GPU has too little memory for some runs. They go on with 0.5" in done.stderr
    assert "Fits / RotatedDigits / seed 0: done" in done.stderr
    assert (done.returncode, "Out of memory with a whole device" in done.stderr) == (1, True), done.stderr
