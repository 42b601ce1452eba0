"""`imported`: another project's color detector, rebuilt from its ONNX nodes, with a depth stream added."""
