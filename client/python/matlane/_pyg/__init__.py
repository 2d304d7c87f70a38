"""PyG's layers on a server. `matlane.pyg` is the way in.

A layer's call goes from `layers` or `pooling`, which read PyG's settings, through `call` to
`runner`, or under torch.compile to `custom_op`. Both join `arithmetic` to a graph's `analysis`.
"""
