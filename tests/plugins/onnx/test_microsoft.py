"""The `com.microsoft` operators, against ONNX Runtime."""

import numpy as np
import pytest

import tirjit
from tirjit import relax
from tirjit.ir.error import TirjitError
from tirjit.ir.transform import PassContext
from tirjit.ir.traversal import find
from tirjit.relax.frontend.onnx import from_onnx

pytest.importorskip("onnxruntime")

from support.microsoft_samples import SAMPLES, Draw, Fed, check, model_of, results


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", SAMPLES)
def test_a_drawn_node_agrees(name, seed):
    check(name, seed)


@pytest.mark.parametrize("seed", range(2, 6))
@pytest.mark.parametrize("name", ["MultiHeadAttention", "GroupQueryAttention", "MatMulNBits"])
def test_those_with_many_forms_agree(name, seed):
    check(name, seed)


@tirjit.instrument.pass_instrument
class LastModule:
    constant_bytes = 0

    def run_after_pass(self, module, info):
        if constants := {
            e for each in module.functions.values() for e in find(each, relax.Constant)
        }:
            self.constant_bytes = sum(each.data.nbytes for each in constants)


@pytest.mark.parametrize("level", [0, 4])
def test_weights_of_4_bits_stay_packed(level):
    draw, depth, columns = Draw(level), 256, 200
    x, packed, scales = (
        draw.floats(5, depth),
        draw.levels("uint8", columns, 4, 32),
        draw.scales(columns, 4),
    )
    settings = {"K": depth, "N": columns, "block_size": 64, "accuracy_level": level}
    model, _ = model_of("MatMulNBits", [Fed(x, "rows"), packed, scales], is_open=True, **settings)
    with PassContext(instruments=[seen := LastModule()]):
        main = relax.VirtualMachine(relax.build(from_onnx(model), "llvm"), tirjit.cpu())["main"]
    assert packed.nbytes <= seen.constant_bytes < 2 * packed.nbytes
    levels = np.stack([packed & 15, packed >> 4], -1).reshape(columns, 4, 64)
    weights = ((levels - 8.0) * scales[..., None]).reshape(columns, depth)
    for rows in (x, x[:1], 0 * x):
        np.testing.assert_allclose(main(rows).numpy(), rows @ weights.T, 0, 0.05 if level else 1e-5)


@pytest.mark.parametrize("is_inner", [0, 1])
def test_bias_softmax_repeats_the_rows_of_its_bias(is_inner):
    x, bias = Draw(0).floats(2, 3, 4), Draw(1).floats(*((2, 1, 4) if is_inner else (1, 3, 4)))
    (got,) = results(*model_of("BiasSoftmax", [Fed(x), bias], axis=2, is_inner_broadcast=is_inner))
    powers = np.exp(x + bias)
    np.testing.assert_allclose(got, powers / powers.sum(2, keepdims=True), 1e-5)


def grouped(last, total, *more, **attributes):
    """Give a step of two sequences, with two new tokens each and no cache."""
    operands = [Fed(each) for each in Draw(0).floats(3, 2, 2, 8)]
    inputs = [*operands, None, None, Fed(np.int32(last)), Fed(np.int32(total)), *more]
    return model_of("GroupQueryAttention", inputs, "ykv", num_heads=1, kv_num_heads=1, **attributes)


def test_a_padded_prompt_does_not_see_its_padding():
    model, feed = grouped([1, 0], 2)
    np.testing.assert_allclose(results(model, feed)[0][1], feed["x2"][1, [0, 0]], 1e-6)


X = Fed(np.ones((1, 2, 4), "float32"))
ROW = np.ones(4, "float32")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (grouped([1, 2], 2), "`seqlens_k` does not fit"),
        (grouped([2, 2], 3), "`seqlens_k` does not fit"),
        (grouped([1, -1], 2), "`seqlens_k` does not fit"),
        (grouped([1, 1], 2, softcap=30.0), "`softcap` = 30.0 is not supported"),
        (grouped([1, 1], 2, *[None] * 4, ROW[:1]), "`head_sink` is not supported"),
        (grouped([1, 1], 2, do_rotary=1), "needs `cos_cache`"),
        (model_of("MultiHeadAttention", [X], num_heads=1), "packed"),
        (model_of("MultiHeadAttention", [X] * 3, "y__q", num_heads=1), "only 3 of its outputs"),
        (model_of("SkipLayerNormalization", [X, X, ROW], "ym"), "`mean`"),
        (model_of("SkipLayerNormalization", [X, X]), "`gamma` is left out"),
        (model_of("Gelu", [X, ROW]), "cannot take 2"),
        (model_of("Gelu", [X], approximate="tanh"), "`approximate` is not supported"),
        (model_of("FusedGemm", [Fed(ROW[None]), ROW[:, None]], activation="Cube"), "'Cube'"),
    ],
)
def test_what_is_refused(case, message):
    with pytest.raises((TirjitError, ValueError), match=message):
        results(*case)
