"""Writes reference.json: the prompts that transformers renders. Needs the real models in the hub cache."""

import json
from datetime import date
from pathlib import Path
from typing import Any
from unittest import mock

from transformers import PreTrainedTokenizerFast

TINY = Path(__file__).parents[3] / "test" / "testmodel" / "testdata"
MODELS = {
    "moe": str(TINY / "moe"),
    "dense": str(TINY / "dense"),
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smol": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
DATE = date(2025, 3, 7)
SCHEMA = {"type": "object", "z": [1, 2.0, 0.5, 1e-7, 1e21, None, True], "a": {}, "b": []}
TOOLS = [{"type": "function", "function": {"name": "f", "description": 'é <&> "🙂"\n\x01\\', "parameters": SCHEMA}}]
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [{"role": "user", "content": "Why is the sky blue?"}]},
    {
        "messages": [
            {"role": "system", "content": " Be brief. "},
            {"role": "user", "content": "\n日本 🙂\r\n{{ 1 }} \ufdd0 a <"},
            {"role": "assistant", "content": ""},
            {"role": "user", "content": "<b>  12</b> <|"},
        ]
    },
    {"messages": [{"role": "user", "content": "Call it"}], "tools": TOOLS},
    {
        "messages": [{"role": "user", "content": "Cite"}],
        "kwargs": {"documents": [{"text": "One"}, {"text": "Two"}], "controls": {"z": "short", "citations": True}},
    },
]
# Each is rendered with the third conversation.
TEMPLATES = [
    "{% if true %}A: {{ messages[0].content }}{%- endif %}",
    "  {% for m in messages %}\n\t{% if m %}  \n x {% endif %}\n  {# note #}\n  {{ m.role }}\n{% endfor %}\n\n",
    "a \n {{- 1 -}} \n b {#- c -#} d\n  {%+ if true +%}\ne\r\n{% endif -%}\n f's \\n",
    "{% raw %}{{ x }} {% if %}{% endraw %}{% generation %}g{% endgeneration %}{{ '}} %} | tojson \\r\\\\r' }}{{ -1 }}",
    "{{ tools | tojson }} {{ tools|tojson(indent=2, sort_keys=true) }}",
    "{{ tools | tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{{ none }} {{ 2.0 }} {{ 1234567.5 | string }} {{ missing }} {{ 1 if false }} {{ [1, 'a'] | map('string') | list | tojson }}",
    "{% for k, v in {'b': 1, 'C': 2, 'a': 3} | dictsort %}{{ k }}{% endfor %} {{ ['a'] | map('upper') | join }}",
    "{{ strftime_now('%d %b %Y, %A %-d %B %y %m 100%% Jan 2') }} {{ eos_token }} {{ documents is none }}",
    (
        "{% set d = {'items': 1, 'keys': 2, 'values': 3} %}{% for (k, v) in d.items() %}{{ k }}{{ v }}{% endfor %}"
        "{{ d.keys() | join }}{{ d.values() | list }}"
    ),
    "{{ tools }} {{ [\"it's\", '\\'\"', '\xa0\u2028', false] | string }}",
    (
        "{% for k, v in ({'a': 1, 'if': 2, 'c': 3} if true else {}).items() if k != 'if' and v < 4 %}{{ k }}{{ loop.last }}"
        "{% for (i, j) in [[1, 2], [3, v]] if j == 3 %}{{ i }}{% else %}-{% endfor %}{% endfor %}{{ k is defined }}"
    ),
    (
        "{% set s = 'né' %}{% set k = 'type' %}{{ s['type'] is defined }}{{ s[k] }}{{ tools[k] }}"
        "{{ s[-1] }}{{ s[2] }}{{ s[1:][0] }}{{ tools[0][k] }}{{ not(tools)[0].function['name'] in['f'] }}"
        "{{ [s, k][[1][0]].upper()[:2] }}{{ {'a': s}['a'] ~ 'x[0]'[1] }}"
    ),
    # What Unsloth's and Moonshot's revisions of templates use.
    (
        "{% set c = '<think>\\na\\n</think>b</think>c' %}{% set parts = c.split('</think>') %}{{ parts[1:] | join('</think>') }}"
        "{{ ((parts|first).rstrip('\\n').split('<think>')|last).lstrip('\\n') }}{{ c.split('</think>', 1)[1] }}"
        "{{ thinking is defined and thinking is false }}{{ false is false }}{{ 0 is false }}{{ true is true }}"
    ),
    (
        "{% set ns = namespace(at=-1) %}{% for i in range(messages|length + 2, -1, -1) %}{% if i < 3 %}{% set ns.at = i %}"
        "{% break %}{% endif %}{% endfor %}{{ ns.at }}{{ messages[:ns.at + 1]|length }}{{ messages[ns.at + 1:]|length }}"
        "{{ messages[0].get('name') or messages[0]['role'] }}{{ messages[0].get('reasoning_content', '') }}"
        "{% for k, v in tools[0]|items %}{{ k }}{{ v is mapping }}{% endfor %}{{ 'f:' + ns.at|string }}"
    ),
    (
        "{% set l = [{'s': 'b', 'n': 10}, {'s': 'C', 'n': 9}, {'s': 'a', 'n': 10}] %}{{ l | sort(attribute='s') }}"
        "{{ l | sort(attribute='s', case_sensitive=true) }}{{ l | sort(reverse=true, attribute='n') }}"
        "{{ 'a' \"b\"\n 'c' | upper }}{{ 1 is sameas true }}{{ true is sameas true }}{{ none is not sameas none }}"
    ),
]


def render(tokenizer: Any, conversation: dict[str, Any], template: str | None = None) -> str:
    with mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: DATE)):
        text: str = tokenizer.apply_chat_template(
            conversation["messages"],
            tools=conversation.get("tools"),
            chat_template=template,
            add_generation_prompt=not conversation.get("continued"),
            continue_final_message=conversation.get("continued", False),
            tokenize=False,
            **conversation.get("kwargs", {}),
        )
    return text


def main() -> None:
    tokenizers = {name: PreTrainedTokenizerFast.from_pretrained(source) for name, source in MODELS.items()}
    reference: dict[str, object] = {
        "conversations": CONVERSATIONS,
        "templates": [{"source": t, "text": render(tokenizers["moe"], CONVERSATIONS[2], t)} for t in TEMPLATES],
    }
    for name, tokenizer in tokenizers.items():
        texts = [render(tokenizer, conversation) for conversation in CONVERSATIONS]
        reference[name] = [{"text": t, "ids": tokenizer.encode(t, add_special_tokens=False)} for t in texts]
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in reference.items()]
    Path(__file__).with_name("reference.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
