"""Writes public.json: hashes of what transformers renders with real templates, which are not copied here.

python public.py PATH/TO/llama.cpp/models/templates
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from generate import MODELS, render
from transformers import PreTrainedTokenizerFast

NAMES = ["Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B", "Qwen3-Coder", "openai-gpt-oss-120b"]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name"}, "unit": {"type": "string", "enum": ["C", "F"]}},
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's weather", "parameters": PARAMETERS}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
QUESTION = {"role": "user", "content": "Is it warm in Zürich?"}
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
]


def main() -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODELS["moe"])
    hashes = {}
    for name in NAMES:
        template = (Path(sys.argv[1]) / f"{name}.jinja").read_text()
        hashes[name] = [hashlib.sha256(render(tokenizer, c, template).encode()).hexdigest()[:16] for c in CONVERSATIONS]
    Path(__file__).with_name("public.json").write_text(json.dumps({"conversations": CONVERSATIONS, "hashes": hashes}) + "\n")


if __name__ == "__main__":
    main()
