"""A model in, an ONNX folder out."""
