"""Many architectures with random weights, to find what qcore gets wrong or makes slower."""
