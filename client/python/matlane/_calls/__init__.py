"""Operators and programs: from what the user passed to a request."""
