"""Source text to an address in this process: from memory, else from disk, else by compiling."""

import ctypes
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ...ir import services
from ...ir.error import InternalError
from ..forks import hold_during_forks
from . import cache as disk, runtime
from .cpu import target_machine
from .threads import POOL, permanent_int64s, set_up_pool, thread_key

__all__ = [
    "heap_functions",
    "link",
    "link_runtime",
    "listing",
    "load",
    "load_all",
    "pool_functions",
    "runtime_is_compiled",
]


_loaded: dict[tuple[str, ...], dict[str, int]] = {}
_library_numbers = itertools.count()


def link(
    text: str, entries: Sequence[str], imports: Mapping[str, int] = {}, code: bytes | None = None
) -> dict[str, int]:
    """Give the addresses of functions in source that is written in `language`.

    They may call the `imports`, and stay loaded for as long as the process lives. `code` is their
    object code, for a caller that has that already.
    """
    if (key := (text, *entries)) not in _loaded:
        with _lock():
            if key not in _loaded:
                code = code or _object_code(text, entries)
                _loaded[key] = _link(code, entries, {**imports, **_runtime_symbols(code)})
    return _loaded[key]


def load(text: str) -> int:
    """Give the address of a source's `kernel`."""
    return link(text, ["kernel"])["kernel"]


def listing(text: str, language: str) -> str:
    """Compile a kernel again, and give its optimized "llvm" or its "asm"."""
    from .compiler import compile_assembly, compile_llvm

    with _lock():
        return (compile_llvm if language == "llvm" else compile_assembly)(text, ["kernel"])


def load_all(texts: Iterable[str]) -> None:
    """Load some kernels. If many have to be compiled, workers do that."""
    keys = {
        text: disk.key_of(text, ["kernel"]) for text in texts if (text, "kernel") not in _loaded
    }
    codes = {text: disk.read(key) for text, key in keys.items()}
    jobs = {text: (text, keys[text]) for text, code in codes.items() if code is None}
    if len(jobs) > 1:
        codes |= services.workers.get().in_workers(_compiled_for_parent, jobs, "compiling")
    for done, (text, code) in enumerate(codes.items()):
        if code is None:
            services.workers.get().report("compiling", done, len(codes))
        link(text, ["kernel"], code=code)


def _compiled_for_parent(job: tuple[str, str]) -> bytes | None:
    """Equal keys mean that the two processes have the same compiler and target the same CPU."""
    text, key = job
    return _object_code(text, ["kernel"]) if disk.key_of(text, ["kernel"]) == key else None


@cache
def _lock() -> Any:
    """Give Numba's own lock. With a second one, a load during an `njit` compile could deadlock."""
    from numba.core.compiler_lock import global_compiler_lock

    # A fork during a load would leave the child with this lock held, and LLVM half updated.
    hold_during_forks(global_compiler_lock._lock)
    return global_compiler_lock._lock


def _object_code(text: str, entries: Sequence[str]) -> bytes:
    key = disk.key_of(text, entries)
    code = disk.read(key)
    if code is None:
        from .compiler import compile_object

        code = compile_object(text, entries)
        disk.write(key, code)
    return code


@cache
def _linker() -> Any:
    from llvmlite import binding

    linker = binding.create_lljit_compiler(target_machine(), use_jit_link=True)
    # Threads may still run our code, or end and free their blocks, while Python shuts down.
    linker._dispose = lambda: None
    return linker


def _link(code: bytes, entries: Sequence[str], imports: Mapping[str, int]) -> dict[str, int]:
    from llvmlite import binding

    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for entry in entries:
        builder.export_symbol(f"tirjit.{entry}")
    try:
        library = builder.link(_linker(), f"library{next(_library_numbers)}")
    except RuntimeError as error:
        raise InternalError(
            f"compiled code needs a function that this process does not have\n{error}"
        ) from None
    library.detach()
    return {entry: library[f"tirjit.{entry}"] for entry in entries}


def _runtime_symbols(code: bytes) -> dict[str, int]:
    """Set up the parts of the runtime that some object code calls, and give their addresses."""
    addresses: dict[str, int] = {}
    if b"tirjit.runtime.launch" in code:
        addresses |= pool_functions()
    if b"tirjit.runtime.allocate" in code or b"tirjit.runtime.release" in code:
        addresses |= heap_functions()
    return {f"tirjit.runtime.{name}": address for name, address in addresses.items()}


def _runtime_text(module: str, names: Sequence[str]) -> str:
    # The disk cache's key is the text, so that must change with any file in the module's folder,
    # and with the constants that the module imports from elsewhere.
    members = vars(import_module(module))
    digest = hashlib.sha256(repr([e for e in members.items() if type(e[1]) is int]).encode())
    for file in sorted(Path(members["__file__"]).parent.glob("*.py")):
        digest.update(file.read_bytes())
    return f"from {module} import {', '.join(names)}  # {digest.hexdigest()}"


def runtime_is_compiled(module: str, names: Sequence[str]) -> bool:
    """Tell whether `link_runtime` would find these functions in memory or on disk."""
    text = _runtime_text(module, names)
    return (text, *names) in _loaded or disk.read(disk.key_of(text, names)) is not None


def link_runtime(module: str, names: Sequence[str], **data: Any) -> dict[str, int]:
    """Link functions of one of our modules, which know each array as `tirjit.<keyword>`."""
    imports = {f"tirjit.{name}": ctypes.addressof(array) for name, array in data.items()}
    return link(_runtime_text(module, names), names, imports)


@cache
def pool_functions() -> dict[str, int]:
    names = ("launch", "launch_alone", "claim", "serve", "reset", "retire")
    addresses = link_runtime(f"{runtime.__name__}.pool", names, pool=POOL)
    set_up_pool(addresses)
    return addresses


@cache
def heap_functions() -> dict[str, int]:
    key = permanent_int64s(1)
    names = ("allocate", "release", "free_blocks")
    addresses = link_runtime(f"{runtime.__name__}.heap", names, blocks_key=key)
    key[0] = thread_key(addresses["free_blocks"])
    return addresses
