"""From a user's arguments to a running kernel.

A `Signature` says what a PrimFunc accepts, as a small program over numbered registers.
`arguments` runs it in Python, which handles every case and words every error. The `launcher`
runs it in machine code for the usual case, and `njit` turns it into source for Numba.
"""

__all__: list[str] = []
