"""An adapter's maps as SQL or ONNX, equal to `transform`, for serving without Python."""
