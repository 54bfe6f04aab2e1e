"""Arrays that are more than their memory: lazy, masked, freed, or followed by autograd."""

import ctypes

import numpy as np
import pytest

import tirjit
from tirjit import te
from tirjit.error import InvalidValueError


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["jit", "llvm", "interpreter"])
def add_one(request):
    """A function of an input and an output."""
    if request.param == "jit":
        function = tirjit.jit(lambda x: x + 1.0)
        return lambda x, out: function(x, out=out)
    x = te.placeholder((2,))
    return tirjit.build(te.create_prim_func([x, x + 1.0]), request.param)


@pytest.mark.parametrize("add_one", ["llvm", "interpreter"], indirect=True)
def test_a_mask_is_not_dropped(add_one):
    x, out = np.ma.array(np.ones(2, "float32")), np.zeros(2, "float32")
    add_one(x, out)
    assert out.tolist() == [2, 2]
    x[0] = np.ma.masked
    with pytest.raises(InvalidValueError, match="masked elements"):
        add_one(x, out)


def test_a_capsule_without_data_is_refused(add_one):
    capsule = np.ones(2, "float32").__dlpack__()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ctypes.c_void_p.from_address(pointer(capsule, b"dltensor")).value = None
    with pytest.raises(InvalidValueError, match="no memory"):
        add_one(capsule, np.zeros(2, "float32"))


def test_a_lazy_tensor_is_read_by_its_values_and_never_written(torch, add_one):
    out = torch.empty(2)
    for lazy in (torch.tensor([1 + 2j, 3 + 4j]).conj().imag, torch._efficientzerotensor(2)):
        add_one(lazy, out)
        assert out.tolist() == (lazy + 1).tolist()
        assert tirjit.nd.array(lazy).numpy().tolist() == lazy.clone().tolist()
        with pytest.raises(InvalidValueError, match="lazy"):
            add_one(out, lazy)
        with pytest.raises(InvalidValueError, match="lazy"):
            tirjit.nd.from_dlpack(lazy)


@pytest.mark.parametrize("kept_bytes", [0, 8])
def test_a_tensor_that_has_lost_its_storage_is_refused(torch, add_one, kept_bytes):
    tensor = torch.ones(3)[1:]
    tensor.untyped_storage().resize_(kept_bytes)
    with pytest.raises(InvalidValueError, match="freed or shrunk"):
        add_one(tensor, torch.empty(2))


def test_autograd_notices_a_write_to_what_it_saved(torch, add_one):
    for name in ("weight", "data"):
        tensors = {"weight": torch.ones(2, requires_grad=True), "data": torch.ones(2)}
        loss = (tensors["weight"] ** 2 * tensors["data"]).sum()
        add_one(torch.ones(2), tensors[name])
        assert tensors[name].tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_step_of_a_gradient_is_read_but_not_overwritten(torch, add_one):
    weight = torch.tensor([1.0, 2.0], requires_grad=True)
    hidden = weight * 1
    loss = (hidden * hidden).sum()
    add_one(hidden, out := torch.empty(2))
    with pytest.raises(InvalidValueError, match="autograd follows it"):
        add_one(out, hidden)
    with pytest.raises(InvalidValueError, match="read-only"):
        add_one(out, tirjit.nd.from_dlpack(hidden))
    loss.backward()
    assert weight.grad.tolist() == [2, 4]
    with torch.no_grad():
        add_one(out, hidden)
    with torch.inference_mode():
        add_one(hidden, result := torch.empty(2))
    assert result.tolist() == [4, 5]
