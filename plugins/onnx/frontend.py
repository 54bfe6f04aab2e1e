"""An ONNX model as a `Model`.

Its IR is what a session would compile for the same inputs, so the two share tuning records.
"""

from typing import Any

from ...ir.error import InvalidTypeError, InvalidValueError
from ...ir.module import IRModule
from ..driver.building import compile
from ..registry.models import Examples, Model
from .interface import Interface
from .model_source import ModelSource
from .variants import Request, Variant, imported_variant, variant_for

__all__ = ["as_model"]


def as_model(path_or_proto: object) -> Model:
    interface = Interface(source := ModelSource(path_or_proto))

    def find(request: Request, examples: Examples) -> Variant:
        variant = imported_variant(source, request)
        if variant.needed in examples.made_up:
            raise InvalidValueError(
                f"the values in `{variant.needed}` decide a rank or an axis\n"
                "Give them with --input."
            )
        if variant.needed and variant.module:  # A probe, which `variant_for` will call.
            variant.module = compile(variant.module, "llvm")
        return variant

    def specialize(examples: Examples) -> tuple[IRModule, list[Any]]:
        if not (examples.arguments or examples.keywords) and interface.inputs:
            variant = imported_variant(source, Request())
            variant.require_complete("Give it example inputs.")
            return variant.module, []
        if (count := len(examples.arguments)) > len(interface.inputs):
            raise InvalidTypeError(f"the model has {len(interface.inputs)} input(s), not {count}")
        given = dict(zip(interface.inputs, examples.arguments, strict=False))
        if twice := given.keys() & examples.keywords.keys():
            raise InvalidTypeError(f"the input `{min(twice)}` is given twice")
        feed = interface.checked({**given, **examples.keywords})
        variant = variant_for(feed, interface, lambda request: find(request, examples))
        return variant.module, [feed[name] for name in variant.parameters]

    return Model(
        specialize,
        [*interface.inputs.values()],
        optional_inputs=[*interface.overridable.values()],
        outputs=[each.name for each in interface.outputs],
    )
