"""Services that a lower layer needs from a higher one.

The front door installs each as a function that imports it, so that nothing loads before its
first use and no layer imports upwards.
"""

from collections.abc import Callable
from typing import Any

__all__ = ["install", "provided"]

_loaders: dict[str, Callable[[], Any]] = {}


def install(service: str, load: Callable[[], Any]) -> None:
    _loaders[service] = load


def provided(service: str) -> Any:
    return _loaders[service]()
