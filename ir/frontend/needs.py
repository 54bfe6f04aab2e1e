"""The errors by which the builder asks for more than it was told about the inputs."""

from typing import Any

from ..error import InvalidValueError, TirjitError

__all__ = ["NeedsShapes", "NeedsValue", "Undecided"]


class NeedsValue(InvalidValueError):
    """The contents of an input, or a `value` computed from it, decide a rank or an axis."""

    def __init__(self, name: str, value: Any = None, depth: int = 0) -> None:
        cause = f"the values in the input `{name}`"
        if value is not None:
            cause = f"values that are computed for `{name.rpartition('#')[0]}`"
        super().__init__(f"{cause} decide a rank or an axis")
        self.name, self.value = name, value
        self.depth = depth
        """How many branches and loops the value is inside."""
        self.probe: Any = None
        """A module that computes the value, with its limits, as `build_module` gives them."""


class NeedsShapes(InvalidValueError):
    """The graph cannot be built while sizes of its inputs are symbolic."""


class Undecided(TirjitError):
    """A condition on data-dependent sizes is unknown. `control.split_on` builds both cases."""

    def __init__(self, condition: Any) -> None:
        super().__init__("nothing can be assumed of a size from data\nUse `sizes.require`.")
        self.condition = condition
