"""The executor: Relax functions as generated Python that calls compiled kernels.

`emit` writes the source, in the words of `runtime`. An `Executable` holds it with its kernels and
constants, and a `VirtualMachine` gives that TVM's interface.
"""

__all__: list[str] = []
