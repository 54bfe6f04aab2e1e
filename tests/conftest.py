import os
import tempfile

import pytest


def pytest_configure(config):
    """Keep the tests, and the processes that they start, out of the user's cache and records."""
    cache = tempfile.TemporaryDirectory(prefix="tirjit-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["TIRJIT_CACHE_DIR"] = cache.name
    os.environ["TIRJIT_RECORDS_DIR"] = os.path.join(cache.name, "records")
    # Otherwise importing ONNX Runtime starts a thread that uploads telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
