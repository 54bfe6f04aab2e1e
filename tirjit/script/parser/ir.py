"""What all dialects share, under its longer name."""

from ..ir import GlobalVar, Range, ir_module, meta_var, module_attrs

__all__ = ["GlobalVar", "Range", "ir_module", "meta_var", "module_attrs"]
