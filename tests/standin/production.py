"""A stand-in that also takes tools, schemas, streams and pictures, and can get each of them wrong."""

import base64
import io
import json
import math
import random
import re

from PIL import Image, ImageColor

from .vllm.model import chance
from .vllm.server import Handler, Refused, Server, decode, encode

WORDS = ["amber", "brook", "cedar", "dune", "ember", "fern", "grove", "heath"]
COLOURS = ["red", "green", "blue", "yellow", "orange", "purple", "pink", "black"]


class Streaming(Handler):
    def send(self, status, reply):
        if not isinstance(reply, str):
            return super().send(status, reply)
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply.encode())))
        self.end_headers()
        return self.wfile.write(reply.encode())


class Production(Server):
    """`wrong` holds the names of its faults. With `noise`, that share of its answers turns out otherwise."""

    def __init__(self, address, **options):
        super().__init__(address, **options)
        self.RequestHandlerClass = Streaming
        self.wrong, self.noise, self.cached, self.drafts, self.last_code = set(), 0.0, set(), 0, ""

    def reply(self, path, body):
        if path == "/metrics" and "no_drafts" not in self.wrong:
            length, share = (1, 0.9) if "short_drafts" in self.wrong else (4, 0.6)
            counts = {"drafts": 10, "draft_tokens": 10 * length}
            counts["accepted_tokens"] = int(10 * length * (0.15 if "bad_drafts" in self.wrong else share))
            line = 'vllm:spec_decode_num_{}_total{{engine="0"}} {}\n'
            return "".join(line.format(name, count * self.drafts) for name, count in counts.items())
        if "completions" not in path:
            return super().reply(path, body)
        self.requests.append(body)
        self.drafts += 1
        if "tools" in body and (
            status := {"refuses_tools": 400, "tools_500": 500}.get(min(self.wrong or {""}))
        ):
            raise Refused(status, "no tools here")
        count = 1 if "ignores_n" in self.wrong else body.get("n", 1)
        choices = [self.choice(body, index) for index in range(count)]
        return self.streamed(choices) if body.get("stream") else {"choices": choices}

    def choice(self, body, index):
        prompt = body.get("prompt") or json.dumps(body["messages"], ensure_ascii=False)
        prompt = prompt if isinstance(prompt, str) else decode(prompt)
        calls, text = self.calls(prompt, body), self.text(prompt, body, index)
        for stop in filter(None, [body.get("stop")] if isinstance(body.get("stop"), str) else ()):
            text = text if body["stream"] and "leaks_stop" in self.wrong else text.partition(stop)[0]
        choice = {"index": index, "text": text, "finish_reason": "stop"}
        if "messages" in body:
            thought = "Let me see." if "chat_template_kwargs" not in body else None
            if thought and "leaks_reasoning" in self.wrong:
                thought, text = None, f"{thought}</think>{text}"
            if thought and "rarely_stuck" in self.wrong and chance("s", prompt) < 0.25:
                thought = "!" * 40
            choice["message"] = {"content": "" if calls else text, "reasoning": thought, "tool_calls": calls}
        elif body.get("logprobs"):
            top = {f"token_id:{rank}": math.log(0.4 / 2**rank) for rank in range(body["logprobs"])}
            own = min(top.values()) if "ignores_top_k" in self.wrong else max(top.values())
            late = "unlikely_late" in self.wrong and len(encode(prompt)) > 3000
            choice["logprobs"] = {"token_logprobs": [own - 2 * late], "top_logprobs": [top]}
        return choice

    def text(self, prompt, body, index):
        limits, unlucky = body.get("structured_outputs", {}), random.random() < self.noise
        if "no_grammar" not in self.wrong or body.get("stop", 0) != 0:
            if "response_format" in body:
                return json.dumps(instance(body["response_format"]["json_schema"]["schema"]))
            if limits:
                examples = ["AB-123", "yes, 3 days."]
                return limits.get("choice", [*filter(re.compile(limits.get("regex", "")).match, examples)])[0]
        if asked := re.search(r"code of the (\w+) is$", prompt):
            return " I forget." if unlucky else self.code(asked[1], prompt, body.get("cache_salt"))
        if name := re.search(r"is called (\w+)", prompt):
            return "I do not know." if unlucky else f"It is {name[1]}."
        if picture := re.search(r"base64,([^\"]+)", prompt):
            return colour_of(picture[1], swapped="swaps_channels" in self.wrong)
        if sums := re.findall(r"(\d+) \+ (\d+)", prompt):
            return f"It is {sum(map(int, sums[0])) + ('bad_sums' in self.wrong)}."
        if body["temperature"] and "bad_sampling" in self.wrong:
            return " the" * 40
        seed = random.random() if unlucky or "ignores_seed" in self.wrong else body.get("seed")
        choose = random.Random(repr((prompt, index, seed if body["temperature"] else unlucky)))
        return " " + " ".join(choose.sample(WORDS, 5))

    def code(self, thing, prompt, salt):
        code, key = re.search(rf"code of the {thing} is (\d+)", prompt)[1], (salt, prompt[:6000])
        hit = len(prompt) > 6000 and key in self.cached
        self.cached.add(key)
        if ("bad_cache" in self.wrong and hit) or ("forgets_late" in self.wrong and len(prompt) > 20_000):
            return " 000000."
        if "cross_talk" in self.wrong and chance("x", prompt) < 0.2:
            return f" {self.last_code or code}."
        self.last_code = code
        return f" {code}."

    def calls(self, prompt, body):
        city, minutes = re.search(r"weather in (\w+)", prompt), re.search(r"(\d+) minutes", prompt)
        if "tools" not in body or not (city or minutes):
            return []
        if "misses_calls" in self.wrong and body["tool_choice"] == "auto":
            return []
        name, arguments = (
            ("get_weather", {"city": city[1]}) if city else ("set_timer", {"minutes": int(minutes[1])})
        )
        return [{"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}]

    def streamed(self, choices):
        parts = []
        for choice in choices:
            message = choice.get("message")
            text = message["content"] if message else choice["text"]
            if "splits_bytes" in self.wrong:
                text = "".join(bytes([byte]).decode(errors="replace") for byte in text.encode())
            pieces = re.findall(".{1,3}", text, re.DOTALL)[: -1 if "drops_a_chunk" in self.wrong else None]
            parts += [{"delta": {"content": piece}} if message else {"text": piece} for piece in pieces]
            parts += [{"delta": {"reasoning": message["reasoning"]}}] if message else []
            for call in message["tool_calls"] if message else ():
                name, arguments = call["function"].values()
                again = {"name": name} if "repeats_the_name" in self.wrong else {}
                for function in (
                    {"name": name, "arguments": arguments[:4]},
                    {"arguments": arguments[4:], **again},
                ):
                    parts.append({"delta": {"tool_calls": [{"index": 0, "function": function}]}})
            parts.append({"finish_reason": "stop"})
        events = [json.dumps({"choices": [{"index": 0, **part}]}, ensure_ascii=False) for part in parts]
        return "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


def instance(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {key: instance(part) for key, part in schema["properties"].items()}
    return [instance(schema["items"])] * 2 if schema["type"] == "array" else schema.get("minimum", True)


def colour_of(encoded, swapped):
    image = Image.open(io.BytesIO(base64.b64decode(encoded)))
    [pixel] = [colour for _, colour in image.getcolors() if colour != (255, 255, 255)]
    pixel = pixel[::-1] if swapped else pixel
    return min(COLOURS, key=lambda name: math.dist(ImageColor.getrgb(name), pixel))
