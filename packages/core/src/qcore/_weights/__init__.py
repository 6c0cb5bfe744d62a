"""Quantize weights, the same way for every backend."""
