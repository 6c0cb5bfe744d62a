"""qcore's fbgemm backend: torch's FBGEMM operators."""
