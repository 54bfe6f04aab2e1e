"""The Relax dialect. `language` is what scripts know as `R`."""

__all__: list[str] = []
