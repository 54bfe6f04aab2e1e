"""Each branch of an `If` checks only what it assumes itself."""

import numpy as np
import onnx.parser
import pytest

import tirjit as tvm
from tirjit import relax
from tirjit.onnx import InferenceSession
from tirjit.relax.frontend.onnx import from_onnx

DECODER = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 18]>
decoder (float[1, fresh] x, float[1, past] cache, float[1, total] mask, bool[1] cached)
    => (float[1, length] y) {
    y = If(cached) <
        then_branch = later () => (float[1, length] a) {
            joined = Concat<axis = 1>(cache, x)
            a = Mul(joined, mask)
        },
        else_branch = first () => (float[1, length] b) { b = Mul(x, mask) }
    >
}""")


def feed(fresh, past, total, cached):
    sizes = {"x": fresh, "cache": past, "mask": total}
    given = {name: np.arange(2, 2 + n, dtype="float32")[None] for name, n in sizes.items()}
    return {**given, "cached": np.array([cached])}


def expected(x, cache, mask, cached):
    return (np.hstack([cache, x]) if cached else x) * mask


def test_one_module_serves_branches_that_assume_different_sizes():
    main = relax.VirtualMachine(relax.build(from_onnx(DECODER), "llvm"), tvm.cpu())["main"]
    for given in (feed(1, 5, 6, True), feed(5, 1, 5, False), feed(3, 9, 3, False)):
        np.testing.assert_array_equal(main(*given.values()).numpy(), expected(**given))
    with pytest.raises(ValueError, match="total"):
        main(*feed(5, 1, 5, True).values())


def test_a_session_compiles_again_only_if_the_taken_branch_assumed_wrongly():
    session = InferenceSession(DECODER.SerializeToString())
    for given in (feed(1, 5, 6, True), feed(5, 1, 5, False)):
        np.testing.assert_array_equal(session.run(None, given)[0], expected(**given))
    assert len(session._variants._kept) == 1
    stretched = feed(1, 2, 5, False)  # With these sizes, the other branch is impossible.
    np.testing.assert_array_equal(session.run(None, stretched)[0], expected(**stretched))
    with pytest.raises(ValueError, match="do not broadcast"):
        session.run(None, feed(1, 2, 5, True))
