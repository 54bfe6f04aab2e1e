"""The TIR dialect of TVMScript. `language` is what scripts know as `T`."""

__all__: list[str] = []
