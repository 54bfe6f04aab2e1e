"""The tuner. Builds import only `records` and `traces`, so nothing is imported here.

`tuner` finds the kernels, `search` tries the candidates of one of the `spaces`, `children` has
each measured in another process by `measuring`, and `records` keeps what was learnt.
"""

__all__: list[str] = []
