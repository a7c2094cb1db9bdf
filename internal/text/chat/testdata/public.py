"""Writes public.json: hashes of what transformers renders with real templates, which are not copied here.

python public.py $SLUICE_CI_TOOLS
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from generate import MODELS, render
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment
from transformers import PreTrainedTokenizerFast

NAMES = ["Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "openai-gpt-oss-120b"]
NAMES += ["Qwen3.5-4B", "google-gemma-4-31B-it"]
NAMES += ["ibm-granite-granite-3.3-2B-Instruct", "ibm-granite-granite-4.0"]
NAMES += ["meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct", "meta-llama-Llama-3.3-70B-Instruct"]
NAMES += ["mistralai-Mistral-Nemo-Instruct-2407", "Mistral-Small-3.2-24B-Instruct-2506"]
NAMES += ["mistralai-Ministral-3-14B-Reasoning-2512", "unsloth-mistral-Devstral-Small-2507"]
NAMES += ["qwen2", "qwen2_5_v2", "qwen3_v2", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen3_coder_v2", "qwen3_coder_next"]
NAMES += ["qwen3_5_think", "qwen3_6", "qwen3_8", "gptoss", "gemma4_v6", "gemma4_v7", "gemma4_v8", "gemma4_v9", "gemma4_v10"]
NAMES += ["llama3", "mistral", "mistral_v2", "mistral_v3", "mistral_7b_v0_3", "smollm2", "ibm-granite-granite-4.1"]
NAMES += ["glm4moe", "GLM-4.7-Flash", "MiniMax-M2", "nemotron_3_nano", "moonshotai-Kimi-K2", "Kimi-K2-Thinking"]
NAMES += ["deepseekv3", "deepseekv3_v2", "deepseekv3_v3", "deepseekv3_v5", "deepseek-ai-DeepSeek-V3.2"]
NAMES += ["deepseek-ai-DeepSeek-V4-Flash-0731", "glm5_3_flash", "thinkingmachines-Inkling-2-Small"]
# These differ little from one of the above, so the slower tests leave them out.
VARIANTS = ["GLM-4.6", "glm4_7", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "Kimi-K2-Instruct"]
VARIANTS += ["deepseekv3_v4", "deepseekv3_v6", "deepseek-ai-DeepSeek-V3.1"]
VARIANTS += ["qwen3_8_v2", "deepseek-ai-DeepSeek-V4", "glm5_3_flash_v2", "glm5_3_flash_v3", "inkling"]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name"}, "unit": {"type": "string", "enum": ["C", "F"]}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's weather", "parameters": PARAMETERS}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
QUESTION = {"role": "user", "content": "Is it warm in Zürich?"}
STOP = {"type": "object", "properties": {"at": {"type": "string"}, "Day": {"type": "integer"}}, "required": ["at"]}
TRIP = {
    "type": "object",
    "properties": {
        "stops": {"type": "array", "description": "In order", "items": STOP},
        "Budget": {"type": "number", "nullable": True, "default": 1.5},
        "home": STOP,
        "tags": {"type": "array", "items": {"type": ["string", "null"], "enum": ["a", None], "minLength": 1}},
        "note": {"type": ["string", "null"]},
        "extra": {"type": "object"},
        "either": {"anyOf": [{"type": "string"}, {"type": "boolean"}]},
    },
}
MORE_TOOLS = [
    *TOOLS,
    {"type": "function", "function": {"name": "plan", "description": "A trip", "parameters": TRIP}},
    {"type": "function", "function": {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}}},
]
PLAN = {"stops": [{"at": 'a "b"\n', "Day": 2}], "Budget": 2.0, "note": None, "either": False, "tags": [], "extra": {"x": 1e-7}}
CALLS = [{"id": "a", **CALL}, {"id": "b", "type": "function", "function": {"name": "plan", "arguments": PLAN}}]
ROUND = [
    {"role": "assistant", "content": "", "reasoning_content": "Hm.", "thinking": "Hm.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": '{"degrees": 3}'},
    {"role": "tool", "tool_call_id": "b", "content": " done\n"},
]
# As Pydantic writes a dictionary and a tuple. Templates index the title and the list by keys.
LOOSE = {
    "type": "object",
    "properties": {
        "labels": {"type": "object", "title": "Labels", "additionalProperties": {"type": "string"}},
        "point": {"type": "array", "items": [{"type": "number"}, {"type": "string"}]},
    },
}
LOOSE_TOOL = {"type": "function", "function": {"name": "mark", "description": "A place", "parameters": LOOSE, "return": {}}}
# Mistral's templates want an id of nine characters, and Llama's one call to a message.
SINGLE_ROUND = [
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a1B2c3D4e", **CALL}]},
    {"role": "tool", "tool_call_id": "a1B2c3D4e", "content": '{"degrees": 3}'},
]
EFFORTS = ["none", "high", "max", 0.25]  # Inkling also takes a number
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [QUESTION]},
    {
        "messages": [{"role": "system", "content": "Be brief."}, QUESTION, {"role": "assistant", "content": "No."}, QUESTION],
        "kwargs": {"enable_thinking": False, "reasoning_effort": "low"},
    },
    {
        "messages": [QUESTION, {"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": "3 C"}],
        "tools": TOOLS,
    },
    {
        "messages": [{"role": "system", "content": " Be brief. "}, QUESTION, *ROUND, *ROUND],
        "tools": MORE_TOOLS,
        "kwargs": {"enable_thinking": True},
    },
    {
        "messages": [QUESTION, *ROUND, {"role": "assistant", "content": "<think>\nSo.\n</think>\n\nNo. "}, QUESTION],
        "tools": MORE_TOOLS,
    },
    {"messages": [{"role": "system", "content": "Be brief."}, QUESTION, *SINGLE_ROUND], "tools": [*TOOLS, LOOSE_TOOL]},
    {"messages": [QUESTION, *SINGLE_ROUND, {"role": "assistant", "content": "No."}, QUESTION], "tools": MORE_TOOLS},
    {"messages": [QUESTION, ROUND[0], ROUND[2], ROUND[1]], "tools": MORE_TOOLS, "kwargs": {"enable_thinking": True}},
    *({"messages": [QUESTION], "kwargs": {"enable_thinking": True, "reasoning_effort": e}} for e in EFFORTS),
]
# llama.cpp's templates for Kimi change a list, which transformers' sandbox forbids.
MUTABLE = mock.patch.object(ImmutableSandboxedEnvironment, "is_safe_attribute", SandboxedEnvironment.is_safe_attribute)


def digest(tokenizer: Any, conversation: dict[str, Any], template: str) -> str:
    try:
        return hashlib.sha256(render(tokenizer, conversation, template).encode()).hexdigest()[:16]
    except TemplateError:
        return "refused"
    except TypeError:  # DeepSeek's own templates take arguments only as text. whole.py gives them that.
        return ""


def read_template(name: str) -> str:
    folders = [Path(sys.argv[1]) / "templates", Path(sys.argv[1]) / "vocabularies" / "templates"]
    return next(path for folder in folders if (path := folder / f"{name}.jinja").exists()).read_text()


def main() -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODELS["moe"])
    hashes = {}
    for name in NAMES + VARIANTS:
        template = read_template(name)
        hashes[name] = [digest(tokenizer, c, template) for c in CONVERSATIONS]
    Path(__file__).with_name("public.json").write_text(json.dumps({"conversations": CONVERSATIONS, "hashes": hashes}) + "\n")


if __name__ == "__main__":
    with MUTABLE:
        main()
