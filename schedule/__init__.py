"""Change how a kernel runs, never what it computes."""

# The layers above import from the modules, and users from the front door.
__all__: list[str] = []
