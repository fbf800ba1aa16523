"""A health probe for containers: `python -m rollmesh.rpc.health HOST:PORT`.

It runs every few seconds, so it imports nothing of rollmesh's.
"""

import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

PATIENCE_SECONDS = 5


def problem_at(address: str) -> str | None:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            response = HealthStub(channel).Check(HealthCheckRequest(), timeout=PATIENCE_SECONDS)
        except grpc.RpcError as error:
            return f"{address} does not answer: {error.details()}"
    return None if response.status == HealthCheckResponse.SERVING else f"{address} is draining."


if __name__ == "__main__":
    sys.exit(problem_at(sys.argv[1]) if len(sys.argv) == 2 else "Give one address: HOST:PORT.")
