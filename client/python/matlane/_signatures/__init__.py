"""What the client must know of each operator, from the options in operators.proto."""
