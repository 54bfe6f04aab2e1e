import numpy as np
import pytest

import tirjit
from tirjit import relax


def graph(combine):
    x, y = (relax.Var(name, relax.TensorStructInfo((3, 4), "float32")) for name in "xy")
    bias = relax.Var("bias", relax.TensorStructInfo((4,), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x, y, bias]):
        with builder.dataflow():
            result = builder.emit_output(combine(builder.emit(x * y), bias))
        builder.emit_func_output(result)
    return builder.get()


@tirjit.ir.instrument.pass_instrument
class Watch:
    def run_after_pass(self, module, info):
        if info.name == "example.FuseMultiplyAdd":
            self.script = module.script()


@pytest.mark.parametrize(
    ("combine", "is_fused"),
    [
        (lambda product, bias: product + bias, True),
        (lambda product, bias: bias + product, True),
        (lambda product, bias: product - bias, False),
        (lambda product, bias: product + product, False),
        (lambda product, bias: (product + bias) - product, False),
    ],
)
def test_a_product_is_fused_into_its_only_user(combine, is_fused):
    with tirjit.transform.PassContext(instruments=[watch := Watch()]):
        executable = tirjit.compile(graph(combine))
    assert ("ewise_fma" in watch.script) == is_fused
    assert ("multiply" in watch.script) != is_fused

    x = np.arange(12, dtype="float32").reshape(3, 4)
    result = relax.VirtualMachine(executable, tirjit.cpu())["main"](x, x + 1, x[1])
    np.testing.assert_array_equal(result.numpy(), combine(x * (x + 1), x[1]))
