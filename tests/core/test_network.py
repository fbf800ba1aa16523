"""Pure functions: nothing here looks a name up or makes a connection."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmesh.core.errors import InputError
from rollmesh.core.network import NetworkPolicy, parse_address, parse_host, split_port

GUARDED = [
    *("127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "0.1.2.3", "::"),
    *("169.254.169.254", "fe80::1", "fd00:ec2::254", "100.100.100.200", "224.0.0.1", "ff02::1"),
    *("::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "64:ff9b::a9fe:a9fe"),
]


def allows(entries, target, resolved=None):
    host, port = split_port(target)
    address = parse_address(resolved) if resolved else None
    return NetworkPolicy.parse(entries).allows(parse_host(host), port or 80, address)


@pytest.mark.parametrize("entries", [[], ["none"], [" None ", "", "NONE"], [" "]])
def test_none_allows_nothing(entries):
    policy = NetworkPolicy.parse(entries)
    assert policy == NetworkPolicy() and policy.is_none and not policy.is_open
    assert not allows(entries, "example.com") and not allows(entries, "192.0.2.1")


def test_open_allows_public_and_private_addresses():
    policy = NetworkPolicy.parse(["Open"])
    assert policy.is_open and not policy.is_none
    for address in ("192.0.2.1", "10.0.0.1", "2001:db8::1", "64:ff9b::c000:201"):
        assert allows(["open"], address) and allows(["open"], "example.com", address)


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (" Example.COM. ", "EXAMPLE.com.:22", "www.example.com"),
        ("example.com", "example.com", "example.com.evil.test"),
        ("example.com:443", "example.com:443", "example.com:80"),
        ("*.example.com", "a.b.example.com", "example.com"),
        ("*.Example.com.:80", "a.example.com", "badexample.com"),
        ("Bücher.example", "xn--bcher-kva.example", "bucher.example"),
        ("my_db", "my_db:5432", "my_db2"),
        ("10.0.0.5", "[::ffff:10.0.0.5]:1", "10.0.0.6"),
        ("10.1.2.3/8:80", "10.200.0.1", "10.200.0.1:81"),
        ("::ffff:10.0.0.0/104", "10.200.0.1", "11.0.0.1"),
        ("[::1]:80", "[0:0::1]:80", "[::1]:81"),
        ("2001:DB8::1", "[2001:db8::1]:5", "[2001:db8::2]:5"),
        ("[2001:db8::/32]:80", "[2001:db8::9]", "[2001:db8::9]:81"),
        ("[2001:db8::]/32:80", "[2001:db8::9]", "[2001:db9::9]"),
        ("2001:db8::/32:80", "[2001:db8::9]", "[2001:db8::9]:81"),
        ("127.0.0.0/8", "127.3.2.1", "[::1]"),
        ("localhost:80", "127.0.0.1", "127.0.0.1:81"),
    ],
)
def test_entries(entry, allowed, refused):
    assert allows([entry], allowed) and not allows([entry], refused)
    assert not NetworkPolicy.parse([entry]).is_none


@pytest.mark.parametrize("address", GUARDED)
def test_a_guarded_address_needs_an_entry_of_its_own(address):
    wide = ["0.0.0.0/0", "::/0", "100.64.0.0/10", "fc00::/7"]
    for entries in (["open"], ["a.test"], ["*.test"], ["a.test", *wide]):
        assert not allows(entries, address) and not allows(entries, "a.test", address)
        assert allows([*entries, address], address)
        assert allows([*entries, address], "a.test", address)
        assert not allows([*entries, f"{address}/{128 if ':' in address else 32}:81"], address)


def test_addresses_and_ranges_allow_no_name():
    entries = ["10.0.0.0/8", "0.0.0.0/0", "127.0.0.1"]
    for resolved in (None, "10.0.0.1", "127.0.0.1"):
        assert not allows(entries, "a.test", resolved)


def test_a_name_allows_no_request_by_address():
    assert allows(["a.test"], "a.test", "10.0.0.1") and not allows(["a.test"], "10.0.0.1")


def test_only_the_exact_name_localhost_reaches_loopback():
    assert allows(["localhost"], "localhost", "127.0.0.1")
    assert allows(["localhost"], "localhost", "::1")
    assert not allows(["localhost"], "localhost", "169.254.169.254")
    assert not allows(["*.localhost"], "a.localhost", "127.0.0.1")
    assert not allows(["open"], "localhost", "127.0.0.1")


@pytest.mark.parametrize(
    "text",
    [
        *("127.1", "2130706433", "0x7f000001", "0X7F.1", "0177.0.0.1", "127.0.0.0x1", "fe80::1%lo"),
        *("", ".", "a..b", "a.test..", "a b", "a\r\nb", "a.test\n", "a\0.test", "\udc80"),
        "2001:db8::1\uff05x",
        *("a" * 64, "a." * 127 + "a"),
    ],
)
def test_odd_spellings_are_not_hosts(text):
    with pytest.raises(ValueError):
        parse_host(text)


def test_a_long_target_is_refused_before_it_is_parsed():
    with pytest.raises(ValueError, match="too long"):
        split_port("[" + ":" * 1000)


def test_an_address_in_wide_digits_is_still_an_address():
    assert parse_host("\uff11\uff12\uff17\u30020.0.1") == parse_address("127.0.0.1")


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ("https://me@pypi.org:8443/simple?x", "URL: 'pypi.org:8443'"),
        ("*", "write 'open'"),
        *((entry, "Write one host name") for entry in ("a.com, b.com", "pypi.org/simple", "8080")),
        *(
            (entry, "suffix (*.github.com)")
            for entry in ("a.*.com", "*a.com", ".a.com", "*.1.2.3.4")
        ),
        *(
            (entry, "from 1 to 65535")
            for entry in ("a.com:0", "a.com:65536", "a.com:", "a.com:http")
        ),
        *(
            (entry, "range (10.0.0.0/8)")
            for entry in ("10.0.0.0/33", "10.0.0.0/", "10/8", "a.com/8")
        ),
    ],
)
def test_a_bad_entry_is_named_with_its_fix(entry, fix):
    with pytest.raises(InputError) as error:
        NetworkPolicy.parse(["example.com", entry], "task.network")
    assert all(part in str(error.value) for part in ("task.network", repr(entry), fix))


@pytest.mark.parametrize("other", ["open", "example.com"])
def test_none_stands_alone(other):
    with pytest.raises(InputError, match=f"sandbox.network has both 'none' and '{other}'"):
        NetworkPolicy.parse(["None", other])


def test_the_number_of_entries_is_limited():
    entries = [f"host{number}.test" for number in range(1025)]
    assert allows(entries[1:], "host1024.test")
    with pytest.raises(InputError, match="1,025 entries, and the most is 1,024"):
        NetworkPolicy.parse(entries)


@given(st.text() | st.text("01f:./[]*x-", max_size=16))
def test_any_entry_is_taken_or_explained(entry):
    with suppress(InputError):
        assert not NetworkPolicy.parse([entry]).is_open or entry.strip().lower() == "open"
