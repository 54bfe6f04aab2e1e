"""The example distributions, installed with pip and found through their entry points alone."""

import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = sorted(project.parent.name for project in EXAMPLES.glob("*/pyproject.toml"))
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir")
INSTALL = (*PIP, "install", "--no-index", "--no-deps", "--no-build-isolation")

PRODUCT = '''
import numpy as np, tirjit
from tirjit.script import from_source

kernel = from_source("""
@T.prim_func
def main(X: T.Buffer(2), M: T.Buffer((2, 8)), Y: T.Buffer(8)):
    for r in range(2):
        for c in T.vectorized(8):
            Y[c] = Y[c] + X[r] * M[r, c]
""")
y = np.zeros(8, "float32")
tirjit.build(kernel)(np.ones(2, "float32"), np.ones((2, 8), "float32"), y)
print(y[0])
'''


class Environment:
    """A virtual environment that also sees the packages of the running one."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(home := folder / "venv", symlinks=True)
        self.python = home / "bin" / "python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        lines = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (self.packages / "outer.pth").write_text("".join(lines))

    def run(self, *arguments):
        variables = {key: value for key, value in os.environ.items() if key != "TIRJIT_PLUGINS"}
        variables["TIRJIT_CACHE_DIR"] = str(self.folder / "cache")
        command = [self.python, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *names):
        # pip builds in the source folder, which must stay clean.
        copies = [shutil.copytree(EXAMPLES / name, self.folder / "src" / name) for name in names]
        self.run(*INSTALL, *copies)
        shutil.rmtree(self.folder / "src")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_the_examples_install_together_and_pass_their_own_tests(environment):
    environment.install(*NAMES)
    tests = [shutil.copy(EXAMPLES / name / f"test_{name}.py", environment.folder) for name in NAMES]
    assert len(tests) >= 5
    environment.run("-m", "pytest", "-q", "-W", "error::tirjit.plugins.PluginWarning", *tests)


def test_editing_or_removing_a_plugin_leaves_no_stale_code(environment):
    environment.install("matrix_vector")
    assert environment.run("-c", PRODUCT) == "2.0\n"
    assert any((environment.folder / "cache").iterdir())

    # A wrong implementation shows whose code runs.
    source = environment.packages / "tirjit_matrix_vector.py"
    source.write_text(source.read_text().replace("Y[c] + (X[2 * r]", "Y[c] - 1 * (X[2 * r]"))
    assert environment.run("-c", PRODUCT) == "-2.0\n"

    environment.run(*PIP, "uninstall", "--yes", "tirjit-matrix-vector")
    assert environment.run("-c", PRODUCT) == "2.0\n"
