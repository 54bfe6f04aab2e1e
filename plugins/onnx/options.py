"""ONNX Runtime's settings, so that a program written for it runs. Few mean anything here."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from ...ir.error import InvalidValueError, MissingNameError

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "RunOptions",
    "SessionOptions",
    "snapshot",
]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise MissingNameError(f"the options have no entry `{key}`")
    return entries[key]


def _size(size: Any) -> int:
    if not isinstance(size, int | np.integer) or size < 0:
        raise InvalidValueError(f"a size must be a whole number from 0 up, not {size!r}")
    return int(size)


@dataclass
class SessionOptions:
    """Any attribute may be set. Only those that are described have an effect."""

    intra_op_num_threads: int = 0
    """0 or less leaves the count to Numba."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    """Record the runs, until the session's `end_profiling`."""
    profile_file_prefix: str = "onnxruntime_profile_"
    """What the path of that record starts with."""
    optimized_model_filepath: str = ""
    """Where to write the model. It is written unchanged, since no pass works on ONNX."""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _fixed_sizes: dict[tuple[str, str], int] = field(default_factory=dict, repr=False)
    """By a field of ONNX's `Dimension`, and the text in that field."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Compile the model as if it declared this size in place of the name."""
        self._fixed_sizes["dim_param", name] = _size(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Likewise for the open sizes with a denotation, such as `DATA_BATCH`."""
        self._fixed_sizes["denotation", denotation] = _size(size)

    def register_custom_ops_library(self, path: str) -> None:
        raise InvalidValueError(
            f"{path} holds operators for ONNX Runtime, which cannot be compiled\n"
            "Define them as converters, in a plugin."
        )


@dataclass
class RunOptions:
    """Any attribute may be set, and none has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def snapshot(options: Any) -> SessionOptions:
    """Copy the settings that decide how a model is compiled and run, and none that writes a file.

    The options may be ONNX Runtime's own, which do not pickle or show their fixed sizes.
    """
    threads = getattr(options, "intra_op_num_threads", 0)
    if not isinstance(threads, int | np.integer):
        raise InvalidValueError(f"`intra_op_num_threads` must be a whole number, not {threads!r}")
    copy = deepcopy(options) if isinstance(options, SessionOptions) else SessionOptions()
    copy.intra_op_num_threads = max(int(threads), 0)
    copy.enable_profiling, copy.optimized_model_filepath = False, ""
    return copy
