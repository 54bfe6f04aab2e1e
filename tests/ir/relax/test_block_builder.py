"""Building Relax from Python, and the types that it infers."""

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir, topi
from tirjit.error import TVMError
from tirjit.ir import assert_structural_equal
from tirjit.script import relax as R

N = tir.Var("n", "int64")


def tensor(name, *shape, dtype="float32"):
    return relax.Var(name, R.Tensor(shape, dtype))


def built(params, make):
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(make(builder))
    return builder.finalize()


def test_nested_calls_are_bound_once_and_named_by_their_block():
    x, builder = tensor("x", N), relax.BlockBuilder()
    with builder.function("main", [x], attrs={"num_input": 1}):
        assert relax.BlockBuilder.current() is builder
        with builder.dataflow():
            shared = relax.op.exp(x)
            output = builder.emit_output(builder.emit(shared + shared))
        name = builder.emit_func_output([output, -output])
    main = builder.get()[name]
    assert [each.var.name_hint for each in main.body.bindings] == ["lv", "lv1", "gv", "gv1"]
    assert dict(main.attrs) == {"num_input": 1, "global_symbol": "main"}
    assert main.ret_struct_info == R.Tuple(x.struct_info, x.struct_info)
    assert relax.get_shape_of(output)[0] is N
    assert relax.BlockBuilder.current() is None


def test_a_dropped_output_and_late_parameters_still_give_a_well_formed_module():
    x, builder = tensor("x", N), relax.BlockBuilder()
    with builder.function("main"):
        with builder.dataflow():
            builder.emit_output(local := builder.emit(x + x))
        builder.emit_func_output(local, params=[x])
    assert relax.analysis.well_formed(builder.get())
    assert builder.get()["main"].ret_struct_info == x.struct_info


def test_equal_kernels_are_added_once():
    x, y, z = tensor("x", N), tensor("y", tir.Var("m", "int64")), tensor("z", 3)
    module = built([x, y, z], lambda b: [b.emit_te(topi.add, v, v) for v in (x, y, z, x)])
    assert [name.name_hint for name in module.get_global_vars()] == ["add", "add1", "main"]


def test_a_kernel_with_several_outputs_takes_the_sizes_that_no_shape_gives():
    def halves(a, offset):
        size = a.shape[0] // 2
        return [te.compute((size,), lambda i, k=k: a[i * 2 + k] + offset) for k in range(2)]

    x = tensor("x", N * 2 + 2)
    params = [x, relax.Var("s", R.Shape([N]))]
    module = built(params, lambda b: b.emit_te(halves, x, offset=1, primfunc_name_hint="cut"))
    assert module["main"].ret_struct_info == R.Tuple([R.Tensor((N + 1,), "float32")] * 2)
    assert len(module["cut"].params) == 4
    assert_structural_equal(tirjit.script.from_source(module.script()), module)
    machine = relax.VirtualMachine(relax.build(module, "interpreter"), tirjit.cpu())
    even, odd = machine["main"](np.arange(6, dtype="float32"), (2,))
    assert (even.numpy().tolist(), odd.numpy().tolist()) == ([1, 3, 5], [2, 4, 6])


def test_a_size_of_the_body_does_not_reach_the_result():
    x = relax.Var("x", R.Tensor)
    module = built([x], lambda b: b.match_cast(x, R.Tensor((N, 2), "int8")) * 2)
    assert module["main"].body.body.struct_info == R.Tensor((N, 2), "int8")
    assert module["main"].ret_struct_info == R.Tensor(dtype="int8", ndim=2)


def test_a_call_puts_its_own_sizes_in_the_callees_result():
    x, y = tensor("x", N), tensor("y", 5)
    builder = relax.BlockBuilder(built([x], lambda b: relax.op.concat([x, x])))
    callee = builder.get().get_global_var("main")
    assert builder.normalize(callee(y)).struct_info == R.Tensor((10,), "float32")
    for arguments, cause in [((y, y), "1 argument"), ((tensor("z", 2, 2),), "argument 0")]:
        with pytest.raises(TVMError, match=cause):
            builder.normalize(callee(*arguments))


def test_the_given_module_is_left_alone():
    x = tensor("x", 2)
    module = built([x], lambda b: x)
    builder = relax.BlockBuilder(module)
    assert (
        builder.add_func(module["main"].without_attr("global_symbol"), "main").name_hint == "main1"
    )
    assert len(module.functions) == 1


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda b, x: b.emit_output(x), "belongs inside"),
        (lambda b, x: b.match_cast(x, R.Tensor((3,), "float32")), "never"),
        (lambda b, x: b.emit(x[0]), "no field"),
        (lambda b, x: b.emit(relax.If(x, x, x)), "one boolean"),
        (lambda b, x: b.emit(relax.Var("y")), "no type"),
        (lambda b, x: b.emit_func_output(x, [x]), "exactly once"),
        (lambda b, x: None, "emit_func_output"),
    ],
)
def test_misuse_is_refused(misuse, cause):
    x, builder = tensor("x", 2), relax.BlockBuilder()
    with pytest.raises(TVMError, match=cause), builder.function("main", [x]):
        misuse(builder, x)
    assert relax.BlockBuilder.current() is None
