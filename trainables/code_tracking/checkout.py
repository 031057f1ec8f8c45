"""Which shiftsweep is running: its commit, the modules that its user has edited, and the libraries' versions."""

import json
import logging
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from ..store.records import Provenance
from ..store.syntax import syntax_of

log = logging.getLogger("shiftsweep")
ROOT = Path(__file__).resolve().parents[2]
TRAINING_FOLDERS = ("datasets", "trainables")
EXTRAS = ("transformers", "peft", "open_clip_torch")
PACKAGES = ("shiftsweep", "torch", "torchvision", "timm", "numpy", "ray", "mlflow", *EXTRAS)
VARIABLE = "SHIFTSWEEP_CHECKOUT"
"""Carries a `Checkout` to a cluster, where the code arrives without its repository."""


class Checkout(NamedTuple):
    commit: str | None
    """With `-dirty` if tracked files differ from it."""
    edited: list[str]
    """The files of TRAINING_FOLDERS whose code is not the project's, as paths from the root."""


def provenance() -> Provenance:
    versions = {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    return Provenance(commit=checkout().commit, versions={"python": platform.python_version()} | versions)


def environment_of_a_copy() -> dict[str, str]:
    return {VARIABLE: json.dumps(checkout())}


# Cached, because a process keeps running the shiftsweep that it imported, whatever is edited later.
@cache
def checkout() -> Checkout:
    if VARIABLE in os.environ:
        return Checkout(*json.loads(os.environ[VARIABLE]))
    if not (ROOT / ".git").exists():
        return Checkout(_installed_commit(), [])
    try:
        return read_checkout(ROOT)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", "") or error).splitlines()[0]
        log.warning("Edits to shiftsweep will not be noticed, because git cannot read %s: %s", ROOT, cause)
        return Checkout(None, [])


def read_checkout(root: Path) -> Checkout:
    """An edit is whatever differs from the newest commit that the project's authors have published.

    They change a number only together with a `version`, which is in the key, so their commits are upgrades.
    """

    def git(*arguments: str, check: bool = True) -> str:
        command = ["git", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=check).stdout.strip()

    first_commit, author = git("log", "--max-parents=0", "--format=%H %ae").splitlines()[-1].split(" ", 1)
    remote_branches = git("rev-parse", "--remotes").split()
    published = git("merge-base", "HEAD", *remote_branches, check=False) if remote_branches else "HEAD"
    # A fork's commits are published too, and only their author tells them apart.
    by_the_project = "--fixed-strings", f"--author=<{author}>"
    base = git("rev-list", "--max-count=1", *by_the_project, published or first_commit) or first_commit

    changed = git("diff", "--name-only", "--no-renames", "--diff-filter=d", "-z", base, "--", *TRAINING_FOLDERS)
    added = git("ls-files", "--others", "--exclude-standard", "-z", "--", *TRAINING_FOLDERS)
    edited = [
        name
        for name in sorted({*changed.split("\0"), *added.split("\0")})
        if name.endswith(".py")
        and syntax_of((root / name).read_text("utf-8")) != syntax_of(git("show", f"{base}:{name}", check=False))
    ]
    return Checkout(git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"), edited)


def _installed_commit() -> str | None:
    for installed in metadata.distributions(name="shiftsweep"):
        # pip notes the commit of a package that it installed from a git URL.
        return json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    return None
