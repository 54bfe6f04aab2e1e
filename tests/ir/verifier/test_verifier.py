import pytest

from tirjit import IRModule, tir
from tirjit.error import VerificationError
from tirjit.ir import GlobalVar, PrimType, Range, Span
from tirjit.ir.tir import const, sequence
from tirjit.ir.verifier import verify

n, i, x = tir.Var("n"), tir.Var("i"), tir.Var("x", "float32")
A = tir.decl_buffer([n, 4], name="A")
other = tir.decl_buffer([4], name="other")
view = tir.decl_buffer([4], "int32", "view", A.data)
SKIP = tir.Evaluate(0)
CALLEE = tir.PrimFunc([other, n], SKIP)


def loop(body, variable=i, extent=4):
    return tir.For(variable, 0, extent, tir.ForKind.SERIAL, body)


def block(values=(), iterators=(), predicate=True, reads=(), body=SKIP, **fields):
    return tir.BlockRealize(values, predicate, tir.Block(iterators, reads, [], "b", body, **fields))


def matching(shape, region, dtype="float32"):
    match = tir.MatchBufferRegion(tir.decl_buffer(shape, dtype, "window"), region)
    return block(match_buffers=[match])


def call(dtype, *arguments, name="callee"):
    return tir.Call(dtype, GlobalVar(name), arguments)


def check(code, **fields):
    body = code if isinstance(code, tir.Stmt) else tir.Evaluate(code)
    verify(IRModule({"main": tir.PrimFunc([A, x], body, **fields), "callee": CALLEE}))


MALFORMED = {
    "`i` is not defined": sequence(loop(tir.Evaluate(i)), tir.Evaluate(i)),
    "variable `i` is not": loop(SKIP, extent=i),
    "`i` is defined twice": tir.SeqStmt([loop(SKIP), loop(SKIP)]),
    "`n` is defined twice": tir.Let(n, 1, n),
    "`other` is not defined": sequence(block(alloc_buffers=[other]), tir.Evaluate(other[0])),
    "`other` is defined twice": block(alloc_buffers=[other, other]),
    "are int32 and int64": tir.Add(n, const(1, "int64")),
    "are float32 and float32x4": tir.Add(x, tir.Broadcast(x, 4)),
    "And cannot take": tir.And(n, n),
    "Add cannot take": tir.Add(A.data, A.data),
    "cannot be cast": tir.Cast("int32x4", n),
    "stored to `A` is int32": tir.BufferStore(A, n, [0, 0]),
    "must be float32x4": tir.BufferStore(A, x, [0, tir.Ramp(0, 1, 4)]),
    "indexed in 1": tir.BufferLoad(A, [0]),
    "index of `A` is float32": tir.BufferLoad(A, [0, x]),
    "2 and 4 lanes": tir.BufferLoad(A, [tir.Ramp(0, 1, 2), tir.Ramp(0, 1, 4)]),
    "must be boolx4": tir.BufferLoad(A, [0, tir.Ramp(0, 1, 4)], tir.Ramp(0, 1, 2) < 1),
    "condition is int32": tir.IfThenElse(n, SKIP),
    "condition is boolx2": tir.While(tir.Ramp(0, 1, 2) < n, SKIP),
    "condition is float32": block(predicate=x),
    "alternatives is int32": tir.Select(n > 0, x, n),
    "operand of Ramp": tir.Ramp(n, x, 4),
    "two or more": tir.Broadcast(x, 1),
    "constants below 2": tir.Shuffle([x, x], [2]),
    "value of `i` is float32": tir.LetStmt(i, x, SKIP),
    "bound of `i` is float32": loop(SKIP, extent=x),
    "loop variable `f`": loop(SKIP, tir.Var("f", "float32")),
    "no intrinsic `nonsense`": tir.Call("float32", "tir.nonsense", [x]),
    "`exp` takes 1": tir.Call("float32", "tir.exp", [x, x]),
    "`exp` cannot take": tir.Call("int32", "tir.exp", [n]),
    "`isnan` cannot take": tir.Call("float32", "tir.isnan", [x]),
    "`popcount` cannot take": tir.Call("float32", "tir.popcount", [x]),
    "`reinterpret` cannot take": tir.Call("int64", "tir.reinterpret", [x]),
    "`address_of` cannot take": tir.Call("handle", "tir.address_of", [x]),
    "`call_extern` cannot take": tir.Call("int32", "tir.call_extern", [n]),
    "0 iterator.*1 value": block([0]),
    "binding of the block": block([x], [tir.IterVar((0, 4), "v", 0)]),
    "not inside a BlockRealize": block().block,
    "2 dimension.*indexed in 3": block(reads=[tir.BufferRegion(A, [Range(1)] * 3)]),
    "negative extent -1": block(alloc_buffers=[tir.decl_buffer([-1])]),
    "negative extent -2": tir.Allocate(other.data, "float32", [-2], True, SKIP),
    "but 2 stride": block(alloc_buffers=[tir.decl_buffer([1], strides=[1, 1])]),
    "extent is 4, not 3": matching([3], A[0, 0:4]),
    "extent is 2, not 1": matching([4], A[0:2, 0:4]),
    "extent is n, not n . 1": matching([n + 1, 4], A[0:n, 0:4]),
    "fewer dimensions": matching([1, 1, 4], A[0, 0:4]),
    "one is int32": matching([4], A[0, 0:4], "int32"),
    "callee `missing`": call("void", name="missing"),
    "`callee` takes 2": call("void", A.data),
    "is handle, but is given int32": call("void", n, n),
    "is int32, but is given float32": call("void", A.data, x),
    "returns nothing": call("int32", A.data, n) + 1,
    "returns int32, but": sequence(tir.Evaluate(tir.ret(n)), tir.Evaluate(tir.ret(x))),
    "NoneType stands where a statement": loop(None),
    "Add stands where a statement": tir.SeqStmt([n + 1]),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_malformed_code_is_refused(message):
    with pytest.raises(VerificationError, match=f"in `main`.*{message}"):
        check(MALFORMED[message])


def test_what_is_unusual_but_well_formed_is_accepted_until_it_is_broken():
    let = tir.Let(i, n + 1, i * i)
    body = sequence(
        tir.BufferStore(view, let + let, [const(0, "uint8")]),
        tir.Evaluate(call("int32", A.data, const(1, "int64"))),
        matching([tir.Var("rows"), 4], A[1:n, 0:4]),
    )
    check(body)
    with pytest.raises(VerificationError, match="`i` is not defined"):
        check(sequence(body, tir.Evaluate(i)))


def test_the_declared_return_type_is_kept():
    check(tir.ret(x), ret_type=PrimType("float32"))
    with pytest.raises(VerificationError, match="returns float64"):
        check(tir.ret(x), ret_type=PrimType("float64"))


def test_some_parameter_must_determine_each_size():
    doubled = tir.decl_buffer([n * 2], name="doubled")
    verify(tir.PrimFunc([doubled, A], SKIP))
    verify(tir.PrimFunc([doubled, n], SKIP))
    with pytest.raises(VerificationError, match="determines the size `n` of `doubled`"):
        verify(tir.PrimFunc([doubled], SKIP))


def test_a_fault_is_shown_at_the_nearest_line_of_the_users():
    span = Span("kernel.py", 7, 4, 15, "    A[0, 0] = x")
    with pytest.raises(VerificationError, match=r"(?s)kernel.py:7: .*A\[0, 0\] = x\n +\^{11}"):
        check(tir.BufferStore(A, tir.Add(x, n), [0, 0], span=span))


def test_a_fault_is_found_at_the_bottom_of_a_deep_program():
    body = tir.Evaluate(i)
    for _ in range(5000):
        body = tir.LetStmt(tir.Var("v"), n, body)
    with pytest.raises(VerificationError, match="`i` is not defined"):
        check(body)
