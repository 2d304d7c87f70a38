"""PyTorch's autograd. It imports PyTorch, so it is loaded once a call needs a gradient."""
