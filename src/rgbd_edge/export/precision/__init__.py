"""From an FP32 graph to FP16 or INT8, as far as its accuracy allows."""
