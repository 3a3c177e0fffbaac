"""The download of micromamba on a machine that has no conda client."""

import functools
import hashlib
import http.server
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tools.server import ROOT

PROGRAM = b"#!/bin/sh\necho installer\n"


@pytest.fixture
def find_installer(tmp_path):
    (tmp_path / "micromamba").write_bytes(PROGRAM)
    (tmp_path / "bin").mkdir()
    for tool in ("curl", "wget", "mkdir", "sha256sum", "rm", "chmod", "mv"):
        if found := shutil.which(tool):
            (tmp_path / "bin" / tool).symlink_to(found)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()

        def find(name, sha256):
            return subprocess.run(
                [shutil.which("bash"), "-euc", "source tools/env/setup.sh; find_installer"],
                cwd=ROOT,
                capture_output=True,
                text=True,
                env={
                    "PATH": str(tmp_path / "bin"),
                    "RANKFOLD_CACHE": str(tmp_path / "cache"),
                    "MICROMAMBA_URL": f"http://127.0.0.1:{server.server_port}/{name}",
                    "MICROMAMBA_SHA256": sha256,
                },
            )

        yield find
        server.shutdown()


def test_downloads_once(find_installer):
    path = find_installer("micromamba", hashlib.sha256(PROGRAM).hexdigest()).stdout.strip()
    assert subprocess.check_output([path]) == b"installer\n"
    assert Path(find_installer("absent", "").stdout.strip()) == Path(path)


@pytest.mark.parametrize(
    ("name", "message"), [("micromamba", "expected SHA-256"), ("absent", "cannot download")]
)
def test_refuses_a_wrong_or_missing_file(find_installer, tmp_path, name, message):
    done = find_installer(name, "0" * 64)
    assert done.returncode == 1
    assert message in done.stderr
    assert not list((tmp_path / "cache").glob("*/micromamba"))
