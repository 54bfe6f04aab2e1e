"""The public names: those that the package offers, and those that it has promised.

To promise the new ones, from the `tests` folder: `python -m support.public_names`.
"""

from importlib import import_module
from pathlib import Path
from textwrap import fill

_PACKAGE = Path(__file__).parents[2] / "tirjit"
_PROMISES = Path(__file__).parents[1] / "public_names.txt"

# The front door has no say in these, since their names are those of layers.
_IN_LAYERS = ("ir", "ir.base", "ir.instrument", "ir.module", "ir.transform", "plugins")
_INTERNAL = ("__main__", "_aliases", "_wiring", "bench", "cli", "testing.")
_LAYERS = ("backends", "ir", "passes", "plugins", "schedule")


def _public_modules():
    yield from (f"tirjit.{name}" for name in _IN_LAYERS)
    # Aliases have no files.
    yield from {name for name, _ in promised() if name.startswith(("tirjit.tirx", "tirjit.s_tir"))}
    for file in _PACKAGE.rglob("*.py"):
        path = file.relative_to(_PACKAGE).with_suffix("")
        parts = [part for part in path.parts if part != "__init__"]
        if not ".".join(parts).startswith(_INTERNAL) and not set(parts[:1]) & set(_LAYERS):
            yield ".".join(["tirjit", *parts])


def offered():
    return {
        (module, name) for module in _public_modules() for name in import_module(module).__all__
    }


def promised():
    """Read paragraphs of a module's name and then its names."""
    paragraphs = (paragraph.split() for paragraph in _PROMISES.read_text().split("\n\n"))
    return {(words[0], name) for words in paragraphs for name in words[1:]}


if __name__ == "__main__":
    modules = {}
    for module, name in sorted(promised() | offered()):  # A promise is never taken back.
        modules.setdefault(module, []).append(name)
    _PROMISES.write_text(
        "\n".join(f"{module}\n{fill(' '.join(names), 100)}\n" for module, names in modules.items())
    )
