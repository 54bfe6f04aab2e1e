"""What ONNX Runtime tells of itself, and its settings for a whole process."""

import warnings
from typing import Any

__all__ = [
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_version_string() -> str:
    """Give the release of ONNX Runtime whose interface this is. Clients test it for features."""
    return "1.32.0"


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def get_all_providers() -> list[str]:
    return get_available_providers()


def warn_of_missing(providers: Any) -> None:
    """Each provider is a name, or a name and its options."""
    names = [each if isinstance(each, str) else each[0] for each in providers or ()]
    if names and not isinstance(providers, str) and not {*names} & {*get_available_providers()}:
        warnings.warn(f"there is no {names[0]}, so the model runs on the CPU", stacklevel=3)


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """There is no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """There is no log."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """There are no libraries for a GPU to load."""
