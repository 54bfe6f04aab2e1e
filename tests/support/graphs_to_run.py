"""Relax modules for the executor's tests."""

from tirjit import relax

__all__ = ["chain"]


def chain(length, shape):
    """Give a module that adds its input to itself `length` times, one binding after another."""
    builder = relax.BlockBuilder()
    first = last = relax.Var("x", relax.TensorStructInfo(shape, "float32"))
    with builder.function("main", [first]):
        with builder.dataflow():
            for _ in range(length - 1):
                last = builder.emit(last + first)
            last = builder.emit_output(last + first)
        builder.emit_func_output(last)
    return builder.get()
