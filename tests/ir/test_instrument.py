import re

import pytest

import tirjit
from tirjit import instrument, tir
from tirjit.error import InvalidTypeError, InvalidValueError, PassError
from tirjit.ir import transform
from tirjit.ir.instrument import PassRecorder, PassTimingInstrument, pass_instrument
from tirjit.transform import PassContext, Sequential, module_pass


def holding(value):
    return tirjit.IRModule({"main": tir.PrimFunc([], tir.Evaluate(value))})


def giving(value, name):
    return module_pass(lambda mod, ctx: holding(value), name=name)


MODULE = holding(1)
BOTH = Sequential([giving(1, "same"), giving(2, "a/b")], name="both")
FAILING = module_pass(lambda mod, ctx: 1 / 0, name="failing")


@pass_instrument
class Log:
    def __init__(self, name, events, fails=None, allows=True):
        self.name, self.events, self.fails, self.allows = name, events, fails, allows

    def note(self, event):
        self.events.append(f"{self.name}.{event}")
        if event == self.fails:
            raise KeyError(event)
        return self.allows

    def enter_pass_ctx(self):
        self.note("enter")

    def exit_pass_ctx(self):
        self.note("exit")

    def should_run(self, mod, info):
        return self.note("should")

    def run_before_pass(self, mod, info):
        self.note("before")

    def run_after_pass(self, mod, info):
        self.note("after")


@pytest.mark.parametrize(
    ("fails", "expected", "kept"),
    [
        ("enter", "a.enter b.enter a.exit", 0),
        ("should", "a.should b.should a.exit b.exit c.exit", 3),
        ("before", "c.should a.before b.before a.exit b.exit c.exit", 3),
        ("after", "c.before a.after b.after a.exit b.exit c.exit", 3),
        ("exit", "c.after a.exit b.exit", 0),
    ],
)
def test_an_error_in_a_callback_ends_as_in_tvm(fails, expected, kept):
    events, outer = [], PassContext.current()
    context = PassContext(instruments=[Log("a", events), Log("b", events, fails), Log("c", events)])
    with pytest.raises(KeyError), context:
        giving(2, "p")(MODULE)
    assert " ".join(events).endswith(expected)
    assert len(context.instruments) == kept and PassContext.current() is outer


def test_all_are_asked_unless_the_pass_is_required():
    events = []
    instruments = [Log("a", events, allows=False), Log("b", events)]
    with PassContext(instruments=instruments, required_pass=["needed"]):
        events.clear()
        giving(2, "p")(MODULE), giving(2, "needed")(MODULE)
        assert events == ["a.should", "b.should", "a.before", "b.before", "a.after", "b.after"]


def test_instruments_can_be_overridden():
    events = []
    with PassContext(instruments=[Log("a", events)]) as context, context.configured({}):
        PassContext.current().override_instruments([Log("b", events)])
    assert events == ["a.enter", "a.exit", "b.enter", "b.exit"]
    assert isinstance(context.instruments[0], instrument.PassInstrument)


@pytest.mark.parametrize("instruments", [PassRecorder(), [PassRecorder]])
def test_a_misgiven_instrument_is_refused(instruments):
    with pytest.raises(InvalidTypeError):
        PassContext(instruments=instruments)


def test_the_recorder_follows_nesting_and_failures():
    with PassContext(instruments=[recorder := PassRecorder()]):
        with pytest.raises(ZeroDivisionError):
            Sequential([FAILING])(MODULE)
        BOTH(MODULE)
    assert [(r.name, r.depth, r.changed, bool(r.error)) for r in recorder.records] == [
        ("sequential", 0, False, True),
        ("failing", 1, False, True),
        ("both", 0, True, False),
        ("same", 1, False, False),
        ("a/b", 1, True, False),
    ]


def test_timing_leaves_out_what_instruments_take(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(transform, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    def wait(mod, *rest):
        now[0] += 1
        return mod

    slow = type("Slow", (), {"run_before_pass": wait, "run_after_pass": wait})()
    with PassContext(instruments=[slow, timing := PassTimingInstrument(), slow]):
        Sequential([module_pass(wait)] * 2)(MODULE)
        assert PassTimingInstrument.render() == timing.render()
    inner = "\twait: 1000000us [1000000us] (50.00%; 50.00%)\n"
    assert timing.render() == f"sequential: 2000000us [0us] (100.00%; 100.00%)\n{inner * 2}"
    with pytest.raises(InvalidValueError, match="no PassTimingInstrument"):
        PassTimingInstrument.render()


@pytest.mark.parametrize(
    ("printer", "expected"),
    [
        (instrument.PrintBeforeAll(), "both 1 same 1 a/b 1"),
        (instrument.PrintAfterAll(), "same 1 a/b 2 both 2"),
        (instrument.PassPrintingInstrument(["same"], ["a/b"]), "same 1 a/b 2"),
        (instrument.PrintDiffs(), "a/b a/b 1 2 both both 1 2"),
    ],
)
def test_printing(printer, expected, capsys):
    with PassContext(instruments=[printer]):
        BOTH(MODULE)
    assert (
        re.findall(r"both|same|a/b|(?<=evaluate\()\d", capsys.readouterr().out) == expected.split()
    )


def test_dumps_parse_back_and_a_refresh_spares_other_files(tmp_path):
    def dumped(**options):
        with PassContext(instruments=[instrument.DumpIR(tmp_path / "ir", **options)]):
            BOTH.passes[1](MODULE)
        return sorted(path.name for path in (tmp_path / "ir").iterdir())

    first = dumped()
    assert first == ["000_input.py", "001_a_b.diff", "001_a_b.py"]
    parsed = tirjit.script.from_source((tmp_path / "ir" / first[2]).read_text())
    tirjit.ir.assert_structural_equal(parsed, holding(2))
    assert dumped()[3:] == ["002_input.py", "003_a_b.diff", "003_a_b.py"]
    (tmp_path / "ir" / "mine.py").touch()
    assert dumped(refresh=True) == [*first, "mine.py"]
    (mine := tmp_path / "ir" / "001_a_b.py").write_text("# Mine now.\n")
    assert dumped(refresh=True)[:2] == ["001_a_b.py", "002_input.py"]
    assert mine.read_text() == "# Mine now.\n"


def test_a_malformed_result_is_laid_to_its_pass():
    with PassContext(instruments=[instrument.VerifyWellFormed()]):
        BOTH(MODULE)
        with pytest.raises(PassError, match="`careless`.*`stray` is not defined"):
            giving(tir.Var("stray", "int32"), "careless")(MODULE)
