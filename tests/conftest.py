import json
import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from shiftsweep.trainables.backend import devices
from shiftsweep.trainables.code_tracking import checkout

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reads or writes the user's cache, state, tracking server or Ray cluster."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["MPLCONFIGDIR"] = str(tmp_path_factory.mktemp("matplotlib"))
    os.environ["SHIFTSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Uncommitted work on shiftsweep would otherwise mark the runs of the stored fixtures.
    os.environ[checkout.VARIABLE] = json.dumps(checkout.checkout()._replace(edited=[]))
    checkout.checkout.cache_clear()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def messages_reach_caplog():
    log = logging.getLogger("shiftsweep")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture(autouse=True, scope="session")
def same_arithmetic_on_every_processor():
    """Under `precision: auto`, a test's numbers would depend on the machine. `test_precision.py` covers both kinds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "processor_has_bfloat16", lambda: False)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The path of a real data set under SHIFTSWEEP_DATA. The test is skipped without it."""

    def find(name):
        folder = os.environ.get("SHIFTSWEEP_DATA")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"SHIFTSWEEP_DATA has no {name}")
        return (Path(folder) / name).resolve()

    return find
