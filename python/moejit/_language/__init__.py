"""Kernels that users write in the tile language."""
