"""Defaults and downloads against their sources: DomainBed, SWAD's and WILDS's code, the hosts, and Ray."""

import http.server
import io
import json
import os
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import yaml
from named_data import beneath, mirrored, png, tarred, write_files
from PIL import Image, ImageFile
from support import REPOSITORY, launch, serving, sweep_file

from shiftsweep import trainables
from shiftsweep.datasets.catalogue import DATASETS
from shiftsweep.sweeps.cli.commands import main

VLCS = DATASETS["VLCS"]
SMALL = {"name": "small", "seeds": [0], "algorithms": {"ERM": {}}}
QUICK = {"model": {"use": "mlp", "width": 8}, "max_steps": 4, "eval_every": 2, "batch_size": 2}
SMALL_VLCS = SMALL | {"defaults": QUICK, "datasets": {"VLCS": {"image_size": 16, "test_envs": ["SUN09"]}}}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def output(*words, sweep=None, status=0):
        capsys.readouterr()
        file = [str(sweep_file(tmp_path, yaml.safe_dump(sweep))), "--debug", "--no-mlflow"] if sweep else []
        assert main([*words, *file]) == status
        return capsys.readouterr().out

    return output


@pytest.fixture
def keys(command):
    def planned(dataset, block, algorithm, **header):
        sweep = SMALL | header | {"datasets": {dataset: block}, "algorithms": {"ERM": algorithm}}
        found = re.findall(r"\b[0-9a-f]{8,16}\b", command("run", "--dry-run", sweep=sweep))
        assert found
        return found

    return planned


@pytest.fixture
def vlcs_files(monkeypatch):
    monkeypatch.setattr(VLCS, "counts", {name: [2] * 5 for name in VLCS.counts})
    names = [f"{env}/{label}/{n}.png" for env in VLCS.counts for label in VLCS.classes for n in range(2)]
    return {name: png(6 * number, 0, 0) for number, name in enumerate(names)}


def table(command):
    return json.loads(command("table", "--format", "json"))


@pytest.mark.parametrize("protocol", [{}, {"protocol": "domainbed", "num_samples": 1}], ids=["alone", "protocol"])
@pytest.mark.parametrize(
    ("dataset", "tested", "every", "ratio"),
    [("VLCS", "SUN09", 50, 0.2), ("OfficeHome", "Art", 100, 0.3), ("DomainNet", "real", 500, 0.3)],
)
def test_swad_is_checked_as_its_authors_do(keys, protocol, dataset, tested, every, ratio):
    block = {"test_envs": [tested], "model": "mlp", "image_size": 8}
    theirs = {"average": {"use": "swad", "every": every, "tolerance_ratio": ratio}, "eval_augment": False}
    assert keys(dataset, block, {"average": "swad"}, **protocol) == keys(dataset, block, theirs, **protocol)


def test_what_a_file_says_about_swad_stays(keys):
    def planned(**settings):
        block = {"test_envs": ["sketch"], "model": "mlp", "image_size": 8}
        return keys("PACS", block, settings, protocol="domainbed", num_samples=1)

    usual = planned(average="swad")
    assert usual == planned(average={"use": "swad", "every": 100})
    assert usual not in (planned(average={"use": "swad", "every": 300}), planned(average="swad", eval_augment=True))
    short = {"max_steps": 150, "eval_every": 30}
    assert planned(average="swad", **short) == planned(average={"use": "swad", "every": 30}, **short)


def test_camelyon17_trains_for_ten_passes(keys):
    block, steps = {"model": "mlp", "image_size": 8}, 90_000
    assert keys("Camelyon17", block, {}) == keys("Camelyon17", block, {"max_steps": steps, "batch_size": 11})
    assert round(steps * 3 * 11 / 302_436) == 10


@pytest.mark.parametrize(
    ("dataset", "published"),
    [("Camelyon17", 10_658_709_504), ("VLCS", 3_838_010_386), ("TerraIncognita", 6_495_612_672)],
)
def test_the_estimate_of_a_download_is_its_published_size(tmp_path, command, dataset, published):
    block = {"model": "mlp", "image_size": 8} | ({} if dataset == "Camelyon17" else {"test_envs": "each"})
    sweep_file(tmp_path, yaml.safe_dump(SMALL | {"datasets": {dataset: block}}))
    listed = launch(tmp_path, "--dry-run").stderr
    assert float(re.search(r"downloads +([\d.]+) GB", listed)[1]) == pytest.approx(published / 1e9, rel=0.02)


def test_a_protocol_s_table_says_how_its_crops_and_soups_differ(tmp_path, command, vlcs_files):
    write_files(tmp_path / "data/VLCS", vlcs_files)
    sweep = SMALL_VLCS | {"protocol": "domainbed", "num_samples": 2}
    command("run", "--set", "soups=uniform", sweep=sweep)
    printed = " ".join(command("table", "--no-published", "--notes").split())
    assert "DomainBed crops from the original" in printed and "DiWA's authors narrow" in printed
    command("run", "--set", "augment={crop: 1}", sweep=sweep)
    assert not re.search("crops from|DiWA", " ".join(table(command)["notes"]))


def test_vlcs_arrives_without_google_drive(tmp_path, monkeypatch, command, vlcs_files):
    downloads = [download for mirror in VLCS.mirrors for download in mirror.downloads]
    [elsewhere] = [each for each in downloads if not any("google" in url for url in each.urls)]
    with mirrored(VLCS, tmp_path / "host", {elsewhere.name: tarred(beneath("VLCS", vlcs_files))}, monkeypatch):
        command("run", sweep=SMALL_VLCS)
    assert table(command)["cells"][0]["mean"] is not None


@pytest.mark.parametrize("dataset", ["OfficeHome", "TerraIncognita"])
def test_each_download_has_a_checksum(dataset):
    assert all(download.checksum for mirror in DATASETS[dataset].mirrors for download in mirror.downloads)


@pytest.mark.parametrize(("answer", "status", "requests"), [(429, 0, 2), (500, 0, 2), (503, 0, 2), (404, 2, 1)])
def test_a_busy_host_is_asked_again(monkeypatch, command, vlcs_files, answer, status, requests):
    archive, asked = tarred(beneath("VLCS", vlcs_files)), []

    class BusyOnce(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if len(asked) == 1:
                return self.send_error(answer)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archive)

    with serving(BusyOnce) as address:
        mirror = VLCS.mirrors[0]
        download = replace(mirror.downloads[0], urls=(address,), checksum=None, size=None)
        monkeypatch.setattr(VLCS, "mirrors", [replace(mirror, downloads=[download])])
        command("run", sweep=SMALL_VLCS, status=status)
    assert len(asked) == requests


def cut_images():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
    for kind, options in [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True})]:
        noise.save(file := io.BytesIO(), kind, **options)
        content = file.getvalue()
        yield content[: len(content) * 2 // 3]
        if options:
            # Within the header of its last scan.
            yield content[: content.rindex(b"\xff\xda") + 5]


def test_a_published_set_s_truncated_images_are_read_as_in_domainbed(tmp_path, monkeypatch, command, vlcs_files):
    cut = dict(zip(vlcs_files, cut_images(), strict=False))
    write_files(root := tmp_path / "data/VLCS", vlcs_files | cut)
    command("run", sweep=SMALL_VLCS)
    model = trainables.load_model(table(command)["cells"][0]["runs"][0]["key"])
    ours = model.preprocess([root / name for name in cut]).permute(0, 2, 3, 1).numpy() * 255

    own = {"use": "ImageFolder", "path": str(root), "image_size": 16, "test_envs": ["SUN09"]}
    command("run", sweep=SMALL_VLCS | {"datasets": {"Mine": own}}, status=2)

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    theirs = [Image.open(root / name).convert("RGB").resize((16, 16), Image.Resampling.BILINEAR) for name in cut]
    np.testing.assert_allclose(ours, np.array(theirs), atol=1e-3)


@pytest.mark.parametrize(("file", "config"), [("cluster.yaml", "pinned"), ("examples/clusters/ssh.yaml", "bootstrap")])
def test_ray_finds_the_start_command_that_a_node_runs(tmp_path, monkeypatch, file, config):
    from ray.autoscaler._private import commands

    cluster, warnings = yaml.safe_load((REPOSITORY / file).read_bytes()), []
    monkeypatch.setattr(commands.cli_logger, "warning", lambda *words: warnings.append(words))
    commands.warn_about_bad_start_command(cluster["head_start_ray_commands"])
    assert not warnings

    (tmp_path / "shiftsweep").symlink_to(REPOSITORY)
    (tmp_path / "ray").write_text('#!/bin/sh\necho "$RAY_enable_autoscaler_v2 $*"\n')
    (tmp_path / "ray").chmod(0o755)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}", "RAY_HEAD_IP": "head"}
    for role, options in [
        (
            "head",
            f"--head --port=6379 --include-dashboard=false --autoscaling-config {tmp_path}/ray_{config}_config.yaml",
        ),
        ("worker", "--address=head:6379"),
    ]:
        start = ["bash", "-c", cluster[f"{role}_start_ray_commands"][-1]]
        assert subprocess.check_output(start, env=environment, text=True) == f"0 stop\n0 start {options}\n"
