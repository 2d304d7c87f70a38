"""Writes the code that follows from proto/matlane/v1/operators.proto. `./run generate` runs it."""
