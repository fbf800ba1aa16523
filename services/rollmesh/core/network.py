"""What a sandbox may reach."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

from rollmesh.core.errors import InputError

MAX_ENTRIES = 1024
MAX_NAME_CHARS = 253

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network
Host = Address | str

# Neither "open", a name nor a wider range leads to these.
_GUARDED = [
    ip_network(each)
    for kind in (
        ("127.0.0.0/8", "::1"),  # loopback
        ("0.0.0.0/8", "::"),  # unspecified, which also means this machine
        ("169.254.0.0/16", "fe80::/10"),  # link-local, where most clouds keep their metadata
        ("100.100.100.200", "fd00:ec2::254"),  # where Alibaba and AWS keep theirs
        ("224.0.0.0/4", "ff00::/8"),  # multicast
    )
    for each in kind
]
_NAT64 = IPv6Network("64:ff9b::/96")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?P<last>[a-z0-9_-]{1,63})")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*|.*/[0-9]+):([0-9]+)")
# Other tools' words for a policy, which would otherwise pass for the names of hosts.
_MISTAKEN_WORDS = {"all", "any", "bridge", "false", "host", "no", "no-network", "off", "offline"}
_MISTAKEN_WORDS |= {"allowlist", "default", "disabled", "enabled", "on", "public", "true", "yes"}
_FORMS = (
    "Write one host name (pypi.org), suffix (*.github.com), address (10.0.0.5) or range "
    "(10.0.0.0/8) in each entry, with a port from 1 to 65535 if you like (pypi.org:443, [::1]:80). "
    "On the command line, separate entries with commas alone."
)


@dataclass(frozen=True)
class _Rule:
    target: Range | str
    port: int | None

    def matches(self, host: Host, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.target, str):
            if self.target.startswith("*."):
                return isinstance(host, str) and host.endswith(self.target[1:])
            return host == self.target
        if isinstance(host, str) or host not in self.target:
            return False
        # Whoever writes 0.0.0.0/0 does not mean to hand over the machine's credentials.
        guard = _guard(host)
        return guard is None or self.target.num_addresses <= guard.num_addresses


@dataclass(frozen=True)
class NetworkPolicy:
    """Made with no arguments, it allows nothing."""

    _open: bool = False
    _rules: frozenset[_Rule] = frozenset()

    @classmethod
    def parse(cls, entries: Sequence[str], setting: str = "sandbox.network") -> Self:
        entries = [entry.strip() for entry in entries if entry.strip()]
        if len(entries) > MAX_ENTRIES:
            raise InputError(
                f"{setting} has {len(entries):,} entries, and the most is {MAX_ENTRIES:,}. "
                "Cover several at once with a suffix (*.github.com) or a range (10.0.0.0/8)."
            )
        words = {entry.lower() for entry in entries}
        if "none" in words and len(words) > 1:
            other = next(entry for entry in entries if entry.lower() != "none")
            raise InputError(f"{setting} has both 'none' and {other[:300]!r}. Remove one of them.")
        rules: set[_Rule] = set()
        for entry in entries:
            if entry.lower() in _MISTAKEN_WORDS:
                raise InputError(f"{setting} is 'none', 'open' or a list of hosts, not {entry!r}.")
            if entry.lower() not in ("none", "open"):
                try:
                    rules.update(_parse_entry(entry))
                except ValueError:
                    raise InputError(
                        f"{setting} cannot have the entry {entry[:300]!r}. {_advice(entry)}"
                    ) from None
        return cls("open" in words, frozenset(rules))

    @property
    def is_none(self) -> bool:
        return not (self._open or self._rules)

    @property
    def is_open(self) -> bool:
        return self._open

    def allows(self, host: Host, port: int, resolved: Address | None = None) -> bool:
        """`host` is from `parse_host`. Ask before looking a name up, as the look-up itself can
        carry data out, and again with each address that it `resolved` to."""
        if resolved is not None and _guard(resolved) and not self._lists(resolved, port):
            return False
        return (self._open and not _guard(host)) or self._lists(host, port)

    def _lists(self, host: Host, port: int) -> bool:
        return any(rule.matches(host, port) for rule in self._rules)


def split_port(text: str) -> tuple[str, int | None]:
    """Takes `HOST`, `HOST:PORT`, `[IPV6]` or `[IPV6]:PORT`. Raises ValueError."""
    if len(text) > 2 * MAX_NAME_CHARS:  # the patterns would be slow on it
        raise ValueError("too long")
    port = None
    if match := _WITH_PORT.fullmatch(text):
        text, port = match[1], int(match[2])
        if not 0 < port < 65536:
            raise ValueError("no such port")
    return re.sub(r"^\[(.*:.*)\]", r"\1", text), port


def parse_host(text: str) -> Host:
    """The one spelling of an address or a name that rules are matched to. Raises ValueError."""
    if len(text) > MAX_NAME_CHARS + 1:
        raise ValueError("not a host")
    name = text.encode("idna").decode().lower().removesuffix(".")
    if "%" in name:  # IDNA makes one of other characters, and an IPv6 address would keep it
        raise ValueError("not a host")
    match = _NAME.fullmatch(name)
    # A resolver would take 127.1, 0x7f000001 or 2130706433 for an address, so they are not names.
    if match and not _NUMBER.fullmatch(match["last"]) and len(name) <= MAX_NAME_CHARS:
        return name
    return parse_address(name)


def parse_address(text: str) -> Address:
    address = ip_address(text)
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def destination(address: Address) -> Address:
    """Where a connection ends up, if a NAT64 gateway is on the way."""
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address


def _guard(host: Host) -> Range | None:
    if isinstance(host, str):
        return None
    return next((each for each in _GUARDED if destination(host) in each), None)


def _parse_entry(entry: str) -> list[_Rule]:
    text, port = split_port(entry)
    if text.startswith("*.") and isinstance(suffix := parse_host(text[2:]), str):
        return [_Rule(f"*.{suffix}", port)]
    text, slash, bits = text.partition("/")
    host = parse_host(text)
    if slash:
        mapped = ":" in text and isinstance(host, IPv4Address)
        length = int(bits) - 96 if mapped else bits
        return [_Rule(ip_network(f"{host}/{length}", strict=False), port)]
    hosts = [host, ip_address("127.0.0.1"), ip_address("::1")] if host == "localhost" else [host]
    return [_Rule(each if isinstance(each, str) else ip_network(each), port) for each in hosts]


def _advice(entry: str) -> str:
    if entry in ("*", "*.*", "*:*"):
        return "To allow every host, write 'open'."
    if url := re.match(r"[\w+]{1,20}://(?:[^/?#]*@)?([^/?#]{1,300})", entry):
        return f"Write the host without the rest of the URL: {url[1]!r}."
    return _FORMS
