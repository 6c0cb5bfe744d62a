"""The lowering: each run of supported nodes becomes one native program."""
