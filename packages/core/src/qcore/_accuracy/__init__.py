"""Check a quantized graph against the float one, and find the layers that hurt it."""
