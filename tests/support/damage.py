"""Damage good input at random, and see that nothing but tirjit's own errors comes out.

For a long run, from the `tests` folder: `python -m support.damage scripts --count 20000`.
"""

import argparse
import copy
import json
import random
import re
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import tirjit
from support.commands import GRAPH, MATMUL, SCALE
from support.fuzzer import Case, Fuzzer
from support.graphs import random_graph
from support.programs import RandomPrograms
from support.random_kernels import RandomKernel
from support.random_steps import STEPS, random_step
from tirjit.backends.library import container
from tirjit.backends.native.emit import emit_source
from tirjit.error import InternalError, PassError, TirjitError
from tirjit.ir import IRModule, assert_structural_equal
from tirjit.ir.verifier import verify
from tirjit.plugins import Phase
from tirjit.plugins.tuning.records import Record, Records
from tirjit.plugins.tuning.traces import portable
from tirjit.runtime import load_module
from tirjit.script import from_source
from tirjit.tir import PrimFunc, Schedule
from tirjit.tir.schedule import Trace

__all__ = ["READERS", "fuzz"]

LIBRARIES = Path(__file__).parents[1] / "backends" / "libraries"
TOKEN = re.compile(r'"[^"\n]*"|\d+\.\d+|[TRI]\.[\w.]+|\w+|[^\s\w]')
SPARE_TOKENS = re.findall(
    r"\S+",
    """None True ... 0 1 -1 2147483648 9223372036854775807 0.5 1e999 "" "x" "n" () [] {} "bool"
    "int8" "float16" "handle" "float32x4" "void" T R T.int64() T.handle T.Buffer R.Tensor
    R.Tensor() R.Object T.vectorized T.parallel T.unroll""",
)
SPARE_OPERATORS = ["+", "-", "*", "/", "//", "%", "<", "==", "<<", "&", " and ", ",", ":"]
SPARE_VALUES = [None, True, -1, 0, 1, 3, 2**70, 0.5, "", "x", "#0", "#99", "int8", "\ud800\n"]
SPARE_VALUES += [[], [[]], [None], [0, 0], {}, {"tuple": []}, {"float": "nan"}, {"name": "b0"}]
SPARE_VALUES += [{"variable": ["n", "int32"]}, {"lambda": [["i"], []]}, {"dict": {"a": None}}]
RARER_SYNTAX = """
@I.ir_module
class Module:
    @T.prim_func
    def step(a: T.handle, B: T.Buffer((8,), "float32")):
        T.func_attr({"tir.noalias": True})
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        count = T.decl_buffer((1,), "int32", scope="local")
        count[0] = 0
        assert n >= 8, "too short"
        while count[0] < 2:
            x: T.float32 = T.if_then_else(A[0] > 0.5, T.exp(A[1]), T.Cast("float32", count[0]))
            B[0:4] = A[4:8] * T.Broadcast(x, 4)
            count[0] += 1
        for i in T.vectorized(4):
            B[i + 4] = T.max(A[i], 0.5)

    @R.function
    def main(x: R.Tensor(("n",), "float32"), flag: R.Tensor((), "bool")):
        m = T.int64()
        y = R.call_tir(Module.step, (x,), out_sinfo=R.Tensor((8,), "float32"))
        if flag:
            z = R.reshape(y, R.shape([2, 4]))
        else:
            z = R.permute_dims(R.reshape(y, (4, 2)), axes=[1, 0])
        w = R.match_cast(z, R.Tensor((2, m), "float32"))
        pair = R.split(w, 2, axis=0)
        return (R.sum(pair[0], axis=[1], keepdims=True), R.nn.softmax(w, axis=-1))
"""


def damaged_text(rng, text):
    """Change a token, mostly for one of its own sort so that Python reads on, or move a line."""
    lines, tokens = text.splitlines(keepends=True), list(TOKEN.finditer(text))
    if rng.random() < 0.25:
        line = lines[place := rng.randrange(len(lines))]
        if rng.random() < 0.7:
            del lines[place]
        if rng.random() < 0.7:
            before = lines[place := rng.randrange(len(lines))]
            lines.insert(place, before[: -len(before.lstrip(" "))] + line.lstrip(" "))
        return "".join(lines)
    token = rng.choice([each for each in tokens if each[0] not in "()[],:=" or rng.random() < 0.05])
    alike = [each[0] for each in tokens if _sort_of(each[0]) == _sort_of(token[0])]
    spares = SPARE_OPERATORS if _sort_of(token[0]) == "sign" else SPARE_TOKENS
    return text[: token.start()] + rng.choice(rng.choice([alike, spares])) + text[token.end() :]


def _sort_of(token):
    sorts = {"number": r"\d", "string": '"', "word": r"[TRI]\.", "name": r"\w", "sign": ""}
    return next(sort for sort, start in sorts.items() if re.match(start, token))


def damaged_data(rng, data):
    """Replace, remove or repeat one value somewhere in JSON data."""
    holders = [root := [json.loads(json.dumps(data))]]
    places = []
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], dict | list) else []
    holder, key = rng.choice(places)
    if (draw := rng.random()) < 0.1 and holder is not root:
        del holder[key]
    elif draw < 0.15 and isinstance(holder, list):
        holder.insert(key, holder[key])
    else:
        other, other_key = rng.choice(places)
        holder[key] = copy.deepcopy(other[other_key] if draw < 0.35 else rng.choice(SPARE_VALUES))
    return root[0]


@cache
def good_script(number):
    rng = random.Random(number)
    makers = [
        lambda: rng.choice([GRAPH, MATMUL, SCALE]),
        lambda: RARER_SYNTAX,
        lambda: RandomKernel(rng).source,
        lambda: RandomPrograms(number).function().script(),
        lambda: random_graph(number, steps=4).script(),
    ]
    return makers[number % len(makers)]()


def scripts(rng, sample, folder):
    text = damaged_text(rng, good_script(sample))
    yield text
    program = from_source(text)
    printed = program.script()
    verify(program)
    try:
        assert_structural_equal(from_source(printed), program)
    except TirjitError as error:
        # An attribute may hold any Python object, and most have no spelling.
        if not re.search(r"<[\w.]+ ", printed):
            raise AssertionError("it does not parse back") from error
    lowered = tirjit.lower(program, first=Phase.GRAPH)
    for function in lowered.functions.values():
        if isinstance(function, PrimFunc):
            emit_source(function, "main")


@cache
def good_schedule(number):
    case, fuzzer = Case(number), Fuzzer()
    sch = Schedule(case.function, seed=number)
    for _ in range(8):
        fuzzer.take(sch, *random_step(sch, case.rng, tuple(STEPS)))
    return case, sch.trace.simplified().as_json()


def traces(rng, sample, folder):
    case, good = good_schedule(sample)
    steps = good["instructions"]
    if steps and rng.random() < 0.8:  # Most damage elsewhere is found before any step runs.
        place = rng.choices(range(len(steps)), [len(each["arguments"]) ** 2 for each in steps])[0]
        step = steps[place] | {"arguments": damaged_data(rng, steps[place]["arguments"])}
        text = json.dumps(good | {"instructions": [*steps[:place], step]})
    else:
        text = json.dumps(damaged_data(rng, good))
    yield f"{case.function.script()}\n{text}"
    trace, sch = Trace.from_json(text), Schedule(case.function, seed=0)
    compile(str(trace), "<trace>", "exec")
    trace.simplified().as_json()
    trace.apply_to_schedule(sch)
    sch.mod.script()


@cache
def good_record():
    module = IRModule({"main": from_source(MATMUL)})
    trace = portable(tirjit.auto_schedule(module), module)
    return module, Record("", "rules", trace, [], 0.5, 0.5)


def records(rng, sample, folder):
    """No record may stop a build, even with one of our errors."""
    module, record = good_record()
    with Records(folder) as store:
        store.add_best(module["main"], record)
        (path,) = folder.glob("best/*.json")
        path.write_text(text := json.dumps(damaged_data(rng, json.loads(path.read_text()))))
        yield text
        try:
            tirjit.lower(module, first=Phase.GRAPH)
        except TirjitError as error:
            raise AssertionError("a record stopped the build") from error


def libraries(rng, sample, folder):
    """Write a wrong manifest with a right checksum. Its code is trusted, so it is never called."""
    with open(LIBRARIES / rng.choice(["graph-1.tirjit", "kernels-1.tirjit"]), "rb") as file:
        manifest, arrays = container.unpack(file)
    manifest = damaged_data(rng, manifest)
    yield json.dumps(manifest)
    with open(path := folder / "library", "wb") as file:
        container.pack(file, manifest if isinstance(manifest, dict) else {}, arrays)
    if rng.random() < 0.1:
        content = bytearray(path.read_bytes())
        content[rng.randrange(48)] = rng.randrange(256)
        path.write_bytes(content)
    module = load_module(path)
    repr(module), module.get_source()
    module.export_library(folder / "again")


READERS = {reader.__name__: reader for reader in (scripts, traces, records, libraries)}
"""Each yields its damaged input, for the report, and then reads it."""


def fuzz(reader, seeds):
    """Count the inputs that were read and refused, and give a report for each place that broke."""
    outcomes, faults = Counter(), {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            reading = READERS[reader](random.Random(seed), seed // 10, Path(folder))
            given = next(reading)
            try:
                next(reading, None)
                outcomes["read"] += 1
            except Exception as error:
                # The pipeline words a crash in a pass as a `PassError`, but it is still our fault.
                is_ours = isinstance(error, TirjitError)
                if is_ours and not isinstance(error, InternalError | PassError):
                    outcomes["refused"] += 1
                    continue
                place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                report = f"==== seed {seed}\n{given}\n{traceback.format_exc(-4)}"
                faults.setdefault((place.filename, place.lineno), report)
    return outcomes, list(faults.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    outcomes, faults = fuzz(options.reader, range(options.first, options.first + options.count))
    print(*faults, dict(outcomes), sep="\n")
    raise SystemExit(bool(faults))
