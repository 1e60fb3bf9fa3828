"""Runs beside a real vLLM: reads requests and replies with vllm-omni's own classes. Exits 1 on a misfit."""

import importlib
import json
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

package, exchanges = Path(sys.argv[1]), json.load(sys.stdin)
# The packages' own `__init__` would load the whole engine.
for name in ("", "entrypoints", "entrypoints/openai", "entrypoints/openai/protocol"):
    module = types.ModuleType(f"vllm_omni/{name}".rstrip("/").replace("/", "."))
    module.__path__ = [str(package / name)]
    sys.modules[module.__name__] = module
# vLLM 0.18 imports this reader of a checkpoint format, which later releases no longer need.
sys.modules.update(dict.fromkeys(["gguf", "gguf.constants", "gguf.quants"], MagicMock()))
audio = importlib.import_module("vllm_omni.entrypoints.openai.protocol.audio")
chat = importlib.import_module("vllm_omni.entrypoints.openai.protocol.chat_completion")
ChatRequest = importlib.import_module(
    "vllm.entrypoints.openai.chat_completion.protocol"
).ChatCompletionRequest
SamplingParams = importlib.import_module("vllm.sampling_params").SamplingParams


def undeclared(value):
    """vLLM's classes accept any key, so fitting them is not enough."""
    if isinstance(value, list):
        return {key for item in value for key in undeclared(item)}
    if not hasattr(value, "model_extra"):
        return set()
    return set(value.model_extra or ()) | undeclared(list(vars(value).values()))


def check_reply(reply_class, choice_class, text):
    reply = reply_class.model_validate_json(text)
    if hasattr(chat, choice_class):
        reply.choices = [getattr(chat, choice_class)(**choice) for choice in json.loads(text)["choices"]]
    assert not undeclared(reply), undeclared(reply)


for path, body, reply in exchanges:
    if path == "/v1/audio/speech":
        request = audio.OpenAICreateSpeechRequest(**body)
        print("ignored", *sorted(set(body) - request.model_fields_set))
        continue
    print("extra", *sorted(ChatRequest(**body).model_extra))
    for stage in body["sampling_params_list"]:
        SamplingParams(**stage)
    if body["stream"]:
        for event in reply.removesuffix("data: [DONE]\n\n").split("data: ")[1:]:
            check_reply(
                chat.OmniChatCompletionStreamResponse, "OmniChatCompletionResponseStreamChoice", event
            )
    else:
        check_reply(chat.OmniChatCompletionResponse, "OmniChatCompletionResponseChoice", reply)
