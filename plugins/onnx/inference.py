"""Running a model through ONNX Runtime's interface."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from ...backends import Target
from ...backends.graph.report import Report
from ...backends.native.threads import call_on_threads
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.frontend.limits import within
from ..driver.workers import compiling
from .fortran import fortran_inputs, fortran_shortcut
from .interface import Feed, Interface, ModelMetadata, NodeArg
from .model_source import ModelSource
from .options import SessionOptions, get_available_providers
from .variants import Request, Variant, Variants, variant_for

__all__ = ["InferenceSession"]

_MOST_DISPATCH_ENTRIES = 4096
_MOST_FORTRAN_SESSIONS = 4


def _decline(feed: Any) -> None:
    return None


@dataclass
class _Route:
    """How to run feeds of one kind."""

    variant: Variant
    function: Callable[..., Any]
    shortcut: Callable[..., Any] | None = None
    """It takes the feed, and gives the outputs or None. It is made after the first run."""


class InferenceSession:
    """A compiled model, which any number of threads may run at once."""

    @compiling()
    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        target: Any = "llvm",
        **ignored: Any,
    ) -> None:
        """Take a path, bytes or a `ModelProto`, and compile it unless that needs the inputs."""
        self._options = SessionOptions() if sess_options is None else sess_options
        self._threads = getattr(self._options, "intra_op_num_threads", 0)
        if not isinstance(self._threads, int | np.integer) or self._threads < 0:
            raise InvalidValueError(
                f"`intra_op_num_threads` must be a whole number from 0 up, not {self._threads!r}"
            )
        self._target = Target.of(target)
        self._source = source = ModelSource(path_or_bytes)
        self._interface = Interface(source)
        self._places = {each.name: place for place, each in enumerate(self._interface.outputs)}
        self._dispatch_table: dict[Any, _Route] = {}
        """For each feed that has been checked, by its names, dtypes and shapes."""
        self._last_shortcut: Callable[..., Any] = _decline
        self._fortran: dict[tuple[str, ...], Callable[..., Any] | None] = {}
        """The shortcuts for feeds in which some inputs are in Fortran order, by their names."""
        self._variants = Variants(source, self._target, self._dispatch_table.clear)
        self._variants.find(Request())

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Give the named outputs, or all of them, as new arrays."""
        places = self._places_of(output_names) if output_names else None
        results: list[Any] = self._last_shortcut(input_feed) or self._run_routed(input_feed)
        # A comprehension would make `results` a cell, which every call would have to allocate.
        return list(map(results.__getitem__, places)) if places else results

    def _run_routed(self, feed: Mapping[str, Any]) -> list[Any]:
        try:
            route = self._dispatch_table[tuple([(n, e.dtype, e.shape) for n, e in feed.items()])]
        except (AttributeError, KeyError, TypeError):
            route = None
        if route is None:
            route = self._dispatch(feed := self._interface.checked(feed))
        variant, self._last_shortcut = route.variant, route.shortcut or _decline
        variant.last_used = next(self._variants.clock)
        results: list[Any] | None = route.shortcut(feed) if route.shortcut else None
        if not results and (names := fortran_inputs(feed)):
            results = self._run_fortran(names, feed)
        if results:
            return results
        try:
            result = route.function(*[feed[name] for name in variant.parameters])
        except InvalidValueError:
            # The branch that ran may assume sizes that this feed lacks, so specialize to it.
            route = self._dispatch(feed := self._interface.checked(feed), every_branch=True)
            if route.variant is variant:
                raise
            result = route.function(*[feed[name] for name in route.variant.parameters])
        if route.shortcut is None:
            route.shortcut = self._shortcut(route.variant, feed)
        return [each.__array__() for each in (result if type(result) is tuple else (result,))]

    def _run_fortran(self, names: tuple[str, ...], feed: Feed) -> list[Any] | None:
        if names not in self._fortran and len(self._fortran) < _MOST_FORTRAN_SESSIONS:
            opened = partial(InferenceSession, sess_options=self._options, target=self._target)
            self._fortran[names] = fortran_shortcut(self._source, names, opened)
        if (shortcut := self._fortran.get(names)) is None:
            return None
        self._last_shortcut = shortcut
        return cast("list[Any] | None", shortcut(feed))

    def _shortcut(self, variant: Variant, feed: Feed) -> Callable[..., Any]:
        """Give the back end's quickest way to run feeds like this one, if the variant takes all."""
        shapes = {name: array.shape for name, array in feed.items()}
        make = getattr(variant.module["main"], "shortcut", _decline)
        assert variant.limits
        if variant.is_for_values or not within(variant.limits, shapes, every_branch=True):
            return _decline
        return self._limited(shortcut) if (shortcut := make(feed)) else _decline

    def _limited(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(call_on_threads, int(self._threads), function) if self._threads else function

    def _places_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise InvalidTypeError(f"`output_names` is a list of names\nWrite [{names!r}].")
        try:
            return [self._places[name] for name in names]
        except KeyError as error:
            listed = ", ".join(f"`{name}`" for name in self._places)
            raise MissingNameError(
                f"the model has no output `{error.args[0]}`; it has {listed}"
            ) from None

    def _dispatch(self, feed: Feed, *, every_branch: bool = False) -> _Route:
        variant = variant_for(feed, self._interface, self._variants.find, every_branch=every_branch)
        route = _Route(variant, self._limited(variant.module["main"]))
        if not variant.is_for_values:
            if len(self._dispatch_table) >= _MOST_DISPATCH_ENTRIES:
                self._dispatch_table.clear()
            self._dispatch_table[tuple((n, e.dtype, e.shape) for n, e in feed.items())] = route
        return route

    def profile(self, input_feed: Mapping[str, Any], *, warmup: int = 1, repeat: int = 1) -> Report:
        """Time each kernel as `VirtualMachine.profile` does, with the names of its nodes."""
        from ...backends.graph.profiler import profile

        feed = self._interface.checked(input_feed)
        variant = self._dispatch(feed).variant
        arguments = [feed[name] for name in variant.parameters]
        around = partial(call_on_threads, int(self._threads)) if self._threads else None
        return profile("main", variant.module["main"], lambda: arguments, warmup, repeat, around)

    def __reduce__(self) -> tuple[Any, ...]:
        """The receiver opens the model, so it compiles only what its own cache lacks."""
        is_ours = isinstance(self._options, SessionOptions)  # ONNX Runtime's do not pickle.
        options = self._options if is_ours else SessionOptions(self._threads)
        return partial(InferenceSession, target=self._target), (self._source.portable(), options)

    def __copy__(self) -> InferenceSession:
        return self

    def __deepcopy__(self, memo: Any) -> InferenceSession:
        return self  # It has no state that a caller can observe.

    def export_library(
        self, file_name: str | os.PathLike[str], input_feed: Mapping[str, Any] | None = None
    ) -> None:
        """Write the compiled model as one file, for `tirjit.runtime.load_module`.

        With `input_feed`, it is the variant that would run those inputs.
        """
        if input_feed is None:
            variant = self._variants.find(Request())
        else:
            variant = self._dispatch(self._interface.checked(input_feed)).variant
        variant.require_complete("Give `export_library` an `input_feed` too.")
        variant.module.export_library(file_name)

    def get_inputs(self) -> list[NodeArg]:
        return deepcopy([*self._interface.inputs.values()])

    def get_outputs(self) -> list[NodeArg]:
        return deepcopy(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return deepcopy([*self._interface.overridable.values()])

    def get_modelmeta(self) -> ModelMetadata:
        return self._interface.metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """There is one provider, whatever is asked for."""
