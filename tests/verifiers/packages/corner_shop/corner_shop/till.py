import verifiers.v1 as vf

rung_up = []  # each rollout has a server of its own, so this is not shared


class Basket(vf.State):
    items: dict[str, int] = {}
    paid: bool = False


class Till(vf.Toolset[vf.ToolsetConfig, Basket]):
    async def setup_task(self, task) -> None:
        self.stock = task.stock

    @vf.tool
    def add(self, item: str, count: int = 1) -> str:
        """Put so many of an item in the basket."""
        if item not in self.stock:
            raise ValueError(f"no {item} today")
        rung_up.append(item)
        self.state.items[item] = self.state.items.get(item, 0) + count
        return f"Line {len(rung_up)}: {count} {item}"

    @vf.tool(name="pay")
    async def check_out(self) -> dict:
        """Pay for the basket."""
        self.state.paid = True
        return self.state.items


if __name__ == "__main__":
    Till.run()
