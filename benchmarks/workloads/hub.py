"""Loads from the Hugging Face hub."""

from typing import Any

from benchmarks.quiet import quiet


@quiet()
def pretrained(auto_class: str, name: str) -> Any:
    """`transformers.<auto_class>.from_pretrained(name)`."""
    import transformers  # On demand, since it takes seconds.

    return getattr(transformers, auto_class).from_pretrained(name)
