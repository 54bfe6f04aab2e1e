"""The program that evaluating a function leaves, and its way to a PrimFunc.

`builder` collects `statements`, one for each operation and each with a temporary of its own.
`optimize` then runs the passes of `dead_code`, `branches`, `small_arrays`, `inlining`, `copies` and
`checks`. `emission` writes TIR, after `scopes` and `fusion`.
"""
