"""A fitted field in other forms: ONNX, or a model file of fewer bits."""
