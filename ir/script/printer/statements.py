"""TIR's statements and functions as lines."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from ... import tir
from ...base import structural_equal
from ...tir import Block, BlockRealize, Buffer, For, ForKind, IterVar, PrimFunc, Stmt, Var, op
from ...type import PrimType, TupleType
from ..tir.entry import undefined_variables
from ..tir.frames import is_root_like, needs_root
from .core import Printer, call, write
from .expressions import (
    bounds,
    define_buffer,
    domain_text,
    element,
    has_own_pointer,
    region_text,
    tir_call,
    type_text,
    typed,
)
from .layout import quote
from .names import identifier

__all__: list[str] = []

_LOOPS = ("serial", "parallel", "vectorized", "unroll", "thread_binding")
_AXES = {0: "spatial", 2: "reduce", 3: "scan", 4: "opaque"}
_REMAPPED = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}
_WRAPPERS = (tir.LetStmt, tir.AssertStmt, tir.AttrStmt, tir.Allocate, tir.DeclBuffer)


@write.register
def _fragment(statement: Stmt, printer: Printer, name: str | None = None) -> None:
    _Writer(printer).body(statement)
    printer.declare_at(0)
    printer.imports.clear()


@write.register
def _window(match: tir.MatchBufferRegion, printer: Printer, name: str | None = None) -> None:
    _Writer(printer).window(match)
    printer.declare_at(0)
    printer.imports.clear()


@write.register
def _function(function: PrimFunc, printer: Printer, name: str | None = None) -> None:
    symbol = function.get_attr("global_symbol")
    if name is None:
        name = spelled = identifier(printer.options.name or str(symbol or "main"))
    else:
        spelled = printer.members[name]
    hidden_root = _hides_root(function.body, printer)
    options = {
        "private": "True" if symbol is None else None,
        "name": quote(name) if name != spelled else None,
        "root_block": "False" if needs_root(function.body) else None,
        "check_well_formed": "False" if undefined_variables(function) else None,
    }
    decorator = printer.qualified("tir", "prim_func")
    printer.line(f"@{call(decorator, **options) if any(options.values()) else decorator}")
    writer = _Writer(printer, function)
    with printer.names.scope():
        parameters, to_match = _parameters(function, printer)
        is_void = isinstance(function.ret_type, TupleType)
        result = "" if is_void else f" -> {printer.text(function.ret_type)}"
        printer.line(f"def {spelled}({', '.join(parameters)}){result}:", function)
        with printer.indented():
            top = len(printer.lines)
            attributes = function.attrs
            if symbol == name:
                attributes = attributes.without("global_symbol")
            if attributes:
                printer.line(tir_call(printer, "func_attr", printer.text(attributes)))
                top += not printer.declarations
            for handle, buffer in to_match.items():
                writer.declare("match_buffer", buffer, printer.text(handle))
            body = function.body
            if hidden_root and isinstance(body, BlockRealize):
                printer.line(f"# with {tir_call(printer, 'block', quote('root'))}:")
                for buffer in body.block.alloc_buffers:
                    writer.declare("alloc_buffer", buffer)
                body = body.block.body
            writer.body(body)
            printer.declare_at(top)


def _hides_root(body: Stmt, printer: Printer) -> bool:
    """Tell whether the body is just the root block that the parser would add."""
    if not (isinstance(body, BlockRealize) and is_root_like(body) and printer.options.syntax_sugar):
        return False
    block = body.block
    if block.reads or block.writes or block.match_buffers or block.annotations or block.init:
        return False
    if printer.is_marked(body) or printer.is_marked(block) or block.name_hint != "root":
        return False
    always = op.is_constant(body.predicate, 1)
    return always and (bool(block.alloc_buffers) or needs_root(block.body))


def _parameters(function: PrimFunc, printer: Printer) -> tuple[list[str], dict[Var, Buffer]]:
    """Format the parameters, and give the buffers that are left for `T.match_buffer`."""
    to_match = dict(function.buffer_map)
    used = set(tir.variables_in(function.body))
    elsewhere = [variable for buffer in to_match.values() for variable in tir.variables_in(buffer)]
    used.update(elsewhere)
    elsewhere += function.params
    texts = []
    for parameter in function.params:
        buffer = to_match.get(parameter)
        unused = parameter not in used and parameter.type_annotation is None
        if buffer and unused and printer.options.syntax_sugar and _stands_alone(buffer, elsewhere):
            name, description = define_buffer(printer, to_match.pop(parameter), show_dtype=True)
            texts.append(f"{name}: {tir_call(printer, 'Buffer', description)}")
        else:
            name = printer.marked(printer.names.define(parameter, parameter.name), parameter)
            texts.append(f"{name}: {type_text(printer, parameter)}")
    return texts, to_match


def _stands_alone(buffer: Buffer, variables: list[Var]) -> bool:
    """Tell whether Python can evaluate a buffer as an annotation, where nothing is declared yet."""
    sizes = (*buffer.shape, *buffer.strides, buffer.elem_offset)
    is_shared = sum(variable is buffer.data for variable in variables) > 1
    is_constant = all(isinstance(size, tir.IntImm) for size in sizes)
    return is_constant and has_own_pointer(buffer) and not is_shared


def _is_flat(statement: tir.SeqStmt) -> bool:
    odd = any(isinstance(item, tir.SeqStmt) or tir.is_nothing(item) for item in statement.seq)
    return len(statement) > 1 and not odd


class _Writer:
    def __init__(self, printer: Printer, function: PrimFunc | None = None) -> None:
        self.printer = printer
        self.function = function
        self.loops: dict[Var, For] = {}

    def call(self, name: str, /, *arguments: str, **keywords: str | None) -> str:
        return tir_call(self.printer, name, *arguments, **keywords)

    def define(self, variable: Var) -> str:
        return self.printer.marked(self.printer.names.define(variable, variable.name), variable)

    def declare(self, how: str, buffer: Buffer, *leading: str, **options: Any) -> None:
        name, description = define_buffer(self.printer, buffer, **options)
        self.printer.line(f"{name} = {self.call(how, *leading, description)}")

    def window(self, match: tir.MatchBufferRegion) -> None:
        source = match.source.buffer
        options = {"show_dtype": source.dtype != "float32", "usual_scope": source.scope()}
        self.declare(
            "match_buffer", match.buffer, region_text(self.printer, match.source), **options
        )

    def suite(self, header: str, body: Stmt, *nodes: Any) -> None:
        self.printer.line(f"{header}:", *nodes)
        with self.printer.indented():
            self.body(body)

    def body(self, statement: Stmt) -> None:
        """Write all of a scope. A definition that lasts to its end needs no indentation."""
        while True:
            if isinstance(statement, tir.SeqStmt) and _is_flat(statement):
                for item in statement.seq[:-1]:
                    self.statement(item)
                statement = statement.seq[-1]
            elif isinstance(statement, _WRAPPERS):
                statement = self.head(statement, concise=True)
            else:
                self.statement(statement)
                return

    def statement(self, node: Stmt) -> None:
        printer, text = self.printer, self.printer.text
        match node:
            case tir.BufferStore(buffer, value, indices, None):
                target = element(printer, buffer, printer.texts(indices))
                printer.line(f"{target} = {text(value)}", node)
            case tir.BufferStore(buffer, value, indices, predicate):
                method, arguments = f"{text(buffer)}.vstore", printer.texts((indices, value))
                printer.line(call(method, *arguments, predicate=text(predicate)), node)
            case For():
                self.loop(node)
            case BlockRealize():
                self.block(node.block, node)
            case Block():
                self.block(node, None)
            case tir.IfThenElse():
                self.branches(node)
            case tir.While(condition, body):
                self.suite(f"while {text(condition)}", body, node)
            case tir.Evaluate(value):
                printer.line(self.evaluation(value), node)
            case tir.SeqStmt(items):
                printer.line(f"with {self.call('sequence')}:", node)
                with printer.indented():
                    for item in items:
                        self.statement(item)
                    if not items:
                        printer.line("pass")
            case _ if isinstance(node, _WRAPPERS):
                with printer.names.scope():
                    body = self.head(node, concise=False)
                    with printer.indented():
                        self.body(body)
            case _:
                printer.line(text(node))

    def evaluation(self, value: tir.PrimExpr) -> str:
        if not (self.function and isinstance(value, tir.Call)):
            return self.call("evaluate", self.printer.text(value))
        if value.intrinsic == "ret" and [item.dtype for item in value.args] == [value.dtype]:
            declared = self.function.ret_type
            if not isinstance(declared, PrimType) or declared.dtype is value.dtype:
                return f"return {self.printer.text(value.args[0])}"
        return self.printer.text(value)

    def head(self, node: Any, *, concise: bool) -> Stmt:
        """Write a statement's own line, and give the body that is still to be written."""
        printer, text = self.printer, self.printer.text
        name, short, spelled = None, None, [node]
        match node:
            case tir.LetStmt(variable, value):
                bound, annotation = text(value), type_text(printer, variable)
                name = self.define(variable)
                opening = self.call("LetStmt", bound, annotation)
                short = f"{name}: {annotation} = {bound}"
            case tir.AssertStmt(condition, message):
                parts = printer.texts((condition, message))
                opening, short = self.call("Assert", *parts), f"assert {', '.join(parts)}"
            case tir.AttrStmt(subject, key, value):
                opening = self.call("attr", self.subject(subject), quote(key), text(value))
            case tir.Allocate(body=tir.DeclBuffer(buffer)) if self.is_plain_allocation(node):
                name, description = define_buffer(printer, buffer)
                opening = self.call("decl_buffer", description)
                spelled.append(node.body)
            case tir.Allocate(data, dtype, extents, condition, _, annotations):
                scope = data.type_annotation.storage_scope if data.type_annotation else "global"
                opening = self.call(
                    "allocate",
                    *printer.texts((extents, dtype, scope)),
                    condition=None if op.is_constant(condition, 1) else text(condition),
                    annotations=text(annotations) if annotations else None,
                )
                name = self.define(data)
            case _:
                name, description = define_buffer(printer, node.buffer, show_data=True)
                opening = self.call("decl_buffer", description)
        if concise:
            printer.line(short or (f"{name} = {opening}" if name else opening), *spelled)
        else:
            printer.line(f"with {opening} as {name}:" if name else f"with {opening}:", *spelled)
        body: Stmt = spelled[-1].body
        return body

    def subject(self, subject: Any) -> str:
        if isinstance(subject, tir.StringImm):
            return self.call("StringImm", quote(subject.value))
        if isinstance(subject, tir.IntImm):
            return self.call(subject.dtype, str(subject.as_attribute()))
        return self.printer.text(subject)

    def is_plain_allocation(self, node: Any) -> bool:
        buffer = node.body.buffer
        if node.annotations or buffer.strides or self.printer.names.get(buffer.data):
            return False
        return (
            buffer.data is node.buffer_var
            and buffer.dtype is node.dtype
            and has_own_pointer(buffer)
            and op.is_constant(node.condition, 1)
            and op.is_constant(buffer.elem_offset, 0)
            and structural_equal(buffer.shape, node.extents)
        )

    def branches(self, node: tir.IfThenElse) -> None:
        keyword, rest = "if", node.else_case
        while True:
            self.suite(f"{keyword} {self.printer.text(node.condition)}", node.then_case, node)
            if not isinstance(rest, tir.IfThenElse):
                break
            keyword, node, rest = "elif", rest, rest.else_case
        if rest is not None:
            self.suite("else", rest)

    def loop(self, loop: For) -> None:
        printer = self.printer
        nest = self.grid(loop) if printer.options.syntax_sugar else []
        if len(nest) > 1:
            source = self.call("grid", *printer.texts(inner.extent for inner in nest))
        else:
            nest, source = [loop], self.loop_source(loop)
        with printer.names.scope():
            self.loops.update((inner.loop_var, inner) for inner in nest)
            names = ", ".join(self.define(inner.loop_var) for inner in nest)
            self.suite(f"for {names} in {source}", nest[-1].body, *nest)

    def grid(self, loop: Stmt) -> list[For]:
        nest: list[For] = []
        while isinstance(loop, For) and loop.kind is ForKind.SERIAL and not loop.annotations:
            variable = loop.loop_var
            usual = type(variable) is Var and variable.dtype is loop.extent.dtype
            rectangular = not tir.uses_any(loop.extent, {outer.loop_var for outer in nest})
            if not (usual and rectangular and op.is_constant(loop.min, 0)):
                break
            if self.printer.is_marked(loop):  # On a line of its own, it can be told apart.
                break
            nest.append(loop)
            loop = loop.body
        return nest

    def loop_source(self, loop: For) -> str:
        printer, dtype = self.printer, loop.loop_var.dtype
        limits, thread = bounds(printer, loop.min, loop.extent), loop.thread_binding
        options = {
            "extent": None if limits else printer.text(loop.extent),
            "dtype": None if dtype is loop.extent.dtype else quote(dtype),
            "thread": None if thread is None else quote(thread.thread_tag),
            "annotations": printer.text(loop.annotations) if loop.annotations else None,
        }
        limits = limits or [printer.text(loop.min)]
        if loop.kind is ForKind.SERIAL and not any(options.values()):
            return call("range", *limits)
        return self.call(_LOOPS[loop.kind], *limits, **options)

    def block(self, block: Block, realize: BlockRealize | None) -> None:
        printer = self.printer
        opening = self.call("block", quote(block.name_hint), no_realize=None if realize else "True")
        printer.line(f"with {opening}:", block, realize or block)
        with printer.indented():
            self.axes(block, realize)
            if realize and not op.is_constant(realize.predicate, 1):
                printer.line(self.call("where", printer.text(realize.predicate)))
            # Regions come first, as in TVM, unless they mention what the block itself defines.
            own = {*block.alloc_buffers, *(match.buffer for match in block.match_buffers)}
            late = any(region.buffer in own for region in (*block.reads, *block.writes))
            if not late:
                self.regions(block)
            if block.annotations:
                printer.line(self.call("block_attr", printer.text(block.annotations)))
            for buffer in block.alloc_buffers:
                self.declare("alloc_buffer", buffer)
            for match in block.match_buffers:
                self.window(match)
            if late:
                self.regions(block)
            if block.init is not None:
                self.suite(f"with {self.call('init')}", block.init)
            self.body(block.body)

    def regions(self, block: Block) -> None:
        for name, regions in (("reads", block.reads), ("writes", block.writes)):
            self.printer.line(self.call(name, *(region_text(self.printer, r) for r in regions)))

    def axes(self, block: Block, realize: BlockRealize | None) -> None:
        printer = self.printer
        given: Any = realize.iter_values if realize else [None] * len(block.iter_vars)
        for remaps, group in groupby(zip(block.iter_vars, given, strict=False), self.is_remap):
            pairs = list(group)
            if remaps and len(pairs) > 1:
                kinds = "".join(_REMAPPED[iterator.iter_type] for iterator, _ in pairs)
                loops = printer.text([value for _, value in pairs])
                names = ", ".join(self.define(iterator.var) for iterator, _ in pairs)
                source = self.call("axis.remap", quote(kinds), loops)
                printer.line(f"{names} = {source}", *(iterator for iterator, _ in pairs))
                continue
            for iterator, value in pairs:
                dtype, domain = iterator.dtype, iterator.dom
                source = self.call(
                    f"axis.{_AXES.get(iterator.iter_type, 'opaque')}",
                    domain_text(printer, domain),
                    *([] if value is None else [typed(printer, value, dtype)]),
                    dtype=None if dtype is domain.extent.dtype else quote(dtype),
                )
                printer.line(f"{self.define(iterator.var)} = {source}", iterator)

    def is_remap(self, pair: tuple[IterVar, Any]) -> bool:
        iterator, value = pair
        loop = self.loops.get(value) if isinstance(value, Var) else None
        if loop is None or iterator.iter_type not in _REMAPPED or iterator.dtype is not value.dtype:
            return False
        return self.printer.options.syntax_sugar and structural_equal(iterator.dom, loop.range)
