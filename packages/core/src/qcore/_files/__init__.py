"""Save a quantized model as one safetensors file, and load one without trusting it."""
