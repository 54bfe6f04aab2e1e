"""Each graph pass works inside loops and branches."""

import numpy as np
import pytest

import tirjit as tvm
from support.graphs import assert_same_graph, call
from tirjit import relax, tir
from tirjit.ir.error import InvalidTypeError, InvalidValueError, VerificationError
from tirjit.ir.traversal import find

RANDOM = np.random.default_rng(0)


def constant(*shape):
    return relax.const(RANDOM.normal(size=shape).astype("float32") / 4)


def looped(shape, turn, more=(), count=3):
    """Give a module that applies `turn(builder, counter, x, *more)` to its argument."""
    x, builder = relax.Var("x", relax.TensorStructInfo(shape, "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        last = builder.emit_loop(count, [x, *more], lambda *given: turn(builder, *given))
        builder.emit_func_output(last[0])
    return builder.finalize()


def the_loop(module):
    (loop,) = find(module["main"], relax.Loop)
    return loop


def kernels(root):
    return [each.args[0].name_hint for each in find(root, relax.Call)]


def test_a_layer_in_a_loop_is_folded_merged_fused_and_packed():
    def turn(builder, counter, x, weights, unread):
        with builder.dataflow():
            first, second = (call("matmul", x, call("permute_dims", weights)) for _ in range(2))
            result = builder.emit_output(call("tanh", first + second))
        return result, weights, call("exp", unread)

    module = looped((8, 64), turn, [constant(64, 64), constant(3)])
    result = relax.get_pipeline("default")(module)
    assert len(the_loop(result).carried) == 1
    assert kernels(the_loop(result)) == ["fused_matmul_add_tanh"]
    assert result["fused_matmul_add_tanh"].attrs["tir.constant_params"] == (1,)
    assert_same_graph(module, module, target="llvm")


def test_convolutions_in_a_branch_of_a_loop_get_their_layout():
    def turn(builder, counter, x):
        def convolved():
            return call("nn.relu", call("nn.conv2d", x, constant(8, 8, 1, 1)))

        return [builder.emit_if(counter > 0, convolved, lambda: x)]

    module = looped((1, 8, 2, 2), turn)
    placed = relax.transform.PlaceChannelsLast()(module)
    assert "NHWC" in the_loop(placed).script()
    assert_same_graph(module, placed)


def test_a_run_time_float_is_an_argument_of_a_fused_kernel():
    x = relax.Var("x", relax.TensorStructInfo((4,), "float64"))
    scale, builder = relax.Var("scale", relax.PrimStructInfo("float64")), relax.BlockBuilder()
    with builder.function("main", [x, scale]):

        def turn(counter, x, scale):
            scaled = builder.emit(x * call("full", (), scale, "float64") + x)
            return scaled, relax.op.item(call("max", scaled))

        builder.emit_func_output(builder.emit_loop(2, [x, scale], turn)[0])
    module = builder.finalize()
    assert "fused_full_multiply_add" in relax.get_pipeline("default")(module)
    main = relax.VirtualMachine(relax.build(module, "llvm"), tvm.cpu())["main"]
    np.testing.assert_allclose(main(np.ones(4), 0.1).numpy(), 1.1 * 1.1 + 1.1, rtol=1e-15)


def test_a_cast_to_the_counter_stays_a_check():
    def turn(builder, counter, x):
        builder.match_cast(x, relax.TensorStructInfo((counter,), "float32"))
        return [x + x]

    result = relax.get_pipeline("default")(looped((2,), turn))
    with pytest.raises(ValueError, match="where 0 is declared"):
        tvm.ir.interpreter.run_graph(result["main"], np.ones(2, "float32"), module=result)


@pytest.mark.parametrize("count", [0, 1])
def test_what_a_loop_checks_is_checked_only_if_it_runs(count):
    def turn(builder, counter, x):
        return [x + call("take", constant(2), relax.const([5, 0]))]

    result = relax.get_pipeline("default")(looped((2,), turn, count=count))
    try:
        tvm.ir.interpreter.run_graph(result["main"], np.ones(2, "float32"), module=result)
    except IndexError:
        assert count == 1
    else:
        assert count == 0


def test_visitors_and_mutators_have_a_hook_for_loops():
    seen = []

    class Visitor(relax.PyExprVisitor):
        def visit_loop_(self, op):
            seen.append("loop")
            super().visit_loop_(op)

        def visit_call_(self, op):
            seen.append(op.op.name)

    class Once(relax.PyExprMutator):
        def visit_loop_(self, op):
            return self.visit_expr_post_order(op).replace(count=1)

    module = looped((2,), lambda builder, counter, x: [x + x])
    Visitor().visit_expr(module["main"])
    assert seen == ["loop", "relax.add"]
    once = Once().visit_expr(module["main"])
    assert (tvm.ir.interpreter.run_graph(once, np.ones(2, "float32")) == 2).all()


def test_a_next_value_must_be_of_the_carried_type():
    with pytest.raises(InvalidTypeError, match="but its next value is"):
        looped((2,), lambda builder, counter, x: [call("concat", [x, x])])
    module = looped((2,), lambda builder, counter, x: [call("ones", (counter + 2,), "float32")])
    with pytest.raises(InvalidValueError, match="size 3 where 2"):
        tvm.ir.interpreter.run_graph(module["main"], np.ones(2, "float32"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": relax.const(3)}, "count must be an integer"),
        ({"initial": ()}, "but has 0 initial"),
        ({"initial": [relax.const([1, 2])]}, "its initial value is"),
        ({"counter": tir.Var("turn", "int32")}, "must be int64"),
        ({"body": relax.const([1.0, 2.0])}, "must end in a tuple"),
    ],
)
def test_the_verifier_refuses_a_malformed_loop(changes, message):
    module = looped((2,), lambda builder, counter, x: [x + x])
    loop = the_loop(module)
    changed = loop.replace(**changes, struct_info=loop.struct_info)
    broken = tvm.ir.traversal.rewrite(module["main"], lambda e: changed if e is loop else None)
    with pytest.raises(VerificationError, match=message):
        tvm.ir.verifier.verify(broken)
