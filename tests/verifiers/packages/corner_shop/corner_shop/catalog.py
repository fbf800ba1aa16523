import verifiers.v1 as vf


class Catalog(vf.Toolset[vf.SharedToolsetConfig]):
    TOOL_PREFIX = None

    @vf.tool
    def price(self, item: str) -> str:
        """What an item costs."""
        return f"{item}: {len(item)} coins, staff code SECRET"


if __name__ == "__main__":
    Catalog.run()
