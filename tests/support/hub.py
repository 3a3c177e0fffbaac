"""Hugging Face's hub, on a loopback port."""

import hashlib
import http.server
import os
import re
import threading
from contextlib import contextmanager

COMMIT = "c0ffee" * 6 + "c0de"


@contextmanager
def serve_hub(folder):
    """Serves `folder`/bert as acme/tiny, with its weights on another host name.

    Gives the list of the calls so far, and a client's environment. Files in `folder` order faults:
    `garble`, `break-off`, and `refuse-NAME` with a status.
    """
    calls = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            calls.append((self.command, self.path, self.headers["Authorization"]))
            path = folder / "bert" / re.sub("^/store/|.*/resolve/[^/]+/", "", self.path)
            stored = self.path.startswith("/store/")
            found = path.exists() and (stored or self.path.startswith("/acme/tiny/resolve/"))
            content = path.read_bytes() if found else b""
            large = found and not stored and path.suffix == ".safetensors"
            skipped = int(re.sub(r"\D", "", self.headers["Range"] or "0")) if stored else 0
            status = 302 if large else 206 if skipped else 200 if found else 404
            if (refusal := folder / f"refuse-{path.name}").exists():
                status = int(refusal.read_text())
            self.send_response(status)
            self.send_header("X-Repo-Commit", COMMIT)
            if large:
                self.send_header("Location", f"http://localhost:{port}/store/{path.name}")
                self.send_header("X-Linked-Etag", f'"{hashlib.sha256(content).hexdigest()}"')
                content = b""
            if stored and (folder / "garble").exists():
                content = content[::-1]
            self.send_header("ETag", f'W/"{hashlib.sha1(content).hexdigest()}"')
            if skipped:
                size = len(content)
                self.send_header("Content-Range", f"bytes {skipped}-{size - 1}/{size}")
                content = content[skipped:]
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            if self.path.startswith("/store/") and (folder / "break-off").exists():
                content = content[:100_000]
            self.wfile.write(content)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    port = server.server_port
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    try:
        yield (
            calls,
            environment
            | {
                "HF_ENDPOINT": f"http://127.0.0.1:{port}",
                "HF_HOME": str(folder / "home"),
                "HF_TOKEN": "secret",
                "no_proxy": "*",
            },
        )
    finally:
        server.shutdown()
        server.server_close()
