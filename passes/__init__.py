"""Transformations from IR to IR."""

# The layers above import from the modules, and users from the front door.
__all__: list[str] = []
