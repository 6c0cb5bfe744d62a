"""Models, assertions and helpers that the tests share."""
