"""The executor: each Relax function as native code that calls compiled kernels by address.

`emit` writes two sources. `writer` holds the native one, which keeps its values in a frame of
registers and calls `compiled`. `host` holds the Python one, with the entries and the steps that
need Python, which calls `runtime`. `boundary` passes values between them.

A `Program` is the native half, linked. An `Executable` holds both with the kernels and constants,
and a `VirtualMachine` gives that TVM's interface.
"""

__all__: list[str] = []
