"""The program that evaluating a function leaves, and its way to a PrimFunc.

`builder` collects `statements`, one for each operation and each with a temporary of its own.
`emission.optimized` lists the passes in their order; each has a module here. `emission` then writes
TIR, after `scopes` and `fusion`.

No pass may change what the caller's arrays hold when a check fails, except as the manual allows:
within the failing statement, and round a `Check` that `may_wait`.
"""
