"""Questions about Relax programs."""

from ..ir.relax.analysis import *  # noqa: F403
from ..ir.verifier import well_formed

# ruff: noqa: F405
__all__ = [
    "all_global_vars",
    "all_vars",
    "bound_vars",
    "computable_at_compile_time",
    "contains_impure_call",
    "definable_tir_vars_in_struct_info",
    "defined_symbolic_vars",
    "free_symbolic_vars",
    "free_vars",
    "get_var2val",
    "name_to_binding",
    "post_order_visit",
    "remove_all_unused",
    "tir_vars_in_struct_info",
    "udchain",
    "well_formed",
]
