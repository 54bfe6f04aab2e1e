"""Whatever Relax prints parses back."""

import pickle
import random
import runpy

import numpy as np
import pytest

import tirjit
from tirjit import relax, tir, topi
from tirjit.error import DiagnosticError
from tirjit.ir import assert_structural_equal, structural_hash
from tirjit.ir.dtype import SCALAR_NAMES, DataType
from tirjit.script import from_source, relax as R

NAMES = ["x", "R", "T", "cls", "Module", "n", "if", "a.b", "", "_", "float", "lv"]


def returning(value):
    builder = relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(value)
    return builder.get()["main"]


@pytest.mark.parametrize("dtype", SCALAR_NAMES)
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 3), (7, 11)])
def test_constants_keep_every_bit(dtype, shape):
    element, generator = DataType(dtype).numpy, np.random.default_rng(0)
    for _ in range(5):
        size = int(np.prod(shape)) * element.itemsize
        bits = generator.integers(0, 2 if dtype == "bool" else 256, size, "uint8")
        function = returning(relax.const(bits.view(element).reshape(shape)))
        assert_structural_equal(from_source(function.script()), function)


def test_small_constants_are_literals():
    text = 'R.const([0.1, -0.0, float("inf"), float("nan")], "float32")'
    assert str(relax.const([0.1, -0.0, np.inf, np.nan])) == text


def test_only_script_keeps_large_constants(capsys):
    function = returning(relax.const(np.ones((100, 100), "float32")))
    function.show()
    assert capsys.readouterr().out.strip() == repr(function)
    with pytest.raises(DiagnosticError, match="left out"):
        from_source(repr(function))


def test_a_module_that_is_not_well_formed_prints():
    held = R.Tensor((2,), "float32")
    x, local, free = relax.Var("x", held), relax.DataflowVar("lv", held), relax.Var("free")
    nested = relax.op.add(relax.GlobalVar("gone")(free), relax.If(free, x, x))
    unknown = relax.Call(tirjit.ir.Op.get("relax.unknown"), [nested])
    body = relax.SeqExpr([relax.DataflowBlock([relax.VarBinding(local, unknown)])], local)
    text = tirjit.IRModule({"main": relax.Function([x], body)}).script()
    assert 'R.Call("relax.unknown", (R.add(I.GlobalVar("gone")(free), ' in text
    assert text.endswith("R.output()\n        return lv")


def random_step(builder, values, condition, chance, depth):
    a, b = chance.choice(values), chance.choice(values)
    kind = chance.randrange(7 if builder.current_block_is_dataflow() or depth > 1 else 9)
    if kind == 0:
        return a * chance.random() + relax.op.sum(b, axis=[1], keepdims=True)
    if kind == 1:
        return relax.op.split(relax.op.concat([a, b], axis=1), 2, axis=1)[chance.randrange(2)]
    if kind == 2:
        return builder.call_te(topi.add, a, b)
    if kind == 3:
        rows = tir.Var(chance.choice(NAMES), "int64")
        other = builder.match_cast(a, R.Tensor((rows, 4), "float32"))
        builder.emit(relax.op.reshape(other, (rows * 2, 2)))
        return b
    if kind == 4:
        return relax.op.matmul(a, relax.const(np.full((4, 4), chance.random(), "float32")))
    if kind == 5:
        return relax.TupleGetItem(relax.Tuple([a, (b, 1, 'it\'s "text"', ())]), 0)
    if kind == 6:
        return relax.call_pure_packed("f", a, relax.PrimValue(0.5), sinfo_args=a.struct_info)
    if kind == 7:
        steps = [random_sequence(builder, values, condition, chance, depth + 1) for _ in "ab"]
        return relax.If(condition, *steps)
    param = relax.Var(chance.choice(NAMES), a.struct_info)
    body = random_sequence(builder, [*values, param], condition, chance, depth + 1)
    return relax.Function([param], body)(b)


def random_sequence(builder, values, condition, chance, depth):
    values, blocks = list(values), []
    for _ in range(chance.randrange(3) + (depth == 0)):
        is_dataflow = chance.random() < 0.5
        builder.begin_block(is_dataflow=is_dataflow)
        inner = list(values)
        for _ in range(chance.randrange(1, 4)):
            step = random_step(builder, inner, condition, chance, depth)
            inner.append(builder.emit(step, chance.choice(NAMES)))
        values.append(builder.emit_output(inner[-1]) if is_dataflow else inner[-1])
        blocks.append(builder.end_block())
    return relax.SeqExpr(blocks, values[-1])


@pytest.mark.parametrize("seed", range(40))
def test_random_modules_round_trip(seed, tmp_path):
    chance, builder = random.Random(seed), relax.BlockBuilder()
    rows = chance.choice([3, tir.Var(chance.choice(NAMES), "int64")])
    x = relax.Var(chance.choice(NAMES), R.Tensor((rows, 4), "float32"))
    condition = relax.Var(chance.choice(NAMES), R.Tensor((), "bool"))
    builder.begin_scope([x, condition])
    body = random_sequence(builder, [x], condition, chance, 0)
    function = builder.normalize(relax.Function([x, condition], body))
    builder.add_func(function, chance.choice(NAMES) or "main")
    module = builder.finalize()
    assert_structural_equal(from_source(module.script()), module)
    assert structural_hash(pickle.loads(pickle.dumps(module))) == structural_hash(module)
    # Python itself evaluates the signatures of a script in a file.
    (file := tmp_path / "printed.py").write_text(module.script().replace("# from", "from"))
    assert_structural_equal(runpy.run_path(str(file))["Module"], module)


def test_thousands_of_bindings_round_trip():
    lines = ["@R.function", 'def main(x: R.Tensor(("n",), "float32")):']
    function = from_source("\n".join([*lines, *["    x = R.exp(x)"] * 3000, "    return x"]))
    assert len(function.body.bindings) == 3000
    assert_structural_equal(from_source(function.script()), function)


def test_lone_bindings_and_blocks_print():
    source = (
        "@R.function\ndef f(x: R.Tensor):\n with R.dataflow():\n  y = x\n  R.output(y)\n return y"
    )
    (block,) = from_source(source).body.blocks
    assert str(block.bindings[0]) == "y: R.Tensor = x"
    assert str(block) == "with R.dataflow():\n    y: R.Tensor = x\n    R.output(y)"
