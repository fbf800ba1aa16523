"""NeMo Gym's own examples, and two small environments, each under its name."""

import json

from fastapi import FastAPI, Request
from nemo_gym.base_resources_server import (
    BaseVerifyRequest,
    SimpleResourcesServer,
)
from nemo_gym.config_types import BaseServerConfig
from nemo_gym.server_utils import ServerClient
from omegaconf import OmegaConf
from resources_servers.example_multi_turn_gymnasium.app import ExampleMultiTurnEnv
from resources_servers.example_session_state_mgmt.app import StatefulCounterResourcesServer
from resources_servers.gymnasium import GymnasiumServer, extract_text
from serving import notes, serve


class Grader(SimpleResourcesServer):
    """Gives the reward that its last message spells."""

    def setup_webserver(self):
        app = super().setup_webserver()
        app.post("/crash")(self.crash)
        app.post("/end_session")(self.end_session)
        return app

    async def crash(self):
        raise RuntimeError("the tool fell over")

    async def end_session(self, request: Request):
        notes.append("closed")

    async def verify(self, body: BaseVerifyRequest):
        notes.append(body.response.model_dump(mode="json"))
        last = body.response.output[-1]
        reward = json.loads(last.content[0].text) if last.type == "message" else 0.25
        return {"reward": reward, "items": len(body.response.output)}


class Adder(GymnasiumServer):
    async def reset(self, metadata, session_id=None):
        notes.append({"seed": metadata["seed"]})
        self.session_state[session_id] = 0
        return "Make 5.", {}

    async def step(self, action, metadata, session_id=None):
        calls = [item for item in action.output if item.type == "function_call"]
        notes.append({"calls": len(calls)})
        if extract_text(action) == "crash":
            raise RuntimeError("the step fell over")
        outputs = []
        for call in calls:
            self.session_state[session_id] += json.loads(call.arguments)["amount"]
            outputs.append(self.tool_output(call, self.session_state[session_id]))
        total = self.session_state[session_id]
        if calls:
            return "Go on.", 0.125, False, total > 5, {"tool_outputs": outputs}
        return None, float(total == 5), True, False, {}


def build(kind):
    """As `run_webserver` does, which would need Ray and a head server."""
    config = kind.model_fields["config"].annotation
    client = ServerClient(
        head_server_config=BaseServerConfig(host="127.0.0.1", port=0),
        global_config_dict=OmegaConf.create(),
    )
    server = kind(
        config=config(host="127.0.0.1", port=0, entrypoint="", name="test"), server_client=client
    )
    app = server.setup_webserver()
    server.setup_liveness(app)
    server.setup_exception_middleware(app)
    return app


def without_cookies(app):
    async def proxy(scope, receive, send):
        headers = [header for header in scope["headers"] if header[0] != b"cookie"]
        await app(scope | {"headers": headers}, receive, send)

    return proxy


app = FastAPI()
app.mount("/counter", build(StatefulCounterResourcesServer))
app.mount("/forgetful", without_cookies(build(StatefulCounterResourcesServer)))
app.mount("/turns", build(ExampleMultiTurnEnv))
app.mount("/grader", build(Grader))
app.mount("/adder", build(Adder))
serve(app)
