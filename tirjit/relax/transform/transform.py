"""The Relax passes."""

from ...ir.relax.transform import dataflowblock_pass, function_pass
from ...passes import graph
from ...passes.graph import *  # noqa: F403

__all__ = ["dataflowblock_pass", "function_pass"]
__all__ += graph.__all__
