"""Which addresses need protection. Whoever can reach a Dask scheduler or a Prefect server can run code through it."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from knuckleflow.errors import InputError


def is_loopback(address: str) -> bool:
    """Whether an address, with or without a scheme, plainly names this machine. No name is looked up."""
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_scheduler(address: str) -> None:
    """Refuse a Dask scheduler on the network that has no TLS."""
    if not (is_loopback(address) or address.startswith(("tls://", "wss://"))):
        raise InputError(
            f"the Dask scheduler {address} is not on loopback and has no TLS, so anyone who reaches it can read the "
            "images; use a tls:// address, or set `cluster: {insecure: true}` if the network itself is closed"
        )


def check_server(url: str, has_credentials: bool) -> None:
    """Refuse a Prefect server on the network that has no password."""
    if not (is_loopback(url) or has_credentials):
        raise InputError(
            f"the Prefect server {url} is not on loopback, so it needs a password; set PREFECT_SERVER_API_AUTH_STRING "
            "for the server, and PREFECT_API_AUTH_STRING here"
        )
