"""Searching for fast configs, and the layers, routing and timing that a search needs."""
