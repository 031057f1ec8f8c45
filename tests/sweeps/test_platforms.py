"""What shiftsweep assumes of systems, servers and libraries other than those that it is tested on."""

import ctypes
import http.server
import os
import subprocess
import tomllib
from types import SimpleNamespace

import pytest
import yaml
from packaging.requirements import Requirement
from support import REPOSITORY, serving

from shiftsweep.datasets.storage.downloads import Download
from shiftsweep.sweeps.cli import main
from shiftsweep.sweeps.execution.tune.session import find_head
from shiftsweep.trainables.backend import engine


def test_libraries_with_private_names_in_use_are_bounded_and_known_bad_versions_are_excluded():
    listed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {each.name: each.specifier for each in map(Requirement, listed)}
    for name, version in [("ray", "2.99"), ("mlflow", "3.99"), ("sqlalchemy", "2.0.44"), ("pyarrow", "22")]:
        assert version not in allowed[name]
    pinned = dict(line.split("==") for line in (REPOSITORY / "constraints.txt").read_text().splitlines()[1:])
    assert [name for name in allowed if pinned[name] not in allowed[name]] == []


def test_a_download_sends_our_own_name(tmp_path):
    class Zenodo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["User-Agent"] == "shiftsweep" else 403)
            self.send_header("Content-Length", "1")
            self.end_headers()
            self.wfile.write(b"a")

    with serving(Zenodo) as address:
        assert Download("a", (address,), "md5:0cc175b9c0f1b6a831c399e269772661").fetch(tmp_path).read_text() == "a"


def test_an_old_glibc_still_keeps_freed_memory(monkeypatch):
    taken = {}

    def mallopt(option, value):
        if option == -3 and value > 2**25:
            return 0
        taken[option] = value
        return 1

    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(mallopt=mallopt))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.28"))
    engine._keep_freed_memory()
    assert taken == {-1: 2**31 - 1, -4: 0}


def test_what_ray_s_cloud_provider_prints_stays_out_of_the_table(monkeypatch, capsys):
    monkeypatch.setattr("ray.autoscaler.sdk.get_head_node_ip", lambda config: print("Checking AWS"))
    monkeypatch.setattr("ray.autoscaler.sdk.bootstrap_config", lambda config: config)
    find_head({}, "cluster.yaml")
    assert capsys.readouterr() == ("", "Checking AWS\n")


def test_windows_is_pointed_to_wsl(monkeypatch, caplog):
    monkeypatch.setattr("shiftsweep.sweeps.cli.commands.start_logging", lambda: None)
    monkeypatch.setattr("shiftsweep.sweeps.cli.platform.sys", SimpleNamespace(platform="win32"))
    assert main(["run", "quickstart", "--dry-run"]) == 2
    assert "WSL 2" in caplog.text


def with_stand_ins(folder, command, **scripts):
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(folder)}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)


def test_a_new_instance_waits_for_apt_s_lock(tmp_path):
    commands = yaml.safe_load((REPOSITORY / "cluster.yaml").read_bytes())["setup_commands"]
    locked_twice = 'echo "$*" >> calls; [ $(wc -l < calls) -gt 2 ]'
    done = with_stand_ins(
        tmp_path, " && ".join(each for each in commands if "apt-get" in each), sudo=locked_twice, sleep=""
    )
    assert (done.returncode, "python3-venv" in (tmp_path / "calls").read_text()) == (0, True)


@pytest.mark.parametrize("role", ["head", "worker 192.0.2.1"])
def test_nodes_accept_another_patch_of_python_and_the_head_follows_the_pinned_config(tmp_path, role):
    (tmp_path / "ray_pinned_config.yaml").touch()
    script = REPOSITORY / "examples" / "clusters" / "node.sh"
    done = with_stand_ins(tmp_path, f"bash {script} {role}", ray='echo "$RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL $*"')
    assert "minor start" in done.stdout
    assert ("ray_pinned_config.yaml" in done.stdout) == (role == "head")
