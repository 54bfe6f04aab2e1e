"""TVM's newer names for modules, so that `from tirjit.tirx.expr import Var` works."""

import sys

__all__ = ["register_aliases"]

_ALIASES = {
    "tirjit.tirx": "tirjit.tir",
    "tirjit.s_tir.meta_schedule": "tirjit.meta_schedule",
    "tirjit.s_tir.schedule": "tirjit.tir.schedule",
    "tirjit.s_tir.transform": "tirjit.tir.transform",
}


def register_aliases(package: str) -> None:
    """List the originals in `sys.modules` under their aliases in a package, which has loaded them.

    Each submodule is listed too, or importing it through an alias would load it a second time.
    """
    for alias, original in _ALIASES.items():
        if alias.startswith(package):
            for name, module in sys.modules.copy().items():
                if f"{name}.".startswith(f"{original}."):
                    sys.modules.setdefault(alias + name.removeprefix(original), module)
