"""A model hub with a private checkpoint and its draft model. It is given its token as an argument."""

import hashlib
import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, COMMIT = "team/model", "c0ffee" + "0" * 34
FILES = {
    "config.json": b'{"from": "the hub"}',
    "model.safetensors": b"cut short",
    "onnx/model.onnx": b"unwanted",
}
DRAFT, DRAFT_FILES = "team/draft", {"config.json": b'{"a": "draft"}', "model.safetensors": b"drafted"}


class Hub(ThreadingHTTPServer):
    def __init__(self, address, token):
        super().__init__(address, Handler)
        self.token, self.commit, self.repositories = token, COMMIT, {NAME: FILES, DRAFT: DRAFT_FILES}
        self.listing_status = self.file_status = 200


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].split("/", 5)
        body, status = None, hub.listing_status if parts[1] == "api" else hub.file_status
        if parts[1] != "api":
            body = hub.repositories.get("/".join(parts[1:3]), {}).get(parts[-1])
        elif files := hub.repositories.get(name := "/".join(parts[3:5])):
            listing = {"id": name, "sha": hub.commit, "siblings": [{"rfilename": file} for file in files]}
            body = json.dumps(listing).encode()
        allowed = self.headers["Authorization"] == f"Bearer {hub.token}"
        status = 401 if not allowed else 404 if body is None else status
        self.send_response(status)
        body = body if status == 200 else b""
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815


@contextmanager
def on_loopback(token):
    with Hub(("127.0.0.1", 0), token) as hub:
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


if __name__ == "__main__":
    with Hub(("0.0.0.0", 80), sys.argv[1]) as server:
        print("ready", flush=True)
        server.serve_forever()
