"""Generated pictures, each of one shape in one colour."""

import base64
import io
import math
from dataclasses import replace
from functools import partial

from PIL import Image, ImageDraw

from twinrun.suites.offered import Kind, media_of
from twinrun.suites.serving.cases import NO_THINKING, Case, Check, NotOffered, Server, Try

_COLOURS = ("red", "green", "blue", "yellow", "orange", "purple")
# Wide and tall, with the shape at either end, so that mixing up the axes or losing a tile shows.
_LAYOUTS = [
    ("circle", (336, 224), (144, 32, 304, 192)),
    ("square", (224, 336), (32, 32, 192, 192)),
    ("square", (448, 280), (24, 40, 224, 240)),
    ("circle", (280, 448), (40, 224, 240, 424)),
]
_LISTED, _UNLISTED = 20, 1e-5


def _picture(layout: int, colour: str) -> str:
    shape, size, box = _LAYOUTS[layout]
    image, file = Image.new("RGB", size, "white"), io.BytesIO()
    draw = ImageDraw.Draw(image)
    (draw.ellipse if shape == "circle" else draw.rectangle)(box, fill=colour)
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _names_the_colour(layout: int, colour: str, server: Server) -> Try:
    # A server that cannot see logs a traceback for each picture, which would hide a real one.
    if (arm := server.client.arm) and Kind.IMAGES not in media_of(arm.config):
        raise NotOffered
    shape = _LAYOUTS[layout][0]
    question = f"What color is the {shape}? Answer with one word."
    content = [
        {"type": "image_url", "image_url": {"url": _picture(layout, colour)}},
        {"type": "text", "text": question},
    ]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 8, **NO_THINKING}
    tried = replace(
        server.ask(body | {"logprobs": True, "top_logprobs": _LISTED}),
        prompt=f"[a {colour} {shape}] {question}",
    )
    firsts = (each for at in tried.said.positions[:1] for each in at.likeliest.items())
    chance = sum(math.exp(logprob) for token, logprob in firsts if _begins(token, colour))
    gauges = {"nll": [-math.log(max(chance, _UNLISTED))]} if tried.said.positions else {}
    return tried.judged(gauges, right=colour in tried.said.text.lower())


def _begins(token: str, word: str) -> bool:
    return len(start := token.strip().lower()) > 1 and word.startswith(start)


IMAGES = Check(
    Kind.IMAGES,
    [
        Case(partial(_names_the_colour, at, colour), "right")
        for at in range(len(_LAYOUTS))
        for colour in _COLOURS
    ],
)
