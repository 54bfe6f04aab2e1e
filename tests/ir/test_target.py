import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import tirjit
from tirjit.target import Target


def test_strings_and_dictionaries_say_the_same():
    target = Target("llvm -mcpu=skylake --num-cores 2 -mattr=+avx2,+fma -fast-math")
    options = {"mcpu": "skylake", "num-cores": 2, "mattr": ["+avx2", "+fma"], "fast-math": True}
    assert (target.kind.name, target.mcpu, dict(target.attrs)) == ("llvm", "skylake", options)
    assert target == Target({"kind": "llvm", **options}) == Target(str(target)) != Target("llvm")
    assert pickle.loads(pickle.dumps(target)) == target


def test_spellings_of_this_cpu():
    assert Target("cpu") == Target.from_device(tirjit.cpu(0)) == Target('{"kind": "llvm"}')
    assert tirjit.device("llvm -mcpu=x") == tirjit.device("cpu:0") == tirjit.cpu()
    assert tirjit.device(Target("llvm"), 1) == tirjit.cpu(1)
    assert Target("llvm", host="c").host.kind.name == "c"


def test_current_target_nests_and_belongs_to_its_thread():
    with Target("c") as outer:
        with Target("interpreter") as inner, ThreadPoolExecutor(1) as pool:
            assert Target.current() is Target.of(None) is inner
            assert pool.submit(Target.current).result() is None
        assert Target.current() is outer
    with pytest.raises(ValueError, match="no current target"):
        Target.current(allow_none=False)


@pytest.mark.parametrize("text", ["", "llvm mcpu", "llvm -mcpu='", "{", {}, 3])
def test_malformed_target_is_refused(text):
    with pytest.raises(tirjit.TVMError, match="target"):
        Target(text)


@pytest.mark.parametrize("name", ["cuda", "nvidia/geforce-rtx-3080", "metal -x=1"])
def test_gpu_is_refused(name):
    function = tirjit.tir.PrimFunc([], tirjit.tir.Evaluate(0))
    with pytest.raises(tirjit.TVMError, match="GPU"):
        tirjit.build(function, target=name)
    with pytest.raises(ValueError, match="GPU"):
        tirjit.device(name)
