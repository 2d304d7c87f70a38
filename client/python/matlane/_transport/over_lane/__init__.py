"""The same-host lane: a Unix socket for messages, and shared memory for tensors.

docs/lane.md has the protocol. A lane is only ever a shortcut: a call that it does not answer is
left to the Transport.
"""
