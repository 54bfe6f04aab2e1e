"""Random programs with loops, branches and updates give what they give as written."""

import numpy as np
import pytest

import tirjit as tvm
from support.random_programs import ROWS, interpreted, outcome, random_program, with_views
from tirjit import relax
from tirjit.relax.dpl import is_op, wildcard


def assert_alike(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_default_pipeline_keeps_the_meaning(seed, monkeypatch):
    module = random_program(seed, writes=seed % 3 == 0)
    expected = [outcome(interpreted(module), seed + shift) for shift in range(2)]
    optimized = relax.get_pipeline("default")(module)
    tvm.ir.verifier.verify(optimized)
    with_views(monkeypatch)
    assert_alike([outcome(interpreted(optimized), seed + shift) for shift in range(2)], expected)


@pytest.mark.parametrize("seed", range(2))
def test_whatever_prints_parses_back(seed):
    module = random_program(seed, writes=seed % 2)
    for each in (module, relax.get_pipeline("default")(module)):
        tvm.ir.assert_structural_equal(tvm.script.from_source(each.script()), each)


@pytest.mark.parametrize("seed", range(2))
def test_a_compiled_program_keeps_the_meaning(seed):
    module = random_program(seed, steps=5, writes=seed % 2)
    compiled = relax.VirtualMachine(relax.build(module, "llvm"), tvm.cpu())["main"]
    for shift in range(3):
        assert_alike(outcome(compiled, seed + shift), outcome(interpreted(module), seed + shift))


@pytest.mark.parametrize("seed", range(3))
def test_the_other_passes_keep_the_meaning(seed, monkeypatch):
    module = random_program(seed, writes=seed % 2)
    expected, steps = outcome(interpreted(module), seed), relax.transform
    fixed = {
        size: ROWS
        for size in module["main"].params[0].struct_info.sizes
        if isinstance(size, tvm.tir.Var)
    }
    pattern = is_op("relax.tanh")(is_op("relax.add")(wildcard(), wildcard()))
    for step in (
        steps.BindSymbolicVars(fixed),
        steps.ConvertToDataflow(),
        steps.FuseOpsByPattern([("acme.both", pattern)]),
        relax.get_pipeline("zero"),
        steps.ToNonDataflow(),
        relax.get_pipeline("default"),
        relax.get_pipeline("default"),
    ):
        tvm.ir.verifier.verify(module := step(module))
    with_views(monkeypatch)
    assert_alike(outcome(interpreted(module), seed), expected)
