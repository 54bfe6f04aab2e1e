"""The parameters of a function, by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...backends.calling.interpreted_kernel import written_handles
from ...ir import relax, tir
from ...ir.error import MissingNameError
from ...ir.module import IRModule
from ...ir.traversal import find

__all__ = ["Parameters", "entry_of"]


def entry_of(module: IRModule) -> str:
    """Name the function to call: `main`, else the only public one. Graphs go before kernels."""
    functions = module.functions_of(relax.Function) or module.functions
    names = [name.name_hint for name in functions]
    public = [name for name in names if module[name].get_attr("global_symbol")] or names
    if "main" in names or len(public) == 1:
        return "main" if "main" in names else public[0]
    known = ", ".join(f"`{name.name_hint}`" for name in module.get_global_vars()) or "none"
    raise MissingNameError(f"the module has no function `main`; it has {known}")


class Parameters:
    """What a PrimFunc or a Relax function takes."""

    def __init__(self, module: IRModule, name: str) -> None:
        self.function = function = module[name]
        self.names: list[str] = []
        self.arrays: dict[str, tuple[Sequence[tir.PrimExpr], str]] = {}
        """The shape and the dtype of those that are arrays, as far as they are declared."""
        self.outputs: list[str] = []
        """Those that a kernel writes."""
        self.scalars: dict[str, tir.Var] = {}
        """The scalar parameters of a kernel, and the symbolic sizes."""
        written = written_handles(function, module) if isinstance(function, tir.PrimFunc) else ()
        for param in function.params:
            buffer = function.buffer_map.get(param) if isinstance(param, tir.Var) else None
            own = buffer.name if buffer is not None else param.name
            while own in self.names:  # `te` gives many tensors the same name.
                own += "_"
            self.names.append(own)
            if buffer is not None:
                self.arrays[own] = buffer.shape, buffer.dtype
                self.outputs += [own] if param in written else []
            elif isinstance(held := getattr(param, "struct_info", None), relax.TensorStructInfo):
                self.arrays[own] = held.sizes or (), held.dtype
            parts = buffer.shape if buffer is not None else [getattr(param, "struct_info", param)]
            self.scalars |= {each.name: each for part in parts for each in find(part, tir.Var)}

    def sizes_in(self, values: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
        """Read sizes off arguments, by name or in order. The call reports those that disagree."""
        sizes: dict[str, Any] = {}
        by_name = (
            values if isinstance(values, Mapping) else dict(zip(self.names, values, strict=False))
        )
        for name, value in by_name.items():
            if name in self.arrays:
                for declared, extent in zip(self.arrays[name][0], np.shape(value), strict=False):
                    if isinstance(declared, tir.Var):
                        sizes.setdefault(declared.name, extent)
            elif name in self.scalars:
                sizes[name] = value
        return sizes
