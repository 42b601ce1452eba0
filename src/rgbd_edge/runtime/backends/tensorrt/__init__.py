"""ONNX files as TensorRT engines, built and checked on the machine that runs them."""
