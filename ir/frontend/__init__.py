"""The graph builder, which front ends build Relax functions with, and `nn` on top of it.

- `graph` is the builder, `values` describes its values, and `control` adds branches and loops.
- `sizes` simplifies symbolic sizes, `folding` computes shapes at compile time, and
  `data_dependence` handles integers that depend on the contents of inputs.
- `specialization` builds a module for declared shapes. `limits` says for which shapes the module is
  right, and `needs` has the errors that ask for constant shapes or values.
- `tracing` calls a Python function with symbolic tensors.
"""
