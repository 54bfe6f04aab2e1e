"""Whatever things are called, a program means the same wherever its names are written down."""

import html
import json
from pathlib import Path

import numpy as np
import pytest

import tirjit
from support.commands import command, write
from tirjit import relax, te, tir
from tirjit.error import KernelAssertionError
from tirjit.ir import IRModule, assert_structural_equal
from tirjit.runtime import load_module
from tirjit.script import from_source
from tirjit.tir.schedule import Trace

pytestmark = [
    pytest.mark.usefixtures("in_scratch_folder"),
    pytest.mark.parametrize(
        "name",
        [
            'a"\'\'\'"""\\\r\nraise SystemExit #{0}%s[/red]<b>\x00\x1b[2J\u2028\udc80\\',
            "lambda",
            "ﬁ名前²",  # Python reads the ligature as `fi`, and takes no `²` in a name.
        ],
        ids=["marks", "keyword", "alphabets"],
    ),
]
VALUES = np.arange(6, dtype="float32")


def kernel_named(name):
    """Give one name to the function, its buffers, its size, its loop, its block and its message."""
    size = te.var(name)
    source = te.placeholder((size,), name=name)
    doubled = te.compute((size,), lambda *i: source[i] * 2, name=name, varargs_names=[name])
    kernel = te.create_prim_func([source, doubled]).with_attr("global_symbol", name)
    root = kernel.body.block
    checked = tir.AssertStmt(size < 7, tir.StringImm(name), root.body)
    return kernel.with_body(kernel.body.replace(block=root.replace(body=checked)))


def test_a_kernel_is_printed_compiled_and_stored(name):
    module = IRModule({name: kernel_named(name)})
    assert_structural_equal(from_source(module.script()), module)
    assert module.script().replace("\n", "").isprintable()
    tirjit.build(module).export_library("a é.tirjit")
    loaded = load_module("a é.tirjit")
    loaded[name](VALUES, doubled := np.empty_like(VALUES))
    np.testing.assert_array_equal(doubled, VALUES * 2)
    with pytest.raises(KernelAssertionError) as caught:
        loaded[name](np.zeros(7, "float32"), np.zeros(7, "float32"))
    assert caught.value.message == name


def test_a_trace_is_printed_and_stored(name):
    module = IRModule({name: kernel_named(name)})
    sch = tir.Schedule(module)
    sch.annotate(name, name, name)
    sch.split(sch.get_loops(name)[0], [None, tir.max(sch.get_variable(name), 1)])
    sch.cache_read(name, 0, "local", name=name + name)
    sch.trace.save("a é.json")
    loaded, printed = tir.Schedule(module), tir.Schedule(module)
    Trace.load("a é.json").apply_to_schedule(loaded)
    exec("\n".join(sch.trace.as_python()), {"sch": printed})
    assert_structural_equal(loaded.mod, sch.mod)
    assert_structural_equal(printed.mod, sch.mod)


def test_a_graph_is_printed_compiled_and_stored(name):
    shape = relax.TensorStructInfo((tir.Var(name, "int64"),), "float32")
    first, second, builder = relax.Var(name, shape), relax.Var(name, shape), relax.BlockBuilder()
    with builder.function(name, [first, second]):
        builder.emit_func_output(builder.emit(relax.op.subtract(first, second), name))
    module = builder.finalize()
    assert_structural_equal(from_source(module.script()), module)
    tirjit.compile(module).export_library("graph.tirjit")
    machine = relax.VirtualMachine(load_module("graph.tirjit"), tirjit.cpu())
    np.testing.assert_array_equal(machine[name](VALUES * 3, VALUES), VALUES * 2)


def test_the_terminal_and_the_page_get_only_text(name):
    script = kernel_named(name).script()
    file = write(f"program = tvm.IRModule({{{name!r}: tvm.script.from_source({script!r})}})")
    write("import tirjit as tvm\n" + Path(file).read_text("utf-8"))
    size = next(iter(from_source(script).buffer_map.values())).shape[0].name
    for words, code in [
        (["run", file, "--size", f"{size}=6"], 0),
        (["run", file, "--size", f"{size}=7"], 1),
        (["lower", file, "--emit", "python"], 0),
        (["explain", file, "--no-measure", "-o", "page.html"], 0),
    ]:
        outcome = command(*words)
        assert outcome.code == code, outcome.err
        assert (outcome.out + outcome.err).replace("\n", "").isprintable()
    assert json.loads(command("run", file, "--size", f"{size}=6", "--json").out)["function"] == name
    page = Path("page.html").read_text("utf-8")
    assert "<b>" not in page and repr(name)[1:-1] in html.unescape(page)


def test_an_onnx_model(name):
    onnx = pytest.importorskip("onnx")
    name = name.replace("\udc80", "")  # A model's text is UTF-8.
    make, result = onnx.helper, name + name
    ends = [make.make_tensor_value_info(each, 1, [name]) for each in (name, result)]
    weight = onnx.numpy_helper.from_array(np.float32(2), result + name)
    node = make.make_node("Mul", [name, weight.name], [result], name)
    graph = make.make_graph([node], name, ends[:1], ends[1:], [weight])
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), "a é.onnx")
    from tirjit.onnx import InferenceSession

    (doubled,) = InferenceSession("a é.onnx").run([result], {name: VALUES})
    np.testing.assert_array_equal(doubled, VALUES * 2)
    outcome = command("run", "a é.onnx")
    assert outcome.code == 0 and outcome.out.count("\n") == 3
    assert outcome.out.replace("\n", "").isprintable()
