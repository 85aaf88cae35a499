"""ONNX export. Import this package only once the `onnx` extra is known to be there."""
