"""A differential fuzzer of `tirjit.jit`: random NumPy functions against NumPy itself.

From the `tests` folder: `python -m support.random_numpy --count 1000 --target interpreter`.

| Module | Its job |
|---|---|
| `arguments` | Draws the arguments: sizes, dtypes, layouts and overlaps |
| `expressions`, `statements` | Grow a function, running each candidate in NumPy |
| `screen` | Rejects a function whose answer depends on rounding or on undefined behaviour |
| `cases` | The source of a case, and smaller versions of it |
| `judge` | What a case imports, to check itself |

This file imports nothing, since the environment must be set before NumPy is loaded.
"""
