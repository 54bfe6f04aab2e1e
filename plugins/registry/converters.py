"""The ONNX converters that plugins give."""

from ...ir.error import MissingNameError
from .manager import Contribution, plugin_manager
from .specs import ConverterSpec

__all__ = ["find_converter"]


def find_converter(op_type: str, opset: int, domain: str = "") -> Contribution[ConverterSpec]:
    """Give the newest converter of an operator that is no newer than a model's opset."""
    found = plugin_manager().contributions(ConverterSpec).values()
    versions = {each.spec.since: each for each in found if each.spec.translates(op_type, domain)}
    if usable := [since for since in versions if since <= opset]:
        return versions[max(usable)]
    place = f" of the domain `{domain}`" if domain else ""
    oldest = f"The oldest is for opset {min(versions)}. " if versions else ""
    raise MissingNameError(
        f"there is no converter for the ONNX operator `{op_type}`{place} at opset {opset}\n"
        f"{oldest}A plugin can add one through the `tirjit_onnx_converters` hook."
    )
