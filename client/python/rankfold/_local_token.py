"""Finds the token of a loopback server that this user has started, as common/local_token.h does."""

import os
import re
import socket
import sys
from pathlib import Path
from typing import NamedTuple

LOOPBACK = re.compile(r"(localhost|\[::1\]|127(?:\.[0-9]{1,3}){3}):([0-9]+)")


class LocalServer(NamedTuple):
    # Numeric. `localhost` has two addresses, and the server may hold just one.
    address: str
    token: str


def _read_live_token(path: Path) -> str:
    """Empty unless the file is this user's alone, and its server still holds the lock on it."""
    if sys.platform == "win32":
        return ""
    import fcntl

    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                return ""
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read(256).decode("ascii").strip()
    except (OSError, ValueError):
        pass
    return ""


def find_local_server(address: str) -> LocalServer | None:
    """The running server of this user's that `address` names, if there is one."""
    if not (match := LOOPBACK.fullmatch(address)):
        return None
    host, port = match.groups()
    try:
        folder = Path.home() / ".rankfold" / "tokens" / socket.gethostname()
    except RuntimeError:
        return None
    for name in ("127.0.0.1", "[::1]") if host == "localhost" else (host,):
        if token := _read_live_token(folder / f"{name}:{port}"):
            return LocalServer(f"{name}:{port}", token)
    return None
