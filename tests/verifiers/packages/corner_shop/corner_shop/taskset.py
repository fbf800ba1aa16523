"""Tools with state, shared tools, and every kind of stop and interceptor."""

import verifiers.v1 as vf

from corner_shop.catalog import Catalog
from corner_shop.till import Basket, Till


class OrderData(vf.TaskData):
    item: str
    stock: list[str] = ["eggs", "milk", "rum", "tea"]


class OrderConfig(vf.TaskConfig):
    tools: vf.ToolsetConfig = vf.ToolsetConfig()


class OrderTask(vf.Task[OrderData, Basket, OrderConfig]):
    @classmethod
    def toolsets(cls, config: OrderConfig) -> list[vf.Toolset]:
        return [Till(config.tools)]

    async def setup(self, trace: vf.Trace) -> None:
        trace.state.items["bag"] = 1

    @vf.intercept
    def censor(self, request: vf.Request) -> vf.Request | None:
        *earlier, last = request.messages
        if last.role == "user":
            last.content += " Be quick."
        elif any("rum" in call.arguments for call in earlier[-1].tool_calls):
            last.content = "We sell no spirits."
        else:
            last.content = last.content.replace("SECRET", "[hidden]")
        return request

    @vf.intercept
    async def be_polite(self, response: vf.Response) -> vf.Response | None:
        if "useless" not in (response.message.content or ""):
            return None
        return response.model_copy(update={"message": vf.AssistantMessage(content="Goodbye.")})

    @vf.stop
    async def paid(self, trace: vf.Trace) -> bool:
        return trace.state.paid

    @vf.stop
    def sold_out(self, request: vf.Request) -> bool:
        return "no figs today" in request.messages[-1].content

    @vf.stop
    def theft(self, response: vf.Response) -> bool:
        return "pocket" in (response.message.content or "")

    @vf.reward
    async def bought(self, trace: vf.Trace) -> float:
        return float(trace.state.paid and trace.state.items == {"bag": 1, self.data.item: 2})

    @vf.reward(weight=-0.25)
    async def rewrites(self, trace: vf.Trace) -> float:
        return len(trace.request_rewrites) + len(trace.response_rewrites)

    async def finalize(self, trace: vf.Trace) -> None:
        trace.info |= {"transcript": trace.transcript, "stop": trace.stop_condition}
        trace.record_metrics({"turns": trace.num_turns, "branches": trace.num_branches})
        trace.record_metrics({"tools": len(trace.tools), "truncated": trace.is_truncated})


class ShopConfig(vf.TasksetConfig):
    items: list[str] = ["eggs", "milk", "rum", "figs", "tea", "jam"]
    task: OrderConfig = OrderConfig()
    catalog: vf.SharedToolsetConfig = vf.SharedToolsetConfig()


class ShopTaskset(vf.Taskset[OrderTask, ShopConfig]):
    @classmethod
    def toolsets(cls, config: ShopConfig) -> list[vf.Toolset]:
        return [Catalog(config.catalog)]

    def load(self):
        for item in self.config.items:
            yield OrderTask(OrderData(prompt=f"Buy two {item}.", item=item), self.config.task)
