"""Programs for a transformer's layers: one plan serves many lengths, and skips the padding."""
