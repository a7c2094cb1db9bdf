"""Writes reference.json: the ids that transformers gives to awkward texts. Needs the real models in the hub cache."""

import json
from collections.abc import Mapping
from pathlib import Path

from transformers import PreTrainedTokenizerFast

TINY = Path(__file__).parents[2] / "testmodel" / "testdata"
MODELS = {
    "moe": str(TINY / "moe"),
    "dense": str(TINY / "dense"),
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smol": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TEXTS = [
    "",
    "Why is the sky blue?",
    "I'm sure they'LL say it's 'twas, don't ''s",
    "👩‍👩‍👧‍👦 🙂🙂 🇩🇪 ☕️!",
    "日本語のテキスト、中文，한국어",
    "Ελληνικά Русский עברית العربية हिन्दी ไทย",
    "cafe\u0301 café ǅ ſ ß",
    " ",
    "a  b   c    \t\td     ",
    "line\r\nnext\r\n\r\n  indented\n\n\n\tx\r",
    "\u00a0a\u00a0\u00a0b\u2003c\u3000 d\u0085e\u2028 \u200b\ufeff\u180e f",
    "\x00\x01\x04a\x1c \x1f\x0b\x0c b\x7f\u00ad\U00040000\U0010ffff\ufdd0\ufffd",
    "1234567890 3.14  12 x2 \n 7 ½ ²³ Ⅷ ٣٤",
    "def f(x):\n    return x**2  # ok\n" + "=" * 70 + " " * 40 + "a" * 50,
    "<|end_of_text|>a <|start_of_role|> b<|end_of_role|><|im_start|>c\n<|im_end|> <|endoftext|>",
    "<|im_end <<|im_end|>> <|end_of_text| <fim_prefix><filename>",
]


def main() -> None:
    reference: dict[str, object] = {"texts": TEXTS}
    for name, source in MODELS.items():
        # This class follows tokenizer.json, which the model was trained with. In transformers 5, AutoTokenizer
        # replaces SmolLM2's pre-tokenizer with GPT-2's, and so cuts spaces before a digit differently.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(source)
        reference[name] = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS]
    write("reference.json", reference)


def write(name: str, reference: Mapping[str, object]) -> None:
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in reference.items()]
    Path(__file__).with_name(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
