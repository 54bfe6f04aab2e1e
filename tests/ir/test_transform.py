from concurrent.futures import ThreadPoolExecutor

import pytest

from tirjit import IRModule, tir
from tirjit.error import InvalidTypeError, PassError
from tirjit.ir.tir.transform import prim_func_pass
from tirjit.transform import PassContext, Sequential, module_pass

MODULE = IRModule({"main": tir.PrimFunc([], tir.Evaluate(0))})


def marking(name, opt_level=0):
    def mark(mod, ctx):
        return mod.with_attr("marks", mod.get_attr("marks", "") + name)

    return module_pass(mark, opt_level=opt_level, name=name)


def test_a_pass_leaves_its_input_alone():
    @module_pass(opt_level=1)
    def add_function(mod, ctx):
        mod["extra"] = mod["main"]
        return mod

    assert "extra" in add_function(MODULE) and "extra" not in MODULE
    assert (add_function.info.name, add_function.info.opt_level) == ("add_function", 1)


def test_a_class_becomes_a_class_of_passes():
    @prim_func_pass(opt_level=0)
    class Label:
        def __init__(self, text):
            self.text = text

        def transform_function(self, func, mod, ctx):
            return func.with_attr("label", self.text + ctx.config["suffix"])

    with PassContext(config={"suffix": "!"}):
        assert Label("hello")(MODULE)["main"].attrs["label"] == "hello!"
    assert Label("hello").text == "hello"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "ac"),
        ({"opt_level": 3}, "abc"),
        ({"required_pass": ["b"], "opt_level": 0}, "ab"),
        ({"required_pass": ["a"], "disabled_pass": ["a"]}, "c"),
    ],
)
def test_a_sequence_filters_by_disabled_then_required_then_level(settings, expected):
    with PassContext(**settings):
        result = Sequential([marking("a"), marking("b", 3), marking("c", 2)])(MODULE)
    assert result.attrs["marks"] == expected


def test_instruments_see_each_pass_and_may_skip_it():
    events = []

    class Recorder:
        def enter_pass_ctx(self):
            events.append("enter")

        def should_run(self, mod, info):
            return info.name != "b"

        def run_after_pass(self, mod, info):
            events.append((info.name, mod.attrs["marks"]))

        def exit_pass_ctx(self):
            events.append("exit")

    with PassContext(instruments=[Recorder()]) as context, context.configured({"key": 1}):
        Sequential([marking("a"), marking("b")])(MODULE)
        assert PassContext.current().config == {"key": 1} and not context.config
    assert events == ["enter", ("a", "a"), ("sequential", "a"), "exit"]


def test_a_context_belongs_to_its_thread_and_ends_with_its_block():
    with pytest.raises(KeyError), PassContext(opt_level=0), ThreadPoolExecutor(1) as pool:
        assert PassContext.current().opt_level == 0
        assert pool.submit(PassContext.current).result().opt_level == 2
        raise KeyError
    assert PassContext.current().opt_level == 2


def test_misuse_is_explained():
    with pytest.raises(PassError, match="`forgetful` returned None"):
        module_pass(lambda mod, ctx: None, name="forgetful")(MODULE)
    with pytest.raises(InvalidTypeError, match="from_expr"):
        marking("a")(MODULE["main"])
    with pytest.raises(InvalidTypeError, match="call it first"):
        Sequential([marking])
    with pytest.raises(InvalidTypeError, match="list of names"):
        PassContext(disabled_pass="a")
