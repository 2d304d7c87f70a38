"""Tensors on the caller's side: dense, sparse and tiled, of NumPy, SciPy, PyTorch and Paddle."""
