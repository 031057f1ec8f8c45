"""A trained model as a folder that needs no shiftsweep: an ONNX graph, its description, and a script."""
