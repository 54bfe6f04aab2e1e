import json

import numpy as np
import pytest
from tirjit_formula import Formula

import tirjit
from tirjit.cli import main
from tirjit.plugins.driver import building

TEXT = "total = x * w + 1\ngain = tanh(total) / 2\n"


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "gain.formula").write_text(TEXT)
    return path


def test_an_object_and_a_file_share_one_cached_build(path, monkeypatch):
    x = np.linspace(-1, 1, 7, dtype="float32")
    for source in (Formula(TEXT), path):
        total, gain = tirjit.compile(source)["main"](x, x + 2)
        np.testing.assert_allclose(total.numpy(), x * (x + 2) + 1, atol=1e-6)
        np.testing.assert_allclose(gain.numpy(), np.tanh(x * (x + 2) + 1) / 2, atol=1e-6)
        monkeypatch.setattr(building, "run_pipeline", None)  # The second build runs no pass.


def test_the_commands_take_the_file(path, capsys):
    assert main(["run", str(path), "--size", "n=5", "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert [(each["name"], each["shape"]) for each in outputs] == [("total", [5]), ("gain", [5])]
    page = path.with_suffix(".html")
    assert main(["explain", str(path), "--no-measure", "-o", str(page)]) == 0
    assert "tanh" in page.read_text()


def test_other_syntax_is_refused():
    with pytest.raises(tirjit.TVMError, match=r"line 2: a formula cannot hold `x\[0\]`"):
        tirjit.compile(Formula("y = x\nz = x[0]"))
