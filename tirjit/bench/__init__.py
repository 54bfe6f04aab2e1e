"""The benchmark cases, and the racing of them against NumPy, PyTorch and ONNX Runtime."""
