"""The plugin that imports and runs ONNX models. Only reading a model needs the `onnx` package.

- Reading: `model_source` and `file_digests` identify a model, `reading` and `external_data` load
  it, and `ordering` sorts its nodes.
- Importing: `importer` makes the Relax module. `scope` walks the nodes, `definitions` finds each
  one's meaning, and `converters` has the built-in ones, which are given a `node`.
- Running: `inference` and `options` are ONNX Runtime's interface, `interface` describes inputs and
  outputs, `variants` holds the builds, and `relaxing` drops assumptions that a feed breaks.
  `frontend` and `detection` serve `tirjit.compile`.
- The rest of ONNX Runtime's interface: `values`, `binding`, `background`, `timeline` and
  `environment`. `installation` puts it all in the place of the `onnxruntime` module.
"""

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
