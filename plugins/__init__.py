"""The plugin system, in `registry` and `driver`, and the built-in plugins beside them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..ir.operators import Measured, Operator, Trait
from ..ir.operators.layouts import axis_attributes, image_layout, reduced_axes
from ..ir.operators.shapes import conformed, same_dtype
from .driver.build_cache import cached
from .driver.building import build, compile, lower
from .registry.converters import find_converter
from .registry.hooks import API_VERSION, hookimpl
from .registry.manager import Owner, PluginManager, PluginWarning, plugin_manager
from .registry.models import Examples, Input, Model
from .registry.ordering import ordered_passes
from .registry.specs import (
    BackendSpec,
    ConverterSpec,
    FrontendSpec,
    InstrumentSpec,
    IntrinsicSpec,
    NumpyFunctionSpec,
    PassSpec,
    Phase,
    RuleSpec,
    ScheduleStoreSpec,
)

if TYPE_CHECKING:
    from ..schedule.rules import Host, Nest, Stage
    from .onnx.node import Node

__all__ = [
    "API_VERSION",
    "BackendSpec",
    "ConverterSpec",
    "Examples",
    "FrontendSpec",
    "Host",
    "Input",
    "InstrumentSpec",
    "IntrinsicSpec",
    "Measured",
    "Model",
    "Nest",
    "Node",
    "NumpyFunctionSpec",
    "Operator",
    "Owner",
    "PassSpec",
    "Phase",
    "PluginManager",
    "PluginWarning",
    "RuleSpec",
    "ScheduleStoreSpec",
    "Stage",
    "Trait",
    "axis_attributes",
    "build",
    "cached",
    "compile",
    "conformed",
    "find_converter",
    "hookimpl",
    "image_layout",
    "lower",
    "ordered_passes",
    "plugin_manager",
    "reduced_axes",
    "same_dtype",
]


def __getattr__(name: str) -> Any:
    """Load the scheduler or the importer only for a plugin that asks for a part of it."""
    homes = {**dict.fromkeys(("Host", "Nest", "Stage"), "..schedule.rules"), "Node": ".onnx.node"}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(homes[name], __name__), name)
