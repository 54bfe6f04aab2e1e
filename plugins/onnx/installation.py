"""Making `import onnxruntime` give our classes.

Where ONNX Runtime is installed, its names are rebound, so its tools, such as
`onnxruntime.quantization`, still import. Elsewhere, modules of its names are made.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ...ir.error import TirjitError
from .environment import get_version_string

__all__ = ["install_as_onnxruntime"]

_PACKAGE = "onnxruntime"
_ERRORS = (
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
)
"""What clients catch. Our errors divide otherwise, so each of these catches them all."""


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {get_version_string()}\n"
        return {"METADATA": fields, "top_level.txt": _PACKAGE}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder:
    """Libraries ask `importlib.metadata` whether a package is installed, before they import it."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if (getattr(context, "name", None) or _PACKAGE).lower() == _PACKAGE:
            yield _Distribution()


def _module(name: str) -> ModuleType:
    """Import a module, or else make an empty one."""
    try:
        return import_module(name)
    except ImportError:
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def install_as_onnxruntime(names: Mapping[str, Any]) -> None:
    package = vars(_module(_PACKAGE))
    package.update(names)
    package.setdefault("__version__", get_version_string())
    _module(f"{_PACKAGE}.capi")
    errors = dict.fromkeys(_ERRORS, TirjitError)
    for inner, rebound in {
        "onnxruntime_pybind11_state": errors,
        "_pybind_state": errors,
        "onnxruntime_inference_collection": {"InferenceSession": names["InferenceSession"]},
    }.items():
        # Sessions that ONNX Runtime has already opened need the rest of these modules as it is.
        held = vars(_module(f"{_PACKAGE}.capi.{inner}"))
        held.update({**names, **held, **rebound})
    try:
        metadata.version(_PACKAGE)
    except metadata.PackageNotFoundError:
        if not package.get("__file__"):  # Other builds have other names, such as `onnxruntime-gpu`.
            sys.meta_path.append(_DistributionFinder())
