"""qcore's qnnpack backend: torch's QNNPACK operators."""
