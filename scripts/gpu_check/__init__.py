"""Tests and times the CUDA backend on a real card. It needs only the standard library."""
