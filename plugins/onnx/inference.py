"""Running a model through ONNX Runtime's interface."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from ...backends import Target
from ...backends.calling.random_keys import Streams, call_with_streams
from ...backends.graph.report import Report
from ...backends.native.threads import call_on_threads
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.frontend.limits import within
from ..driver.workers import compiling
from .background import run_in_background
from .binding import IOBinding
from .environment import get_available_providers, warn_of_missing
from .fortran import fortran_inputs, fortran_shortcut
from .interface import Feed, Interface, ModelMetadata, NodeArg, shown
from .model_source import ModelSource
from .options import SessionOptions, snapshot
from .timeline import Timeline
from .values import OrtValue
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
        options = SessionOptions() if sess_options is None else sess_options
        is_profiled = getattr(options, "enable_profiling", False)
        self._timeline = Timeline(options.profile_file_prefix) if is_profiled else None
        self._options = snapshot(options)
        self._threads = self._options.intra_op_num_threads
        self._streams: Streams = {}
        warn_of_missing(providers)
        self._target = Target.of(target)
        self._source = source = ModelSource(path_or_bytes, self._options._fixed_sizes)
        # Libraries read these private attributes of ONNX Runtime's sessions.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options, self._providers = options, get_available_providers()
        self._provider_options: dict[str, dict[str, str]] = {name: {} for name in self._providers}
        self._interface = Interface(source)
        self._places = {each.name: place for place, each in enumerate(self._interface.outputs)}
        self._dispatch_table: dict[Any, _Route] = {}
        """For each feed that has been checked, by its names, dtypes and shapes."""
        self._last_shortcut: Callable[..., Any] = _decline
        self._fortran: dict[tuple[str, ...], Callable[..., Any] | None] = {}
        """The shortcuts for feeds in which some inputs are in Fortran order, by their names."""
        self._variants = Variants(source, self._target, self._dispatch_table.clear)
        self._variants.find(Request())
        if path := getattr(options, "optimized_model_filepath", ""):
            Path(path).write_bytes(source.portable())
        if self._timeline:
            self._timeline.add_opening()
            self._last_shortcut = self._run_recorded  # So `run` need not ask.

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
        if not (results or variant.is_random) and (names := fortran_inputs(feed)):
            results = self._run_fortran(names, feed)
        if results:
            return results
        route, results = self._call(route, feed)
        if route.shortcut is None:
            route.shortcut = self._shortcut(route.variant, feed)
        return results

    def _call(self, route: _Route, feed: Feed) -> tuple[_Route, list[Any]]:
        """Give the route that served the feed, and the outputs."""
        variant = route.variant
        try:
            result = route.function(*[feed[name] for name in variant.parameters])
        except InvalidValueError:
            # The branch that ran may assume sizes that this feed lacks, so specialize to it.
            route = self._dispatch(feed := self._interface.checked(feed), every_branch=True)
            if route.variant is variant:
                raise
            result = route.function(*[feed[name] for name in route.variant.parameters])
        return route, [e.__array__() for e in (result if type(result) is tuple else (result,))]

    def _run_recorded(self, given: Mapping[str, Any]) -> list[Any]:
        """Run a feed for its outputs, and once more for the time of each kernel."""
        route = self._dispatch(feed := self._interface.checked(given))
        start = time.perf_counter()
        route, results = self._call(route, feed)
        seconds = time.perf_counter() - start
        if timeline := self._timeline:
            is_native = hasattr(route.variant.module, "graph")
            report = self._profile(route.variant, feed, 0, 1) if is_native else None
            timeline.add_run(start, seconds, report)
        return results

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
        return self._in_session(variant, shortcut) if (shortcut := make(feed)) else _decline

    def _in_session(self, variant: Variant, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function use this session's threads and random streams."""
        if variant.is_random:
            function = partial(call_with_streams, self._streams, function)
        return partial(call_on_threads, self._threads, function) if self._threads else function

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
        variant = variant_for(
            feed,
            self._interface,
            self._variants.find,
            self._variants.limits,
            every_branch=every_branch,
        )
        route = _Route(variant, self._in_session(variant, variant.module["main"]))
        if not variant.is_for_values:
            if len(self._dispatch_table) >= _MOST_DISPATCH_ENTRIES:
                self._dispatch_table.clear()
            self._dispatch_table[tuple((n, e.dtype, e.shape) for n, e in feed.items())] = route
        return route

    def profile(self, input_feed: Mapping[str, Any], *, warmup: int = 1, repeat: int = 1) -> Report:
        """Time each kernel as `VirtualMachine.profile` does, with the names of its nodes."""
        feed = self._interface.checked(input_feed)
        return self._profile(self._dispatch(feed).variant, feed, warmup, repeat)

    def _profile(self, variant: Variant, feed: Feed, warmup: int, repeat: int) -> Report:
        from ...backends.graph.profiler import profile

        arguments = [feed[name] for name in variant.parameters]
        around = partial(call_on_threads, self._threads) if self._threads else None
        return profile("main", variant.module["main"], lambda: arguments, warmup, repeat, around)

    def end_profiling(self) -> str:
        """Write what `enable_profiling` has recorded, and give the path. It is empty if off."""
        if (timeline := self._timeline) is None:
            return ""
        path = timeline.write()
        self._timeline, self._last_shortcut = None, _decline
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._timeline.start_time_ns if self._timeline else 0

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], Any],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Return at once. Another thread calls `callback(outputs, user_data, error_message)`."""
        run = partial(self.run, copy(output_names), copy(input_feed))
        run_in_background(run, callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        feed = self._interface.checked(input_dict_ort_values)
        return list(map(OrtValue, self.run(output_names, feed)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self.run)

    def __reduce__(self) -> tuple[Any, ...]:
        """The receiver opens the model, so it compiles only what its own cache lacks."""
        arguments = self._source.portable(), self._options
        return partial(InferenceSession, target=self._target), arguments

    def __copy__(self) -> InferenceSession:
        return self

    def __deepcopy__(self, memo: Any) -> InferenceSession:
        return self  # As a copy does, it shares the random streams.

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
        return list(map(shown, self._interface.inputs.values()))

    def get_outputs(self) -> list[NodeArg]:
        inferred = self._variants.find(Request()).output_shapes or []
        # An initializer that is overridden may change a size.
        if len(inferred) != len(self._interface.outputs) or self._interface.overridable:
            return list(map(shown, self._interface.outputs))
        return list(map(shown, self._interface.outputs, inferred))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(shown, self._interface.overridable.values()))

    def get_modelmeta(self) -> ModelMetadata:
        return self._interface.metadata

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """There is one provider, whatever is asked for, and it has no options."""
        warn_of_missing(providers)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""
