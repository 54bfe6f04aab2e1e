"""Relax modules for the executor's tests."""

from tirjit import relax, tir

__all__ = ["chain", "counted_loop"]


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


def counted_loop(initial, turn):
    """Give a module of a count and the initial values. `turn` gives the next from the carried."""
    builder, count = relax.BlockBuilder(), relax.Var("count", relax.PrimStructInfo("int64"))
    params, carried = ([relax.Var(name, each) for each in initial] for name in ("first", "last"))
    with builder.function("main", [count, *params]):
        counter = tir.Var("turn", "int64")
        body = relax.Tuple(turn(*carried))
        builder.emit_func_output(
            builder.emit(relax.Loop(count, params, counter, carried, None, body))
        )
    return builder.get()
