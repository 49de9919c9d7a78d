"""The plug-in for SGLang. It starts by itself: see docs/serving.md."""
