"""Importing and running ONNX models. Only reading a model needs the `onnx` package."""
