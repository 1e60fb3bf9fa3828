"""Chat with audio output, and `/v1/audio/speech`. Like a TTS server, it has no completions."""

import json
import random
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import talker, wire

_TOKEN_S = 0.08


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address, *, model, voice, sentences, release="0.30.0", api_key=None, decay_s=None):
        super().__init__(address, Handler)
        self.url = f"http://{address[0]}:{self.server_port}"
        self.model, self.voice, self.sentences, self.api_key = model, voice, sentences, api_key
        self.old = release == "0.18.0"
        self.exchanges = []
        """Each request's path and body, and its reply."""
        # A test may replace any of these.
        self.decay_s = lambda seed: decay_s
        self.story_sentences = lambda seed: 12
        self.encode = wire.wav
        self.spoil = lambda reply: reply

    def chat(self, body):
        thinking, talking, _ = body["sampling_params_list"]
        seed = thinking["seed"]
        text = " ".join(random.Random(seed).sample(self.sentences, self.story_sentences(seed)))
        samples = self._talk(text, talking.get("max_tokens", 16), seed)
        shape = wire.streamed_chat if body.get("stream") else wire.whole_chat
        return shape(self.old, text, samples, self.voice.rate, self.encode)

    def speech(self, body):
        samples = self._talk(body["input"], body.get("max_new_tokens", 2048), body.get("seed", 0))
        raw = body.get("stream_format") == "audio"
        if body.get("stream") and not (self.old or raw):
            return b'event: speech.audio.done\ndata: {"type": "speech.audio.done"}\n\n'
        streaming = body.get("stream") or (raw and not self.old)
        return (wire.endless_wav if streaming else self.encode)(samples, self.voice.rate)

    def _talk(self, text, tokens, seed):
        return talker.talk(self.voice, text, cap_s=tokens * _TOKEN_S, seed=seed, decay_s=self.decay_s(seed))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {"/health": {}, "/v1/models": {"object": "list", "data": [{"id": self.server.model}]}}
        self._send(200 if self.path in pages else 404, json.dumps(pages.get(self.path, {})).encode())

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        routes = {"/v1/chat/completions": server.chat, "/v1/audio/speech": server.speech}
        if server.api_key and self.headers["Authorization"] != f"Bearer {server.api_key}":
            return self._send(401, b'{"error": "Unauthorized"}')
        if self.path not in routes or body["model"] != server.model:
            return self._send(404, b'{"detail": "Not Found"}')
        reply = server.spoil(routes[self.path](body))
        server.exchanges.append((self.path, body, reply))
        return self._send(200, reply)

    def log_message(self, *_):
        pass

    def _send(self, status, reply):
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if reply.startswith(b"{") else "audio/wav")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
