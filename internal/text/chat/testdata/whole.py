"""Writes whole.json: hashes of what transformers renders for conversations that a template takes whole.

Every text that must reach the prompt starts with "=". Where one does not, or the template refuses, the hash is empty.

python whole.py $SLUICE_CI_TOOLS
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from generate import MODELS, render
from jinja2 import TemplateError
from public import MUTABLE, NAMES, read_template
from transformers import PreTrainedTokenizerFast


def say(role: str, content: str, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


def call(letter: str) -> dict[str, Any]:
    return {"id": letter * 9, "type": "function", "function": {"name": "find", "arguments": {"city": f"=in{letter}"}}}


def result(letter: str) -> dict[str, Any]:
    return say("tool", f"=out{letter}", tool_call_id=letter * 9)


PROPERTIES = {"city": {"type": "string", "description": "=name"}, "unit": {"type": "string", "enum": ["=C", "=F"]}}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "find", "description": "=finds", "parameters": PARAMETERS}}]
SYSTEM, USER, ANSWER, AGAIN = say("system", "=system"), say("user", "=user"), say("assistant", "=answer"), say("user", "=again")
ROUND = [say("assistant", "", tool_calls=[call("a")]), result("a")]
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [SYSTEM, USER, ANSWER, AGAIN]},
    {"messages": [USER, say("assistant", "=answer", reasoning_content="Dropped or not."), AGAIN]},
    {"messages": [USER, ANSWER]},
    {"messages": [USER, AGAIN]},
    {"messages": [SYSTEM, USER, ANSWER, say("system", "=later"), AGAIN]},
    {"messages": [SYSTEM, USER, *ROUND], "tools": TOOLS},
    {"messages": [USER, *ROUND, ANSWER, AGAIN], "tools": TOOLS},
    {"messages": [USER, say("assistant", "", tool_calls=[call("a"), call("b")]), result("a"), result("b")], "tools": TOOLS},
    {"messages": [USER, say("assistant", "", reasoning_content="=thought", tool_calls=[call("a")]), result("a")], "tools": TOOLS},
    {"messages": [USER, say("assistant", "=text", tool_calls=[call("a")]), result("a"), AGAIN], "tools": TOOLS},
    {"messages": [USER, say("assistant", "=One, two, three, four,")], "continued": True},
    {"messages": [SYSTEM, USER, ANSWER, AGAIN, say("assistant", " =spaces \n")], "continued": True},
    {"messages": [USER, *ROUND, say("assistant", '{"=key": ')], "tools": TOOLS, "continued": True},
    {"messages": [USER, say("assistant", "=text", reasoning_content="=thought")], "continued": True},
    {"messages": [USER, say("assistant", "", reasoning_content="=thought")], "continued": "reasoning_content"},
    {"messages": [USER, say("assistant", "", tool_calls=[call("a"), call("b")]), result("a"), result("b"), ANSWER, AGAIN]},
]


def as_makers_send(conversation: dict[str, Any], template: str) -> dict[str, Any]:
    """Kimi's guide asks for ids that name the function, and DeepSeek's own templates for arguments in a string."""
    text = json.dumps(conversation)
    if "<|tool_call_begin|>" in template:
        text = text.replace("a" * 9, "functions.find:0").replace("b" * 9, "functions.find:1")
    if "+ tool['function']['arguments'] +" in template:
        text = re.sub(r'\{"city": "=in."\}', lambda match: json.dumps(match[0]), text)
    return dict(json.loads(text))


def digest(tokenizer: Any, conversation: dict[str, Any], template: str) -> str:
    try:
        prompt = render(tokenizer, as_makers_send(conversation, template), template)
    except (TemplateError, ValueError):
        return ""
    if "<|turn>tool" in prompt:  # Gemma 4's first templates print any role, and the model has no such turn
        return ""
    if 0 <= prompt.find("=later") < prompt.find("=user"):  # DeepSeek's move it to the top, which defeats the prefix cache
        return ""
    is_whole = all(text in prompt for text in re.findall(r"=\w+", json.dumps(conversation)))
    return hashlib.sha256(prompt.encode()).hexdigest()[:12] if is_whole else ""


def main() -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODELS["moe"])
    hashes = {name: [digest(tokenizer, c, read_template(name)) for c in CONVERSATIONS] for name in NAMES}
    Path(__file__).with_name("whole.json").write_text(json.dumps({"conversations": CONVERSATIONS, "hashes": hashes}) + "\n")


if __name__ == "__main__":
    with MUTABLE:
        main()
