"""What the importer asks for when it cannot go on."""

from ...ir.error import InvalidValueError

__all__ = ["NeedsShapes", "NeedsValue"]


class NeedsValue(InvalidValueError):
    """The contents of a model's input decide a shape."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"the values in the input `{name}` decide a shape\n"
            "Make it an initializer, or use `tirjit.onnx.InferenceSession`."
        )
        self.name = name


class NeedsShapes(InvalidValueError):
    """The model cannot be imported while sizes of its inputs are open."""
