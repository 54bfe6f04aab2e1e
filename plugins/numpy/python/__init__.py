"""Evaluating Python over symbolic values.

`bytecode` turns a code object into instructions over registers, which call `primitives`, and `flow`
finds their loops. `evaluator` runs them, and sends each call through `calls`. Where paths meet,
`states` joins their values, and `loops` finds what a loop carries. `objects` and `sequences` have
the values that are not arrays.
"""
