"""The loops of a planar window. The innermost of each stage is over pixels.

    for each image, group and band of rows (parallel):
        for each input channel and phase of the strides:
            gather the band's padded rows, end to end
        for each few output channels:
            for each few vectors of the band:
                totals[k, p] = reduce(pixels[c, phase, p + offset of the tap] * weights[k, c, tap])
            apply the epilogue to each row of the totals, and store

Each tap is then at a fixed offset from its output, whatever the row, so no vector is left half
empty at the end of a short row, and no tap tests anything. The totals that lie over the padding are
computed too, and dropped. A volume is taken a slice at a time. A pool whose windows are disjoint
reads the image itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.dtype import INT64
from ....ir.machine import Machine
from ....ir.tir import Buffer, ForKind, PrimExpr, Stmt, Var, op
from ....ir.tir.intrinsics import all_of, if_then_else, prefetch
from ....ir.tir.nests import LEAST_PARALLEL_STORES, guarded, loop_over
from ....ir.traversal import rewrite
from ....schedule.rules.nest import cost_of
from ...lowering.storage import with_allocation
from ..stages import StageWriter, assigned, digits, finished, serial
from .matching import Sliding
from .plan import Plan, phases, reach

__all__ = ["planar_kernel"]

_WRITER = StageWriter("planar")
_ZERO = tir.const(0, INT64)
_MOST_STRIPS = 8
"""Vectors in a fixed row that is unrolled, so that its masks are constants."""
_CHEAP_EPILOGUE = 12
"""Instructions. A longer one is worth a pass over the totals, which have no half-empty vectors."""
_MOST_UNROLLED = 256
"""Multiply-adds in a tile's loop. More would crowd the cache of decoded instructions."""


def planar_kernel(
    kernel: tir.PrimFunc, found: Sliding, plan: Plan, machine: Machine
) -> tir.PrimFunc:
    body = tir.sequence(*found.checks, _Writer(found, plan, machine).tasks())
    root = tir.Block((), (), (), "root", body)
    return kernel.with_body(tir.BlockRealize((), tir.const(True), root))


def _grid(name: str, extents: Sequence[Any], body: Callable[..., Stmt]) -> Stmt:
    if not extents:
        return body()
    return serial(name, extents[0], lambda at: _grid(name, extents[1:], partial(body, at)))


def _allocated(buffer: Buffer, *statements: Stmt) -> Stmt:
    return with_allocation(buffer, tir.sequence(*statements))


def _covering(length: Any, unit: int) -> PrimExpr:
    return simplify_index(op.ceildiv(op.cast(length, INT64), unit))


class _Writer:
    def __init__(self, found: Sliding, plan: Plan, machine: Machine) -> None:
        self.found, self.plan, self.machine = found, plan, machine
        self.layer = layer = found.layer.merged()
        self.slices, self.windows = layer.windows[:-2], layer.windows[-2:]
        self.height, *self.width = layer.positions[-2:]
        self.pitches = [plan.pitch, 1][: len(self.windows)]
        self.planes = [layer.inputs, *(e.taps for e in self.slices), *map(phases, self.windows)]
        self.slack = 1 + -(-layer.overlap // plan.lanes)
        """The vectors after a plane's rows that the last of them writes, or that a tile reads."""
        self.room, halo = plan.rows * plan.pitch, reach(self.windows[0]) * plan.pitch
        beyond = self.slack + plan.vectors + -(-reach(self.windows[-1]) // plan.lanes)
        length = self.room + halo + beyond * plan.lanes
        length += _covering(plan.pitch, plan.lanes) * plan.lanes  # This shortens a proof of bounds.
        self.pixels = self._buffer("pixels", *self.planes, length)
        self.totals = self._buffer("totals", plan.channels, self.room + plan.vectors * plan.lanes)

        self.task = Var("task", INT64)
        bands = _covering(self.height, plan.rows)
        blocks = _covering(self.width[0], plan.columns) if plan.columns else 1
        outer = layer.batch, layer.groups, *layer.positions[:-2]
        self.extents: list[Any] = [*outer, bands, blocks, plan.parts]
        parts = map(simplify_index, digits(self.task, self.extents))
        self.image, self.group, *self.slice, band, block, self.part = parts
        self.top, self.count = band * plan.rows, tir.const(plan.rows, INT64)
        if not op.is_constant(self.height % plan.rows, 0):
            self.count = op.minimum(self.count, self.height - self.top)
        self.left, self.row = block * (plan.columns or 0), self.pitches[:-1]
        if plan.columns:
            self.width = [op.minimum(plan.columns, self.width[0] - self.left)]
            self.row = [op.maximum(self.width[0], plan.lanes) + reach(self.windows[-1])]
        places = [Var("place", INT64) for _ in found.layer.positions]
        sample = self._activated(self.totals[0, 0], _ZERO, places)
        self.is_early = cost_of(sample) > _CHEAP_EPILOGUE and not tir.uses_any(sample, {*places})
        """Whether the epilogue is applied to the totals where they lie, two vectors at a time."""
        self.output = found.epilogue[-1].buffer if found.epilogue else found.result
        self.is_direct = layer.is_channelwise and layer.is_disjoint
        self.is_early &= self.output.dtype == found.result.dtype and not self.is_direct

    def _activated(self, cell: Any, channel: PrimExpr, places: Sequence[PrimExpr] = ()) -> Stmt:
        """Take a total through an epilogue that does not depend on its place."""
        found = self.found
        at = [self.image, channel, *(places or [_ZERO] * len(found.layer.positions))]

        def kept(node: Any) -> Any:
            is_store = isinstance(node, tir.BufferStore)
            return assigned(cell, op.cast(node.value, cell.dtype)) if is_store else None

        return rewrite(finished(found.result, found.epilogue, cell, at), kept)

    def _in_pairs(self, vectors: Any, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        """Run over some vectors in pairs, of which one hides the latencies of the other."""
        width, lane = 2 * self.plan.lanes, Var("lane", INT64)

        def pair(number: PrimExpr) -> Stmt:
            return loop_over(
                lane, width, ForKind.VECTORIZED, body(op.minimum(number * width, self.room) + lane)
            )

        return serial("pair", _covering(vectors, 2), pair)

    def _buffer(self, name: str, *shape: Any) -> Buffer:
        *planes, length = (simplify_index(op.cast(each, INT64)) for each in shape)
        line = self.machine.line_bytes // self.layer.itemsize
        # Planes that are an odd number of lines apart use all sets of a cache.
        if isinstance(length, tir.IntImm):
            length = tir.const((-(-length.value // line) | 1) * line, INT64)
        return _WRITER.buffer(name, *planes, length, dtype=str(self.found.result.dtype))

    def tasks(self) -> Stmt:
        count = simplify_index(op.cast(math.prod(self.extents), INT64))
        if self.is_direct:
            body = self._over_band([self.count, *self.width], self._pooled)
        else:
            body = self._through_copy()
        loop = loop_over(self.task, count, ForKind.PARALLEL, body)
        loop = loop.replace(annotations={LEAST_PARALLEL_STORES: self.plan.least_stores})
        return guarded(all_of(*(each > 0 for each in self.found.layer.positions)), loop)

    def _pooled(self, row: PrimExpr, left: PrimExpr) -> Stmt:
        """Compute a vector from the image itself. A copy gains nothing if a pixel has one use."""
        found, (down, across) = self.found, self.windows
        if not self.machine.has_mask_registers:
            left = self._overlapping(left)

        def pixel(row: PrimExpr, lane: Any, tap: int, column: int) -> Any:
            y, x = self._in_image([row, left + lane])
            at = y * down.stride + tap * down.dilation, x * across.stride + column * across.dilation
            return found.image.at([self.image, self.group, *at])

        def total(lane: PrimExpr) -> PrimExpr:
            taps = product(range(down.taps), range(across.taps))
            terms: list[PrimExpr] = [pixel(row, lane, *at) for at in taps]
            if found.is_sum:
                return reduce(op.add, terms, tir.const(0, found.result.dtype))
            return reduce(op.maximum, terms)

        # The CPU's own prefetcher does not follow columns.
        step = max(self.machine.line_bytes // (self.layer.itemsize * across.stride), 1)
        ahead = product(range(0, self.plan.lanes, step), range(down.taps))
        hints = (tir.Evaluate(prefetch(pixel(row + self.count, *at, 0), 2)) for at in ahead)
        return tir.sequence(*hints, self._stored(self.group, total, row, left))

    def _through_copy(self) -> Stmt:
        plan = self.plan
        tiles = -(-self.layer.outputs // plan.channels)
        share = -(-tiles // plan.parts)
        own = op.minimum(share, tiles - self.part * share) if tiles % plan.parts else share
        if self.layer.is_channelwise:
            stacks = _covering(self.count, plan.vectors), _covering(self.width[0], plan.lanes)
            work = _grid("stack", stacks, self._stack)
        else:
            work = serial("tile", own, lambda tile: self._channels(self.part * share + tile))
        return _allocated(self.pixels, _grid("plane", self.planes[:-1], self._gathered), work)

    def _vector(self, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        return loop_over(
            lane := Var("lane", INT64), self.plan.lanes, ForKind.VECTORIZED, body(lane)
        )

    def _flat(self, places: Sequence[Any]) -> Any:
        return sum(at * pitch for at, pitch in zip(places, self.pitches, strict=True))

    def _clamped(self, start: PrimExpr, most: PrimExpr) -> PrimExpr:
        """Restate the limits of a place, which may be too hard to prove if the pitch is open."""
        return (
            op.maximum(op.minimum(start, most), 0)
            if op.constant_of(op.cast(most, INT64)) is None
            else start
        )

    def _in_image(self, places: Sequence[PrimExpr]) -> list[PrimExpr]:
        """Give the position of a place in the band."""
        return [*self.slice, self.top + places[0], *(self.left + x for x in places[1:])]

    def _unmerged(self, places: Sequence[PrimExpr]) -> Sequence[PrimExpr]:
        positions = self.found.layer.positions
        return places if len(places) == len(positions) else digits(places[0], positions)

    def _over_band(
        self, extents: Sequence[Any], body: Callable[..., Stmt], *, overruns: bool = False
    ) -> Stmt:
        """Give loops over any rows and the vectors that cover them, in which masks are constant.

        `body` takes a vector's place. If it `overruns` into the next row, it must do so first.
        """
        (*rows, length), lanes = extents, self.plan.lanes
        strips, strip = _covering(length, lanes), Var("strip", INT64)
        count = op.constant_of(strips)
        if not (rows and self.machine.has_masked_moves) or (count or 0) > _MOST_STRIPS:
            # Lowering finds the interior of such rows.
            return _grid("at", [*rows, strips], lambda *at: body(*at[:-1], at[-1] * lanes))
        if count:
            across = partial(loop_over, strip, count, ForKind.UNROLLED)
            return serial("row", rows[0], lambda row: across(body(row, strip * lanes)))
        left = (strips - 1 - strip if overruns else strip) * lanes
        return loop_over(strip, strips, body=serial("row", rows[0], lambda row: body(row, left)))

    def _gathered(self, member: PrimExpr, *offsets: PrimExpr) -> Stmt:
        """Fill a channel's planes, for a tap across the slices and a phase of the rows."""
        found, layer, plan = self.found, self.layer, self.plan
        channel, phase = self.group * layer.inputs + member, Var("phase", INT64)
        steps = [*(each.dilation for each in self.slices), 1, 1]

        def source(places: Sequence[PrimExpr], phase: PrimExpr) -> list[PrimExpr]:
            terms = zip(
                self._in_image(places), (*offsets, phase), steps, layer.windows, strict=False
            )
            return [at * e.stride + offset * step - e.before for at, offset, step, e in terms]

        def tests(indices: Sequence[PrimExpr]) -> list[PrimExpr]:
            terms = zip(indices, layer.sizes, layer.windows, strict=True)
            return [all_of(*[at >= 0] * bool(e.before), at < size) for at, size, e in terms]

        def pixel(channel: PrimExpr, indices: Sequence[PrimExpr]) -> Any:
            return found.image.at([self.image, channel, *self._unmerged(indices)])

        def written(start: PrimExpr, value: Callable[[PrimExpr], PrimExpr] | None = None) -> Stmt:
            def element(lane: PrimExpr) -> Stmt:
                cell = self.pixels[(member, *offsets, phase, start + lane)]
                return assigned(cell, value(lane) if value else found.fill)

            loop = loop_over(phase, self.planes[-1], ForKind.UNROLLED, self._vector(element))
            return tir.with_fresh_definitions(loop)

        def vector(*corner: PrimExpr) -> Stmt:
            def padded(lane: PrimExpr) -> PrimExpr:
                indices = source([*corner[:-1], corner[-1] + lane], phase)
                return if_then_else(tests(indices)[-1], pixel(channel, indices), found.fill)

            start = self._flat(corner)
            if (
                self.machine.has_masked_moves
            ):  # Otherwise lowering must see where a row's inside is.
                start = self._clamped(start, self.room + reach(self.windows[0]) * plan.pitch)
            body = written(start, padded)
            if not corner[1:]:
                return body
            # The CPU's own prefetcher follows neither columns nor short bands.
            later = channel + 1, source(corner, _ZERO)
            if layer.inputs == 1:
                later = channel, source([corner[0] + self.count, corner[1]], _ZERO)
            body = tir.sequence(tir.Evaluate(prefetch(pixel(*later), 2)), body)
            return tir.IfThenElse(all_of(*tests(source(corner, _ZERO))[:-1]), body, written(start))

        # The rows of a stack that are dropped must hold no subnormals, which slow a sum down.
        if layer.is_channelwise and found.is_sum:
            rows = _covering(self.count, plan.vectors) * plan.vectors + reach(self.windows[0])
        else:
            rows = self.count + reach(self.windows[0])
        return tir.sequence(
            self._over_band([rows, *self.row], vector, overruns=not layer.is_channelwise),
            serial("slack", self.slack, lambda at: written(rows * plan.pitch + at * plan.lanes)),
        )

    def _stored(
        self, channel: PrimExpr, total: Callable[[PrimExpr], PrimExpr], *corner: PrimExpr
    ) -> Stmt:
        """Finish a vector of totals, which `total` gives by the lane."""

        def element(lane: PrimExpr) -> Stmt:
            places = [*corner[:-1], corner[-1] + lane]
            at = [self.image, channel, *self._unmerged(self._in_image(places))]
            if self.is_early:
                store = assigned(self.output[tuple(at)], total(lane))
            else:
                store = finished(self.found.result, self.found.epilogue, total(lane), at)
            return guarded(places[-1] < [self.count, *self.width][-1], store)

        return self._vector(element)

    def _overlapping(self, left: PrimExpr) -> PrimExpr:
        """Move the last vector of a row back, so that it needs no mask."""
        return op.minimum(left, op.maximum(self.width[0] - self.plan.lanes, 0))

    def _channels(self, tile: PrimExpr) -> Stmt:
        """Compute a few output channels of a band. The last tile may overlap the one before."""
        layer, plan = self.layer, self.plan
        start = new = tile * plan.channels
        if layer.outputs % plan.channels:
            start = op.minimum(new, layer.outputs - plan.channels)
        extents, first = [self.count, *self.width], self.group * layer.outputs
        shift = simplify_index(new - start)

        def stored(channel: PrimExpr, *corner: PrimExpr) -> Stmt:
            if corner[1:] and not self.machine.has_mask_registers:
                corner = corner[0], self._overlapping(corner[1])
            at = self._clamped(self._flat(corner), self.room)
            return self._stored(
                first + new + channel, lambda x: self.totals[shift + channel, at + x], *corner
            )

        def row(k: PrimExpr) -> Stmt:
            stores = self._over_band(extents, partial(stored, k))
            if not self.is_early:
                return stores
            end = op.minimum(vectors * plan.lanes, self.room + plan.lanes)
            return tir.sequence(
                # The last pair may take one vector more, which must not hold slow subnormals.
                self._vector(lambda x: assigned(self.totals[shift + k, end + x], self.found.fill)),
                self._in_pairs(
                    vectors, lambda x: self._activated(self.totals[shift + k, x], first + new + k)
                ),
                stores,
            )

        def wide_tile(at: PrimExpr) -> Stmt:
            hints = self._prefetches(tile, first + start, at * plan.vectors * plan.lanes)
            return tir.sequence(hints, self._tile(first + start, at * plan.vectors, plan.vectors))

        vectors = simplify_index(self._flat([each - 1 for each in extents]) // plan.lanes + 1)
        wide, rest = vectors // plan.vectors, vectors % plan.vectors
        return _allocated(
            self.totals,
            serial("wide", wide, wide_tile),
            serial("rest", rest, lambda at: self._tile(first + start, vectors - 1 - at, 1)),
            serial("channel", plan.channels - shift, row),
        )

    def _prefetches(self, tile: PrimExpr, channel: PrimExpr, place: PrimExpr) -> Stmt:
        """Fetch about where a tile will be stored, and its share of the next band of one axis.

        The copies before and after the tiles have no work of their own to hide a miss behind.
        """
        layer, plan, window = self.layer, self.plan, self.windows[-1]
        line = self.machine.line_bytes // layer.itemsize
        lines = -(-plan.vectors * plan.lanes // line)

        def output(row: PrimExpr, step: PrimExpr) -> Stmt:
            at = self._unmerged(self._in_image([*[_ZERO] * len(self.width), place + step * line]))
            return tir.Evaluate(prefetch(self.output[(self.image, channel + row, *at)], 1))

        def pixels(member: PrimExpr, step: PrimExpr) -> Stmt:
            at = self._unmerged([(self.top + self.count + place) * window.stride + step * line])
            source = self.group * layer.inputs + tile * share + member
            pixel: Any = self.found.image.at([self.image, source, *at])
            return tir.Evaluate(prefetch(pixel, 2))

        share = -(-layer.inputs // -(-layer.outputs // plan.channels))
        ahead = None if self.width else _grid("ahead", [share, lines * window.stride], pixels)
        return tir.sequence(_grid("ahead", [plan.channels, lines], output), ahead)

    def _tile(self, channel: PrimExpr, vector: PrimExpr, vectors: int) -> Stmt:
        """Compute some vectors that follow each other, in several output channels."""
        found, layer, plan = self.found, self.layer, self.plan
        start = op.minimum(vector * plan.lanes, self.room)  # As `_clamped` does.

        depth = [each.taps for each in layer.windows]
        # A long loop over the channels goes inside, where it only steps two pointers.
        # LLVM starts the loads of the next tap early, and spills if no register is free for them.
        has_room = (plan.channels + 1) * vectors + 1 < self.machine.vector_registers
        is_unrolled = has_room and depth[-1] * plan.channels * vectors <= _MOST_UNROLLED
        inner = len(depth) - is_unrolled if layer.inputs >= max(depth) else 0
        depth.insert(inner, layer.inputs)

        def term(row: Var, lane: Var, *reduced: Var) -> Stmt:
            member, taps = reduced[inner], [*reduced[:inner], *reduced[inner + 1 :]]
            pairs = [
                (t * e.dilation, e.stride) for t, e in zip(taps[-2:], self.windows, strict=True)
            ]
            place = start + lane + self._flat([shift // stride for shift, stride in pairs])
            value = self.pixels[(member, *taps[:-2], *(a % b for a, b in pairs), place)]
            if found.weight:
                merged = [_ZERO] * (len(found.layer.windows) - len(taps))
                value = value * found.weight.at([channel + row, member, *taps, *merged])
            return assigned(self.totals[row, start + lane], value)

        kinds = [ForKind.UNROLLED, ForKind.VECTORIZED]
        if is_unrolled:
            kinds.insert(0, ForKind.UNROLLED)
        extents = [plan.channels, vectors * plan.lanes, *depth]
        sums, maxima = (len(depth), 0) if found.is_sum else (0, len(depth))
        return _WRITER.stage(f"tile{vectors}", extents, term, sums, maxima, kinds)

    def _stack(self, stack: PrimExpr, strip: PrimExpr) -> Stmt:
        """Compute a vector in each of several rows, and load each row of pixels once for all."""
        found, plan, (down, across) = self.found, self.plan, self.windows
        held = _WRITER.buffer("held", plan.vectors, plan.lanes, dtype=str(found.result.dtype))
        top, left = stack * plan.vectors, self._overlapping(strip * plan.lanes)
        corner, count = top * plan.pitch + left, plan.vectors + plan.vectors % 2
        totals = _WRITER.buffer("totals", count * plan.lanes, dtype=str(held.dtype))
        combine = op.add if found.is_sum else op.maximum
        users: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for row, tap in product(range(plan.vectors), range(down.taps)):
            users[divmod(row * down.stride + tap * down.dilation, down.stride)].append((row, tap))

        def swept(columns: Sequence[Any], lane: PrimExpr) -> Stmt:
            """Add the terms of some columns of taps. A pool first combines those of each row."""
            statements = []
            for (source, phase), uses in sorted(users.items()):
                place = corner + source * plan.pitch + lane
                part, updates = Var("part", held.dtype), []
                shifts, stride = (each * across.dilation for each in columns), across.stride
                row_of = (self.pixels[0, phase, e % stride, place + e // stride] for e in shifts)
                value = reduce(combine, row_of)
                for row, tap in uses:
                    term: PrimExpr = part
                    if found.weight:
                        at = [self.group, _ZERO, tir.const(tap, INT64), *columns]
                        term = term * found.weight.at(at)
                    if tap or found.is_sum:
                        term = combine(held[row, lane], term)
                    updates.append(assigned(held[row, lane], term))
                statements.append(tir.LetStmt(part, value, tir.sequence(*updates)))
            return tir.sequence(*statements)

        def each_row(body: Callable[[PrimExpr, PrimExpr], Stmt]) -> Stmt:
            row = Var("row", INT64)
            return loop_over(row, plan.vectors, ForKind.UNROLLED, self._vector(partial(body, row)))

        def stored(row: PrimExpr) -> Stmt:
            return self._stored(self.group, lambda x: totals[row * plan.lanes + x], top + row, left)

        if found.weight:
            work = serial("tap", across.taps, lambda tap: self._vector(partial(swept, [tap])))
        else:
            work = self._vector(partial(swept, range(across.taps)))
        zeroed = [each_row(lambda *at: assigned(held[at], tir.const(0, held.dtype)))]
        # The loop over the rows would keep `held` out of registers, so it reads a copy.
        kept = each_row(lambda row, x: assigned(totals[row * plan.lanes + x], held[row, x]))
        if self.is_early:
            spare = self._vector(
                lambda x: assigned(totals[plan.vectors * plan.lanes + x], found.fill)
            )
            pairs = self._in_pairs(count, lambda x: self._activated(totals[x], self.group))
            kept = tir.sequence(kept, *[spare] * (count - plan.vectors), pairs)
        rows = serial("row", simplify_index(op.minimum(plan.vectors, self.count - top)), stored)
        return _allocated(totals, _allocated(held, *zeroed * found.is_sum, work, kept), rows)
