import signal

import grpc

from rollmesh import v1 as pb
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub
from tests.support.cluster import in_background


def test_a_caller_that_hangs_up_on_its_commands_leaves_no_traceback(tmp_path):
    address, log = f"unix:{tmp_path}/runtime", tmp_path / "log"
    create = pb.CreateSandboxRequest(runtime={"id": "subprocess"}, lease_seconds=300)
    with (
        log.open("w") as stderr,
        in_background("serve", "runtime", f"--listen={address}", stderr=stderr) as runtime,
    ):
        runtime.stdout.readline()
        for _ in range(3):
            # With so small a window, the runtime is in the middle of a write when the caller goes.
            window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
            with grpc.insecure_channel(address, window) as channel:
                stub = RuntimeServiceStub(channel)
                id = stub.CreateSandbox(create).sandbox.id
                command = {"sandbox_id": id, "argv": ["yes"], "no_stdin": True}
                calls = [stub.Exec(iter([pb.ExecRequest(command=command)])) for _ in range(4)]
                assert all(next(call).stdout for call in calls)
                stub.RenewLeases(pb.RenewLeasesRequest(sandbox_ids=[id], lease_seconds=300))
        runtime.send_signal(signal.SIGINT)
    assert "Traceback" not in log.read_text()
