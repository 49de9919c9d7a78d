"""Tools for vLLM. The plug-in starts by itself: see docs/serving.md."""
