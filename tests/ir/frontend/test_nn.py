"""Models written with `relax.frontend.nn`, exported and run."""

import numpy as np
import pytest

import tirjit
from support.running import assert_close
from support.tensors import floats
from tirjit import relax, te
from tirjit.error import TirjitError
from tirjit.relax.frontend import nn
from tirjit.script import tir as T


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.relu, self.fc2 = nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3, bias=False)

    def forward(self, x):
        return self.fc2(self.relu(self.fc1(x)))


class Function(nn.Module):
    def __init__(self, forward):
        self.forward = forward


ROWS = {"forward": {"x": nn.spec.Tensor(("n", 4), "float32")}}


def machine(mod, target="interpreter"):
    return relax.VirtualMachine(relax.build(mod, target), tirjit.cpu())


def weights_of(model):
    return {name: floats(*each.shape, dtype=each.dtype) for name, each in model.named_parameters()}


def run(model, x):
    mod, _ = model.export_tvm({"forward": {"x": nn.spec.Tensor(x.shape, x.dtype.name)}})
    return np.asarray(machine(mod)["forward"](x, *weights_of(model).values()))


def test_weights_follow_the_inputs_and_the_module_round_trips():
    mod, params = Perceptron().export_tvm(ROWS)
    names = [param.name_hint for param in mod["forward"].params]
    assert names == ["x", "fc1_weight", "fc1_bias", "fc2_weight"]
    assert [name for name, _ in params] == ["fc1.weight", "fc1.bias", "fc2.weight"]
    assert mod["forward"].attrs["num_input"] == 1
    tirjit.ir.assert_structural_equal(tirjit.script.from_source(mod.script()), mod)


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_a_compiled_model_takes_any_batch(mode):
    model = Perceptron()
    model.load_state_dict(weights := weights_of(model))
    spec = {"forward": {**ROWS["forward"], "$": {"param_mode": mode}}}
    forward = model.jit(spec, out_format="numpy")["forward"]
    w1, b1, w2 = weights.values()
    for x in (floats(1, 4), floats(7, 4)):
        assert_close(forward(x), np.maximum(x @ w1.T + b1, 0) @ w2.T)


def test_debug_threads_an_effect():
    mod, _ = Function(lambda x: x + 1).export_tvm(ROWS, debug=True)
    vm, x = machine(mod), floats(2, 4)
    result, effects = vm["forward"](x, *vm["_initialize_effect"]())
    assert_close(result, x + 1)
    assert (len(effects), mod["forward"].attrs["num_input"]) == (1, 2)


def test_sizes_and_tuples_are_arguments():
    def forward(pair, count):
        return nn.op.broadcast_to(1 - pair[0] * pair[1], (count, 4))

    spec = {"forward": {"pair": [nn.spec.Tensor((4,), "float32")] * 2, "count": int}}
    x = floats(4)
    got = Function(forward).jit(spec, out_format="numpy")["forward"]((x, x), 3)
    assert_close(got, np.tile(1 - x * x, (3, 1)))


def test_te_tir_and_extern_escapes():
    @T.prim_func
    def double(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n, 4)), T.match_buffer(b, (n, 4))
        for i, j in T.grid(n, 4):
            B[i, j] = A[i, j] * 2

    @tirjit.register_func("test_nn.negate", override=True)
    def negate(x, out):
        np.negative(np.from_dlpack(x), out=np.asarray(out))

    def forward(x):
        x = nn.tensor_expr_op(lambda a: te.compute(a.shape, lambda i, j: a[i, j] + 1), "inc", [x])
        x = nn.tensor_ir_op(double, "double", x, nn.Tensor.placeholder(("n", 4), "float32"))
        return nn.extern("test_nn.negate", [x], nn.Tensor.placeholder(x.shape, x.dtype))

    x = floats(3, 4)
    assert_close(machine(Function(forward).export_tvm(ROWS)[0])["forward"](x), -2 * (x + 1))


def standard(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


X = floats(2, 4, 3)


@pytest.mark.parametrize(
    ("layer", "x", "reference"),
    [
        (nn.Conv1D(4, 2, 1), X, lambda x, w, b: w[..., 0] @ x + b[:, None]),
        (nn.ConvTranspose1D(4, 2, 1), X, lambda x, w, b: w[..., 0].T @ x + b[:, None]),
        (nn.Conv2D(3, 2, 1, data_layout="NHWC"), X[None], lambda x, w, b: x @ w[..., 0, 0].T + b),
        (nn.Embedding(5, 3), np.int32([[4, 0], [1, 1]]), lambda x, w: w[x]),
        (nn.LayerNorm(3), X, lambda x, w, b: standard(x) * w + b),
        (nn.LayerNorm(3, elementwise_affine=False), X, standard),
        (nn.GroupNorm(4, 4), X, lambda x, w, b: standard(x) * w[:, None] + b[:, None]),
        (nn.RMSNorm(3, -1, 0, False), X, lambda x, w: x * w / np.sqrt((x * x).mean(-1))[..., None]),
        (nn.ModuleList([nn.Identity(), nn.SiLU()]), X, lambda x: x / (1 + np.exp(-x))),
        (Function(lambda x: nn.op.interpolate(x, scale_factor=2)), X, lambda x: x.repeat(2, 2)),
        (Function(lambda x: nn.concat(nn.chunk(x, 2)[::-1], dim=0)), X, lambda x: x[::-1]),
        (
            Function(lambda x: nn.where(x > 0, x, nn.full((3,), 2))),
            X,
            lambda x: np.where(x > 0, x, 2),
        ),
        (Function(lambda x: x.reshape(-1, 3).permute_dims()), X, lambda x: x.reshape(-1, 3).T),
        (Function(lambda x: nn.triu(x, diagonal=1)), X, lambda x: np.triu(x, 1)),
    ],
)
def test_a_layer_agrees_with_numpy(layer, x, reference):
    assert_close(run(layer, x), np.float32(reference(x, *weights_of(layer).values())))


def test_state_is_named_checked_and_converted():
    model = nn.ModuleList([nn.ModuleDict({"head": nn.Linear(2, 3)})])
    assert list(model.state_dict()) == ["0.head.weight", "0.head.bias"]
    with pytest.raises(KeyError, match="0.head.bias"):
        model.load_state_dict({"0.head.weight": floats(3, 2)})
    with pytest.raises(ValueError, match="cannot load `0.head.weight`"):
        model.load_state_dict({"0.head.weight": floats(2, 3)}, strict=False)
    model.load_state_dict(weights_of(model))
    model.to("float16")
    assert {(each.dtype, each.data.dtype.name) for each in model.parameters()} == {("float16",) * 2}


def test_mistakes_are_named():
    hidden = [nn.Linear(4, 4)]
    with pytest.raises(TirjitError, match="none of its arguments"):
        Function(lambda x: hidden[0](x)).export_tvm(ROWS)
    with pytest.raises(TirjitError, match="does not fit `forward`"):
        Perceptron().export_tvm({"forward": {"y": int}})
    with pytest.raises(TirjitError, match="no function is being built"):
        Perceptron()(nn.Tensor.placeholder((1, 4), "float32"))


def test_sizes_of_different_names_still_broadcast():
    spec = {name: nn.spec.Tensor((f"{name}_size",), "float32") for name in "xy"}
    add = machine(Function(lambda x, y: x + y).export_tvm({"forward": spec})[0])["forward"]
    assert_close(add(floats(3), floats(1)), floats(3) + floats(1))


def test_tensors_work_in_a_plain_block_builder():
    builder, x = relax.BlockBuilder(), nn.Tensor.placeholder((3,), "float32")
    with builder.function("main", [x._expr]):
        builder.emit_func_output((nn.op.relu(x) + 1)._expr)
    assert_close(machine(builder.get())["main"](floats(3)), np.maximum(floats(3), 0) + 1)


def test_detach_params():
    mod, _ = Perceptron().export_tvm(ROWS)
    mod["forward"] = mod["forward"].with_attr("params", [tirjit.nd.array(floats(3))])
    detached, params = relax.frontend.detach_params(mod)
    assert "params" not in detached["forward"].attrs
    assert_close(params["forward"][0].numpy(), floats(3))


def test_the_layers_for_a_block_builder():
    layers, builder = relax.testing.nn, relax.BlockBuilder()
    model = layers.Sequential(layers.Linear(4, 2), layers.ReLU(), layers.LogSoftmax())
    with builder.function("main"):
        data = layers.Placeholder((1, 4))
        builder.emit_func_output(model(data), [data, *model.parameters()])
    got = machine(builder.get())["main"](floats(1, 4), *layers.init_params(builder.get()))
    assert_close(got, np.log(np.float32([[0.5, 0.5]])))
