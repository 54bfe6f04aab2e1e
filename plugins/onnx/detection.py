"""Recognizing an ONNX model without loading the rest of the plugin."""

__all__ = ["is_model_proto"]


def is_model_proto(source: object) -> bool:
    return type(source).__name__ == "ModelProto"  # `isinstance` would have to import `onnx`.
