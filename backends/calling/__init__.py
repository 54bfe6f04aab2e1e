"""From a user's arguments to a running kernel.

A `Signature` says what a PrimFunc accepts, as a small program over numbered registers.
It is the one description of a kernel's checks, and runs in four ways, for speed:

- `arguments` runs it in Python, which handles every case and raises every error.
- `launcher` runs it in machine code, for contiguous arrays, and falls back on `arguments`.
- `njit` writes it out as source, because `@njit` code has no Python objects to pass.
- `graph.kernel_calls` runs it on symbolic sizes, and so proves most checks at compile time.

Relax functions have checks of their own in `graph.checks`, since they also take tuples, shapes and
values of unknown rank. They share the checks of single values, which are in `checks`.
An ONNX session checks its inputs first, because their shapes choose which module is built.
The reference interpreter shares none of this: it is the oracle for tests.
"""

__all__: list[str] = []
