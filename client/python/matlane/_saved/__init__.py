"""Saved programs: writing their files, and running those that a server has preloaded."""
