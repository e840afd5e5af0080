"""The Numba, Triton and ONNX forms of the ops, and the choice among them."""
