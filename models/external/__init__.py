"""The user's own model, from an ONNX file or a LightGBM model file."""
