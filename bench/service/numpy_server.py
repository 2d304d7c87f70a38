"""The plain gRPC and NumPy server that Matlane is compared with. Its argument is a thread count."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

SIZE = 32


def gemm(request: BytesValue, _context: object) -> BytesValue:
    operands = np.frombuffer(request.value, np.float32).reshape(2, SIZE, SIZE)
    return BytesValue(value=(operands[0] @ operands[1]).tobytes())


def main() -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        gemm, BytesValue.FromString, BytesValue.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("matlane.bench.Peer", {"Call": handler})
    server = grpc.server(ThreadPoolExecutor(int(sys.argv[1])), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
