"""PyTorch's autocast and compiler, which a call obeys. Neither module imports PyTorch."""
