"""The Transport that every server has. Nothing outside this package imports grpc."""
