"""The runtime's RPCs, and the policy's."""

import hashlib
import io
import tarfile

import grpc
import pytest

from rollmesh import v1 as pb
from tests.bad_input.lab import refusal_of, rpcs_of
from tests.bad_input.mutants import mutants
from tests.bad_input.verdicts import Outcome, in_parallel
from tests.support.cluster import eventually

pytestmark = pytest.mark.usefixtures("bystanders")

NAME_NO_SANDBOX = ("DescribeRuntime", "CreateSandbox", "BuildImage")


def valid_requests(lab, id):
    tarfile.open(fileobj=(archive := io.BytesIO()), mode="w").close()
    plugin, command = pb.Plugin(id="subprocess"), pb.Command(sandbox_id=id, argv=["true"])
    return {
        "DescribeRuntime": pb.DescribeRuntimeRequest(runtime=plugin),
        "CreateSandbox": pb.CreateSandboxRequest(runtime=plugin, lease_seconds=3600),
        "BuildImage": pb.BuildImageRequest(runtime=plugin, digest="0" * 64),
        "RenewLeases": pb.RenewLeasesRequest(sandbox_ids=[id], lease_seconds=3600),
        "DestroySandbox": pb.DestroySandboxRequest(sandbox_id=id),
        "Exec": pb.ExecRequest(command=command),
        "ReadFile": pb.ReadFileRequest(sandbox_id=id, path="given"),
        "WriteFile": pb.WriteFileRequest(sandbox_id=id, path="made"),
        "ReadArchive": pb.ReadArchiveRequest(sandbox_id=id, name="given"),
        "WriteArchive": pb.WriteArchiveRequest(sandbox_id=id, data=archive.getvalue()),
        "SetNetwork": pb.SetNetworkRequest(sandbox_id=id),
        "UpdateSandbox": pb.UpdateSandboxRequest(sandbox_id=id),
        "Spawn": pb.SpawnRequest(command=command),
        "Poll": pb.PollRequest(sandbox_id=id, number=1),
        "OpenTunnel": pb.OpenTunnelRequest(sandbox_id=id, target=f"127.0.0.1:{lab.model.port}"),
    }


@pytest.mark.parametrize("rpc", rpcs_of("runtime"))
def test_every_field(lab, cases_of, rpc):
    def send(mutant):
        try:
            responses = lab.call(rpc, mutant.request)
        except grpc.RpcError as error:
            return refusal_of(error)
        if rpc == "CreateSandbox":
            lab.call("DestroySandbox", pb.DestroySandboxRequest(sandbox_id=responses[0].sandbox.id))
        code = responses[-1].exit.code if rpc == "Exec" else 0
        return Outcome(f"exit:{code}" if code else "ok")

    valid = valid_requests(lab, lab.new_sandbox().id)
    lab.call("Spawn", valid["Spawn"])
    # A bundle with no package is refused, so nothing is installed.
    parts = {"bundle": {"name": "tools"}, "sidecars": [{"name": "db"}]}
    others = {name: pb.CreateSandboxRequest(**{name: part}) for name, part in parts.items()}
    for other in others.values():
        other.MergeFrom(valid["CreateSandbox"])
    bad = mutants(valid[rpc], others, skip=["sidecars.build", "sidecars.spec"])
    cases = cases_of(rpc, bad)
    cases.check(in_parallel(send, cases.chosen))
    assert lab.call("Exec", valid["Exec"])[-1].exit.code == 0
    assert lab.outcome(rpc, valid[rpc]).verdict == "ok" or rpc == "BuildImage"
    lab.call("DestroySandbox", valid["DestroySandbox"])


@pytest.mark.parametrize("how", ["expired", "destroyed", "sidecar"])
def test_a_handle_that_is_no_good(lab, how):
    id = lab.new_sandbox().id
    if how == "expired":
        lab.call("RenewLeases", pb.RenewLeasesRequest(sandbox_ids=[id], lease_seconds=0.001))
    elif how == "destroyed":
        lab.call("DestroySandbox", pb.DestroySandboxRequest(sandbox_id=id))
    valid = valid_requests(lab, id := id + "/nobody" * (how == "sidecar"))
    eventually(lambda: lab.outcome("ReadFile", valid["ReadFile"]).message)
    assert lab.call("RenewLeases", valid["RenewLeases"])[0].missing_ids == [id]
    for rpc in set(rpcs_of("runtime")) - {*NAME_NO_SANDBOX, "RenewLeases", "DestroySandbox"}:
        verdict, message = lab.outcome(rpc, valid[rpc])
        assert verdict == "not_found" and "its lease ran out" in message


@pytest.mark.parametrize("rpc", ["Exec", "WriteFile", "WriteArchive"])
def test_an_upload_that_turns_to_noise_is_not_taken_for_whole(lab, rpc):
    first = valid_requests(lab, lab.new_sandbox().id)[rpc]
    if rpc == "Exec":
        first.command.argv[:] = ["cat"]
    responses = lab.open(rpc, [first, b"\xff"])
    with pytest.raises(Exception, match=f"(?s)INVALID_ARGUMENT.*{rpc}Request"):
        next(responses)


def test_every_field_of_generate(lab, cases_of):
    valid = pb.GenerateRequest(prompt_ids=[1], stop_ids=[2], sampling={"max_tokens": 2})
    assert lab.call("Generate", valid)[-1].finish_reason
    image = {"blob": {"sha256": hashlib.sha256(b"x").hexdigest(), "size": 1}}
    with_image = pb.GenerateRequest(prompt_ids=[1], images=[image], image_chunks=[b"x"])
    bad = mutants(valid, {"images": with_image, "image_chunks": with_image})
    cases = cases_of("Generate", bad)
    cases.check(lab.outcome("Generate", mutant.request) for mutant in cases.chosen)
