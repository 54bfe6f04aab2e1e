"""What the importer asks for when it cannot go on."""

from typing import Any

from ..error import InvalidValueError

__all__ = ["NeedsShapes", "NeedsValue", "Undecided"]


class NeedsValue(InvalidValueError):
    """The contents of an input, or a `value` that the model computes, decide a rank or an axis."""

    def __init__(self, name: str, value: Any = None, depth: int = 0) -> None:
        cause = f"the values in the input `{name}`"
        if value is not None:
            cause = f"values that are computed for `{name.rpartition('#')[0]}`"
        super().__init__(
            f"{cause} decide a rank or an axis\n"
            "Use an initializer for them, or use `tirjit.onnx.InferenceSession`."
        )
        self.name, self.value = name, value
        self.depth = depth
        """How many branches and loops the value is inside."""
        self.probe: Any = None
        """The part of the model that computes the value, as `imported` gives a whole one."""


class NeedsShapes(InvalidValueError):
    """The model cannot be imported while sizes of its inputs are open."""


class Undecided(Exception):
    """A converter asked about sizes that come from data, of which nothing can be assumed."""

    def __init__(self, condition: Any) -> None:
        super().__init__()
        self.condition = condition
