"""The plugin that imports and runs ONNX models. Only reading a model needs the `onnx` package."""

from ..registry.hooks import hookimpl
from ..registry.models import Model
from ..registry.specs import ConverterSpec, FrontendSpec
from .detection import is_model_proto


def _load(source: object) -> Model:
    from .frontend import as_model

    return as_model(source)


@hookimpl
def tirjit_frontends() -> list[FrontendSpec]:
    return [FrontendSpec("onnx", _load, accepts=is_model_proto, suffixes=".onnx")]


@hookimpl
def tirjit_onnx_converters() -> list[ConverterSpec]:
    from .converters import CONVERTERS

    return CONVERTERS
