"""Find the parts of the compiler, and assemble them."""

from ..ir.operators import Operator
from .driver import build, compile, lower
from .hooks import hookimpl
from .manager import Owner, PluginManager, PluginWarning, plugin_manager
from .ordering import ordered_passes
from .specs import BackendSpec, IntrinsicSpec, PassSpec, Phase, RuleSpec

__all__ = [
    "BackendSpec",
    "IntrinsicSpec",
    "Operator",
    "Owner",
    "PassSpec",
    "Phase",
    "PluginManager",
    "PluginWarning",
    "RuleSpec",
    "build",
    "compile",
    "hookimpl",
    "lower",
    "ordered_passes",
    "plugin_manager",
]
