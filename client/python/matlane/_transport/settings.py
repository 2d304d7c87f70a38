"""Where and how a client connects, once the environment has had its say.

docs/clients.md gives the rules, which client/cpp/settings.cc follows too.
"""

import dataclasses
import ipaddress
import math
import os
import re
from pathlib import Path
from typing import TypeAlias

from .._errors import InvalidArgument

Pem: TypeAlias = str | os.PathLike[str] | bytes

_DEFAULT_ADDRESS = "127.0.0.1:50051"
_DEFAULT_RETRY_SECONDS = 10.0
# More than gRPC takes as metadata.
_LONGEST_TOKEN_FILE = 8192
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
# Without CLIENT the last two would be the server's, and clients often run in its container.
_TLS_VARIABLES = {
    "tls_ca": "MATLANE_TLS_CA",
    "tls_server_name": "MATLANE_TLS_SERVER_NAME",
    "tls_cert": "MATLANE_CLIENT_TLS_CERT",
    "tls_key": "MATLANE_CLIENT_TLS_KEY",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Options:
    """The arguments of `connect`."""

    address: str | None
    timeout: float
    tls: bool
    tls_ca: Pem | None
    tls_cert: Pem | None
    tls_key: Pem | None
    tls_server_name: str | None
    token: str | None
    token_file: str | os.PathLike[str] | None
    allow_plaintext_token: bool
    retry_for: float | None
    use_environment: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Settings:
    address: str
    timeout: float
    retry_for: float
    # The authority, the key and the certificate, or None for plain text.
    tls: tuple[bytes | None, bytes | None, bytes | None] | None
    server_name: str | None
    token: str
    # The environment has a token, but for another address.
    token_withheld: bool


def is_unix(address: str) -> bool:
    return address.startswith(("unix:", "unix-abstract:"))


def plain_address(target: str) -> str:
    """A replica's address as messages show it."""
    return re.sub("^ipv[46]:", "", target)


def endpoints(address: str) -> list[tuple[str, int]]:
    """The hosts and ports of an address that is not a Unix socket's."""
    result = []
    for part in re.sub("^(dns:(///)?|ipv[46]:)(?=.*:)", "", address).split(","):
        found = re.fullmatch(r"(?:\[([^\]]+)\]|([^\s:/\[\]]+)):([0-9]{1,5})", part.strip())
        if found is None or int(found[3]) > 65535:
            raise InvalidArgument(
                f"the address is {address!r}, "
                "but must be HOST:PORT, unix:PATH or ipv4:IP:PORT,IP:PORT"
            )
        result.append((found[1] or found[2], int(found[3])))
    return result


def _is_local_host(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    # A connection to the unspecified address, which a server's log may show, stays on this machine.
    return (ip.is_loopback or ip.is_unspecified) and not getattr(ip, "ipv4_mapped", None)


def _is_local(address: str) -> bool:
    """By its text alone: what another name resolves to can change while the client runs."""
    return is_unix(address) or all(_is_local_host(host) for host, _ in endpoints(address))


def _variable(name: str) -> str | None:
    return os.environ.get(name) or None


def _switch(name: str) -> bool:
    value = (_variable(name) or "0").lower()
    if value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise InvalidArgument(f"{name} must be 1 or 0")
    return value in ("1", "true", "yes", "on")


def _seconds(name: str) -> float | None:
    if (text := _variable(name)) is None:
        return None
    if text in ("0", "inf"):
        return float(text)
    term = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNIT_SECONDS)})"
    if not re.fullmatch(f"(?:{term})+", text):
        raise InvalidArgument(f"{name} must be a time with a unit, such as 30s")
    return math.fsum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(term, text))


def _with_environment(given: Options) -> tuple[Options, bool]:
    """The options with their gaps filled, and whether a token is withheld."""
    server = _variable("MATLANE_SERVER")
    meant = server is None or given.address in (None, server)
    plaintext = _switch("MATLANE_ALLOW_PLAINTEXT_TOKEN") and meant
    found = dict(vars(given))
    found["tls"] |= _switch("MATLANE_TLS")
    found["allow_plaintext_token"] |= plaintext
    for option, name in {"address": "MATLANE_SERVER", **_TLS_VARIABLES}.items():
        if found[option] is None:
            found[option] = _variable(name)
    if given.retry_for is None:
        found["retry_for"] = _seconds("MATLANE_RETRY_FOR")
    file, token = _variable("MATLANE_CLIENT_TOKEN_FILE"), _variable("MATLANE_TOKEN")
    wanted = given.token is None and given.token_file is None
    if wanted and meant:
        found.update({"token_file": file} if file else {"token": token})
    return Options(**found), wanted and not meant and bool(file or token)


def _read_pem(name: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        raise InvalidArgument(f"{name} must be a path, or PEM as bytes")
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {name}: {error}") from None
    if b"-----BEGIN" not in pem:
        raise InvalidArgument(f"{name} is not in PEM form")
    return pem


def _read_token(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST_TOKEN_FILE)
    except OSError as error:
        raise InvalidArgument(f"cannot read token_file: {error}") from None
    if len(text) == _LONGEST_TOKEN_FILE or len(text.split()) != 1:
        raise InvalidArgument(f"{path}: it must hold one token and nothing else")
    return text


def resolve(given: Options) -> Settings:
    """Refuses whatever cannot work or is not safe, without touching the network."""
    options, withheld = _with_environment(given) if given.use_environment else (given, False)
    address = _DEFAULT_ADDRESS if options.address is None else options.address
    retry_for = _DEFAULT_RETRY_SECONDS if options.retry_for is None else options.retry_for
    for name, seconds in ("timeout", options.timeout), ("retry_for", retry_for):
        if not seconds >= 0:
            raise InvalidArgument(f"{name} is {seconds}, but must be 0 or more seconds")

    if (options.tls_cert is None) != (options.tls_key is None):
        raise InvalidArgument("tls_cert and tls_key go together, but only one is given")
    tls = None
    if options.tls or any(getattr(options, name) is not None for name in _TLS_VARIABLES):
        tls = (
            _read_pem("tls_ca", options.tls_ca),
            _read_pem("tls_key", options.tls_key),
            _read_pem("tls_cert", options.tls_cert),
        )

    token = options.token
    if token is None and options.token_file is not None:
        token = _read_token(options.token_file)
    token = (token or "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise InvalidArgument("the token must be printable ASCII, without spaces")
    if token and tls is None and not options.allow_plaintext_token and not _is_local(address):
        raise InvalidArgument(
            f"the token would go to {address} in plain text: use TLS or, if the network is "
            "trusted, set allow_plaintext_token or MATLANE_ALLOW_PLAINTEXT_TOKEN=1"
        )
    name_on_certificate = options.tls_server_name
    return Settings(address, options.timeout, retry_for, tls, name_on_certificate, token, withheld)


def without_secrets(given: Options, settings: Settings) -> Options:
    """What a pickle holds: the same server, as well protected, but no token and no key.

    Whoever loads it brings a token, and so it is theirs to say whether that may go in plain text.
    """
    kept = dict(vars(given))
    if isinstance(given.tls_key, bytes):
        kept.update(tls_cert=None, tls_key=None)
    for name in "tls_ca", "tls_cert", "tls_key", "token_file":
        if isinstance(kept[name], str | os.PathLike):
            kept[name] = os.path.abspath(kept[name])
    kept.update(
        address=settings.address,
        tls=settings.tls is not None,
        token="" if given.token == "" else None,
        allow_plaintext_token=False,
    )
    return Options(**kept)
