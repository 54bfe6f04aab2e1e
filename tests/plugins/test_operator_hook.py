"""Operators from plugins."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import tirjit
from support.tensors import assert_equal_arrays, floats, run_operator
from tirjit import relax, te
from tirjit.error import MissingNameError, PluginError
from tirjit.ir import services
from tirjit.plugins import Operator, plugin_manager


def scaled(x: te.Tensor, factor: float = 2.0):
    """Scale each element."""
    return x * factor


def plugin_with(name):
    @tirjit.hookimpl
    def tirjit_operators():
        return [Operator(name, scaled)]

    return plugin_manager().registered(SimpleNamespace(tirjit_operators=tirjit_operators), "acme")


def test_an_operator_lasts_as_long_as_its_plugin():
    x = floats(3)
    with plugin_with("relax.scaled"):
        assert_equal_arrays(run_operator("scaled", x, factor=3), x * np.float32(3))
    assert not hasattr(relax.op, "scaled")
    with pytest.raises(MissingNameError, match="no operator `relax.scaled`"):
        services.operators.get()["relax.scaled"]


def test_its_function_has_the_signature_and_the_docstring_of_the_definition():
    with plugin_with("relax.acme.scaled"):
        function = relax.op.acme.scaled
    assert list(inspect.signature(function).parameters) == ["x", "factor"]
    assert function.__doc__ == scaled.__doc__


def test_a_duplicate_names_both_owners():
    with plugin_with("relax.add"):
        with pytest.raises(PluginError, match="`relax.add`.*tirjit itself.*`acme`"):
            services.operators.get()
