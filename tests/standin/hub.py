"""A model hub with one private checkpoint. It is given its token as an argument."""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, COMMIT = "team/model", "c0ffee" + "0" * 34
FILES = {
    "config.json": b'{"from": "the hub"}',
    "model.safetensors": b"cut short",
    "onnx/model.onnx": b"unwanted",
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        body = None
        if path.startswith(f"/api/models/{NAME}"):
            listing = {"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
            body = json.dumps(listing).encode()
        elif path.startswith(f"/{NAME}/resolve/"):
            body = FILES.get(path.split("/", 5)[5])
        allowed = self.headers["Authorization"] == f"Bearer {sys.argv[1]}"
        self.send_response(401 if not allowed else 404 if body is None else 200)
        body = body if allowed and body else b""
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815


if __name__ == "__main__":
    with ThreadingHTTPServer(("0.0.0.0", 80), Hub) as server:
        print("ready", flush=True)
        server.serve_forever()
