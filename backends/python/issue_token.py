"""Issues a tickmesh connect token. docs/tokens.md has the layout."""

import base64
import ipaddress
import secrets
import struct
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from nacl.secret import Aead

VERSION = b"NETCODE 1.03\0"
USER_DATA_BYTES = 256

Server = tuple[str, int]


def encode_address(server: Server) -> bytes:
    ip, port = ipaddress.ip_address(server[0]), server[1]
    if ip.version == 4:
        return struct.pack("<B4sH", 1, ip.packed, port)
    # Each group is little-endian, unlike in network order.
    return struct.pack("<B8HH", 2, *struct.unpack(">8H", ip.packed), port)


def issue_token(
    key: bytes,
    client_id: int,
    servers: Sequence[Server],
    user_data: bytes,
    protocol_id: int = 1,
    expires_in_seconds: int = 300,
    timeout_seconds: int = 10,
) -> bytes:
    """Returns the 2,048 bytes that let one client join one of `servers`."""
    if not 0 <= client_id < 2**64:
        raise ValueError("a client id is from 0 to 2^64 - 1")
    if not 1 <= len(servers) <= 32:
        raise ValueError("a token lists 1 to 32 servers")
    if len(user_data) > USER_DATA_BYTES:
        raise ValueError(f"the user data has {len(user_data)} bytes; the limit is 256")

    now_ms = time.time_ns() // 1_000_000
    created = now_ms // 1000
    expires = created + expires_in_seconds
    nonce = b"tmi1" + struct.pack("<Q", now_ms) + secrets.token_bytes(12)

    shared = struct.pack("<iI", timeout_seconds, len(servers))
    shared += b"".join(map(encode_address, servers))
    shared += secrets.token_bytes(64)  # One session key for each direction.

    private = (struct.pack("<Q", client_id) + shared + user_data).ljust(1008, b"\0")
    associated = VERSION + struct.pack("<QQ", protocol_id, expires)
    sealed = Aead(key).encrypt(private, associated, nonce).ciphertext

    header = VERSION + struct.pack("<QQQ", protocol_id, created, expires)
    return (header + nonce + sealed + shared).ljust(2048, b"\0")


def parse_server(text: str) -> Server:
    ip, _, port = text.rpartition(":")
    return ip.strip("[]"), int(port)


def main() -> None:
    if len(sys.argv) < 5:
        sys.exit("usage: issue_token.py KEY_FILE CLIENT_ID NAME IP:PORT...")
    key_file, client_id, name, *addresses = sys.argv[1:]
    key = bytes.fromhex(Path(key_file).read_text("utf-8-sig").split()[0])
    servers = [parse_server(address) for address in addresses]
    token = issue_token(key, int(client_id), servers, name.encode())
    print(base64.b64encode(token).decode())


if __name__ == "__main__":
    main()
