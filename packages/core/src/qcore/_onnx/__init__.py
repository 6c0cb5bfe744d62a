"""`qcore.export_onnx`: the reference model, spelt with ONNX's quantize and dequantize operators."""
