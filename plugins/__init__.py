"""Find the parts of the compiler, and assemble them."""

from ..ir.operators import Operator
from .driver import build, compile, lower
from .hooks import hookimpl
from .manager import Owner, PluginManager, PluginWarning, plugin_manager
from .ordering import ordered_passes
from .specs import BackendSpec, PassSpec, Phase

__all__ = [
    "BackendSpec",
    "Operator",
    "Owner",
    "PassSpec",
    "Phase",
    "PluginManager",
    "PluginWarning",
    "build",
    "compile",
    "hookimpl",
    "lower",
    "ordered_passes",
    "plugin_manager",
]
