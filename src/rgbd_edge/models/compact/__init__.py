"""`compact`, the default model: small, and built from layers that all have INT8 kernels."""
