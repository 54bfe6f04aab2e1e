"""`tirjit.jit`: Python functions that are called on NumPy arrays."""
