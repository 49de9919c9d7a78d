"""The functions on tensors, and the custom ops through which PyTorch sees them."""
