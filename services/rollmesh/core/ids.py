"""How runs and episodes are named."""

import secrets
import time


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def episode_id(group_id: str, index: int) -> str:
    return f"{group_id}.{index}"


def group_of(episode_id: str) -> str:
    return episode_id.rpartition(".")[0]
