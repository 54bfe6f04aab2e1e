import numpy as np
import pytest
import tirjit_numpy_source

import tirjit
from tirjit.script import from_source

LAYER = """
@R.function
def main(x: R.Tensor(("n", 2), "float32"), w: R.Tensor((2, 2), "float32")):
    return R.nn.relu(R.matmul(x, w) - R.const(1, "float32"))
"""
X = np.float32([[1, 2], [-3, 4]])


def test_a_second_build_comes_from_the_cache(monkeypatch):
    for _ in range(2):
        library = tirjit.compile(from_source(LAYER), "numpy")
        assert "v0 @ v1" in library.source
        np.testing.assert_array_equal(library["main"](X, X), np.maximum(X @ X - 1, 0))
        monkeypatch.setattr(tirjit_numpy_source, "translate", None)


def test_an_onnx_session_uses_it_and_the_cache(monkeypatch):
    model = pytest.importorskip("onnx.parser").parse_model(
        '<ir_version: 8, opset_import: ["": 17]> f (float[n, 2] x) => (float[n, 2] y) {y = Exp(x)}'
    )
    monkeypatch.setattr(np, "exp", lambda x: x + 7)  # Shows that NumPy does the work.
    for _ in range(2):
        (y,) = tirjit.onnx.InferenceSession(model, target="numpy").run(None, {"x": X})
        np.testing.assert_array_equal(y, X + 7)
        monkeypatch.setattr(tirjit_numpy_source, "translate", None)


def test_an_unknown_operator_is_refused():
    with pytest.raises(tirjit.TVMError, match="cannot run `R.sin"):
        tirjit.compile(from_source(LAYER.replace("nn.relu", "sin")), "numpy")
