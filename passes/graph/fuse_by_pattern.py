"""Groups of operators that match a pattern become functions of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...ir import relax, tir
from ...ir.error import InvalidTypeError
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax import Binding, DataflowBlock, Expr, Function, Var, VarBinding
from ...ir.relax.analysis import mentioned, udchain
from ...ir.relax.patterns import DFPattern, Match
from ...ir.relax.relations import with_sizes
from ...ir.relax.writes import Writes
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find, rewrite
from .binding import graphs_named
from .outlining import fused_name, outlined, outside_fusion

__all__ = ["FuseOpsByPattern", "FusionPattern", "PatternCheckContext"]


@dataclass(frozen=True)
class PatternCheckContext:
    """What the check of a `FusionPattern` is told of a match."""

    matched_expr: Expr
    annotated_expr: Mapping[str, Expr]
    matched_bindings: Mapping[Var, Expr]
    var_usages: Mapping[Var, list[Var]]
    """The variables of the dataflow block whose values use each variable."""
    value_to_bound_var: Mapping[Expr, Var]


@dataclass(frozen=True)
class FusionPattern:
    """A pattern, and the name that the `Composite` attribute of its matches gets."""

    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = None
    """Names for parts of the pattern, by which the two functions look up what they matched."""
    check: Callable[[PatternCheckContext], bool] | None = None
    attrs_getter: Callable[[Mapping[str, Expr]], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.pattern, DFPattern):
            raise InvalidTypeError("a fusion pattern takes a name, then a pattern of `relax.dpl`")


def FuseOpsByPattern(
    patterns: Iterable[FusionPattern | tuple[Any, ...]],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Iterable[str] | None = None,
) -> Pass:
    """Move each match in a dataflow block into a function with the attribute `Composite`.

    Earlier patterns go first. Without `bind_constants`, constants become arguments. With
    `annotate_codegen`, the function is wrapped in one whose `Codegen` is the pattern's name up to
    its first dot. A match stays if one of its inner values is used before its last binding.
    """
    listed = [p if isinstance(p, FusionPattern) else FusionPattern(*p) for p in patterns]
    entries: list[str | None] = [*(entry_functions or ())] or [None]

    def transform(module: IRModule, context: PassContext) -> IRModule:
        builder = relax.BlockBuilder(module)
        graphs = {key: f for entry in entries for key, f in graphs_named(module, entry).items()}
        for name, function in graphs.items():
            for pattern in listed:
                function = _Fuser(builder, pattern, bind_constants, annotate_codegen).run(function)
            builder.update_func(name, function)
        return builder.get()

    return Pass(transform, PassInfo(0, "FuseOpsByPattern"))


class _Block:
    """What is known of the variables of one dataflow block."""

    def __init__(self, block: DataflowBlock, writes: Writes) -> None:
        self.bindings = {each.var: each for each in block.bindings}
        self.places = {var: place for place, var in enumerate(self.bindings)}
        self.write_places = [at for at, b in enumerate(block.bindings) if writes.may_write(b.value)]
        """No binding may move past these."""
        self.users = udchain(block)
        self.variables = {each.value: each.var for each in block.bindings}
        self.free = {each.var for each in block.bindings if isinstance(each, VarBinding)}
        """Those that may yet join a group."""


class _Fuser:
    def __init__(
        self,
        builder: relax.BlockBuilder,
        pattern: FusionPattern,
        bind_constants: bool,
        annotate_codegen: bool,
    ) -> None:
        self._builder, self._pattern = builder, pattern
        self._bind_constants, self._annotate_codegen = bind_constants, annotate_codegen
        self._values: dict[Var, Expr] = {}
        self._mentions: Counter[Var] = Counter()

    def run(self, function: Function) -> Function:
        self._values = {each.var: each.value for each in find(function, VarBinding)}
        self._writes = Writes(self._builder.get(), function)
        self._mentions = Counter(find(function, Var))
        return rewrite(function, self._fused, before=outside_fusion("Composite"))

    def _fused(self, node: Node) -> Node | None:
        if not isinstance(node, DataflowBlock):
            return None
        block = _Block(node, self._writes)
        changes: dict[Var, list[Binding]] = {}
        # From the end, so that a pattern with optional parts takes the most that it can.
        for root in reversed(node.bindings):
            if root.var in block.free and isinstance(root.value, relax.Call | relax.TupleGetItem):
                changes |= self._changes(root, block)
        if not changes:
            return None
        return node.replace(
            bindings=[b for old in node.bindings for b in changes.get(old.var, [old])]
        )

    def _changes(self, root: Binding, block: _Block) -> dict[Var, list[Binding]]:
        start = Match(self._values.get, lambda var: self._mentions[var] - 1)
        for match in self._pattern.pattern.matches(root.var, start):
            inner = {root.var, *match.inner_variables()}
            if not inner <= block.free:
                continue
            group = [block.bindings[var] for var in sorted(inner, key=block.places.__getitem__)]
            users = (user for var in inner for user in block.users[var] if user not in inner)
            if any(block.places[user] < block.places[root.var] for user in users):
                continue
            first, last = block.places[group[0].var], block.places[root.var]
            if not _can_be_passed(group) or any(first <= at <= last for at in block.write_places):
                continue
            matched, named = match.expressions(), self._pattern.annotation_patterns or {}
            annotated = {name: matched[part] for name, part in named.items() if part in matched}
            values = {each.var: each.value for each in group}
            context = PatternCheckContext(
                root.value, annotated, values, block.users, block.variables
            )
            if self._pattern.check is None or self._pattern.check(context):
                block.free -= inner
                return {var: [] for var in inner} | {root.var: list(self._call(group, annotated))}
        return {}

    def _call(self, group: list[Binding], annotated: Mapping[str, Expr]) -> Iterator[Binding]:
        own = Counter(var for binding in group for var in find(binding, Var))
        outputs = [each.var for each in group[:-1] if self._mentions[each.var] > own[each.var]]
        outputs.append(group[-1].var)
        function, arguments = outlined(group, outputs, lambda constant: self._bind_constants)
        getter = self._pattern.attrs_getter
        attrs = {"Composite": self._pattern.name, **(getter(annotated) if getter else {})}
        callee = self._added(function.with_attrs(attrs), _name(group))
        held = (outputs[0] if len(outputs) == 1 else relax.Tuple(tuple(outputs))).struct_info
        call = relax.Call(callee, arguments, struct_info=held, span=group[-1].span)
        if len(outputs) == 1:
            yield VarBinding(outputs[0], call)
            return
        packed = relax.DataflowVar("fused", held)
        yield VarBinding(packed, call)
        for index, var in enumerate(outputs):
            yield VarBinding(var, relax.TupleGetItem(packed, index))

    def _added(self, function: Function, name: str) -> Expr:
        if not self._annotate_codegen:
            return self._builder.add_func(function, name)
        codegen = self._pattern.name.partition(".")[0]
        return self._builder.add_func(_wrapped(function, codegen), f"{name}_{codegen}")


def _can_be_passed(group: list[Binding]) -> bool:
    """Tell whether the types need nothing but sizes, which can be passed to the function."""
    types = (var.struct_info for binding in group for var in find(binding, Var))
    needed = (each for held in types if held is not None for each in mentioned(held))
    return not any(isinstance(each, Var) for each in needed)


def _name(group: list[Binding]) -> str:
    names = []
    for call in (each.value for each in group if isinstance(each.value, relax.Call)):
        callee = call.args[0] if relax.is_call(call, "relax.call_tir") else call.op
        own = callee.name if isinstance(callee, Op) else getattr(callee, "name_hint", "call")
        names.append(own.replace(".", "_"))
    return fused_name(names)


def _wrapped(composite: Function, codegen: str) -> Function:
    """Give a function that defines a composite one and calls it, as an outside compiler expects."""
    inner = composite.without_attr("Primitive")
    held: Any = inner.struct_info
    sizes = {each: each.renamed(each.name) for each in mentioned(held) if isinstance(each, tir.Var)}
    outer = with_sizes(held, sizes)
    params = tuple(Var(old.name, new) for old, new in zip(inner.params, outer.params, strict=True))
    local, output = Var("local_func", held), Var("output", outer.ret)
    call = relax.Call(local, params, struct_info=outer.ret)
    block = relax.BindingBlock((VarBinding(local, inner), VarBinding(output, call)))
    body = relax.SeqExpr((block,), output, outer.ret)
    return Function(params, body, outer.ret).with_attr("Codegen", codegen)
