"""The reference model: the executable specification that every backend is built from."""
