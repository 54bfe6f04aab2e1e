import pytest

from tirjit.error import InvalidTypeError, PluginError
from tirjit.plugins import ConverterSpec, find_converter

HOOK = "tirjit_onnx_converters"


def test_the_newest_converter_within_the_opset_is_found(contribute):
    specs = [ConverterSpec("Blend", print, domain="com.acme", since=n) for n in (13, 7)]
    contribute(*specs, ConverterSpec("Blend", print), hook=HOOK)
    assert [find_converter("Blend", n, "com.acme").spec.since for n in (7, 12, 13)] == [7, 7, 13]
    assert find_converter("Blend", 20, "ai.onnx").spec.since == 1
    with pytest.raises(KeyError, match="(?s)`Blend`.*`com.acme` at opset 6.*opset 7"):
        find_converter("Blend", 6, "com.acme")


def test_two_converters_for_one_opset_clash(contribute):
    contribute(ConverterSpec("Blend", print), hook=HOOK)
    contribute(ConverterSpec("Blend", print, domain="ai.onnx"), hook=HOOK, name="best")
    with pytest.raises(PluginError, match="Blend.*`acme`.*`best`"):
        find_converter("Blend", 1)


@pytest.mark.parametrize("wrong", [{"op_type": ""}, {"convert": 1}, {"since": 0}, {"domain": None}])
def test_a_wrong_field_is_refused(wrong):
    with pytest.raises(InvalidTypeError):
        ConverterSpec(**{"op_type": "Blend", "convert": print, **wrong})
