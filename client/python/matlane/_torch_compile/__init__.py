"""Turns PyTorch's graphs into programs, for torch.compile and for export. It imports PyTorch.

recording     runs a graph on fake tensors, and notes the ATen operators of each node
translation   turns those into steps, by the lowerings in ops/, and undoes in-place writes
splitting     writes a graph that calls the server, and does the remaining nodes in PyTorch
"""
