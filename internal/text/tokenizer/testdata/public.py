"""Writes public.json: the ids that transformers and OpenAI's tiktoken give to awkward texts with real vocabularies.

python public.py FOLDER, which .ci/needs-vocabularies.sh and .ci/needs-o200k.sh have filled
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import generate
import gguf
import tiktoken
import transformers
from tiktoken.load import load_tiktoken_bpe
from tiktoken_ext import openai_public

TEXTS = [
    *generate.TEXTS,
    "camelCaseWords HTTPServer's XMLHttp I'LL we'Re ǅungla ʰaʰ A\u0301B\u0301c",
    "a/b//c.\n/d ../\r\n//e https://example.org/?q=1",
    "1 12 123 1234 12345 1,000,000.25 ١٢٣٤٥",
    "नमस्ते दुनिया สวัสดีครับ தமிழ் \u0301\u0301 !\u0301! e\u0301\u0323",
    "\n" * 70 + "\t" * 40 + " " * 70 + "▁a▁▁ <table></s><unused3> <0x41>",
    '<bos><|turn>user\n<|"|> a<turn|>\n<|channel>thought\n<channel|><|tool_call>call:f{}<tool_call|>',
    "<|start|>assistant<|channel|>final<|message|> Yes<|return|>",
]
SPECIAL = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)


def from_gguf(path: Path, kind: Any) -> Callable[[str], list[int]]:
    """Gives a file's tokens and merges to the family's tokenizer class, which has the normalizer and the pattern."""
    fields = gguf.GGUFReader(path).fields
    tokens, types, merges = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type", "merges"))
    tokenizer = kind(vocab={token: i for i, token in enumerate(tokens)}, merges=[tuple(merge.split(" ")) for merge in merges])
    tokenizer.add_tokens([token for token, type_ in zip(tokens, types, strict=True) if type_ in SPECIAL], special_tokens=True)
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False))


def from_tiktoken(path: Path) -> Callable[[str], list[int]]:
    loader: Any = openai_public
    loader.load_tiktoken_bpe = lambda _, expected_hash: load_tiktoken_bpe(str(path), expected_hash)  # no download
    encoding = tiktoken.Encoding(**loader.o200k_harmony())
    return lambda text: list(encoding.encode(text, allowed_special="all"))


def main() -> None:
    folder = Path(sys.argv[1])
    encoders = {
        "gemma-4": from_gguf(folder / "vocabularies/ggml-vocab-gemma-4.gguf", transformers.GemmaTokenizer),
        "qwen35": from_gguf(folder / "vocabularies/ggml-vocab-qwen35.gguf", transformers.Qwen3_5Tokenizer),
        "o200k": from_tiktoken(folder / "o200k_base.tiktoken"),
    }
    generate.write(
        "public.json", {"texts": TEXTS} | {name: [encode(text) for text in TEXTS] for name, encode in encoders.items()}
    )


if __name__ == "__main__":
    main()
