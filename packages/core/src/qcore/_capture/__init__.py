"""Turn a module, or the largest parts of it that allow this, into graphs with guards."""
