"""What all dialects share, which scripts import as `I`."""

from ..ir import GlobalVar, Range
from ..ir.script.parser import ir_module, meta_var, module_attrs

__all__ = ["GlobalVar", "Range", "ir_module", "meta_var", "module_attrs"]
