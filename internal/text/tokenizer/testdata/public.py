"""Writes public.json: the ids that transformers and OpenAI's tiktoken give to awkward texts with real vocabularies.

python public.py FOLDER LLAMA_VOCAB_CPP

.ci/needs-vocabularies.sh, needs-o200k.sh and needs-tokenizers.sh fill the folder. llama.cpp's src/llama-vocab.cpp has the
patterns of DeepSeek V2's tokenizer.json.
"""

import base64
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import generate
import gguf
import tiktoken
import tokenizers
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
    "中文abc漢字Def々〆〇一二 ひらがなカタカナー한글 𠀀x \u2e80a，。「引」！？ ＡＢｃ１２ it's中's",
    "Հայերեն ქართული Ⴀ 𝐀𝐛 ꭰ µ ª ǅx \u0800\u4dff \u9fa6",
    "a.b _c `d` [e]{f}~g @h\\i $1 €x +=y  \t 12  \n  ",
    "<｜begin▁of▁sentence｜>a<｜User｜> b<｜Assistant｜><｜tool▁calls▁begin｜>",
]
# From tokenization_kimi.py in Kimi K2's checkpoint.
KIMI_UPPER, KIMI_LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_PATTERNS = [
    r"[\p{Han}]+",
    r"[^\r\n\p{L}\p{N}]?" + f"{KIMI_UPPER}*{KIMI_LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"[^\r\n\p{L}\p{N}]?" + f"{KIMI_UPPER}+{KIMI_LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
SPECIAL = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)


def from_gguf(path: Path, kind: Any) -> Callable[[str], list[int]]:
    """Gives a file's tokens and merges to the family's tokenizer class, which has the normalizer and the pattern."""
    fields = gguf.GGUFReader(path).fields
    tokens, types, merges = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type", "merges"))
    tokenizer = kind(vocab={token: i for i, token in enumerate(tokens)}, merges=[tuple(merge.split(" ")) for merge in merges])
    tokenizer.add_tokens([token for token, type_ in zip(tokens, types, strict=True) if type_ in SPECIAL], special_tokens=True)
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False))


def from_tiktoken(path: Path, **changes: str) -> Callable[[str], list[int]]:
    loader: Any = openai_public
    loader.load_tiktoken_bpe = lambda _, expected_hash: load_tiktoken_bpe(str(path), expected_hash)  # no download
    encoding = tiktoken.Encoding(**loader.o200k_harmony() | changes)
    return lambda text: list(encoding.encode(text, allowed_special="all"))


def from_tekken(path: Path) -> Callable[[str], list[int]]:
    """Sets up tiktoken as mistral-common does."""
    file = json.loads(path.read_text())
    special, size = file["config"]["default_num_special_tokens"], file["config"]["default_vocab_size"]
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] + special for token in file["vocab"][: size - special]}
    encoding = tiktoken.Encoding("tekken", pat_str=file["config"]["pattern"], mergeable_ranks=ranks, special_tokens={"</s>": 2})
    return lambda text: list(encoding.encode(text, allowed_special="all"))


def from_tokenizers(tokenizer: Any) -> Callable[[str], list[int]]:
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


def deepseek_v2(path: Path, source: str) -> Any:
    fields = gguf.GGUFReader(path).fields
    tokens, types, merges = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type", "merges"))
    model = tokenizers.models.BPE({token: i for i, token in enumerate(tokens)}, [tuple(merge.split(" ")) for merge in merges])
    tokenizer, steps = tokenizers.Tokenizer(model), tokenizers.pre_tokenizers
    listed = source.split("case LLAMA_VOCAB_PRE_TYPE_DEEPSEEK_LLM:")[1].split("};")[0]
    splits = [steps.Split(tokenizers.Regex(json.loads(pattern)), "isolated") for pattern in re.findall('".*"', listed)]
    tokenizer.pre_tokenizer = steps.Sequence([*splits, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.add_special_tokens([token for token, type_ in zip(tokens, types, strict=True) if type_ in SPECIAL])
    return tokenizer


def main() -> None:
    folder = Path(sys.argv[1])
    encoders = {
        "gemma-4": from_gguf(folder / "vocabularies/ggml-vocab-gemma-4.gguf", transformers.GemmaTokenizer),
        "qwen35": from_gguf(folder / "vocabularies/ggml-vocab-qwen35.gguf", transformers.Qwen3_5Tokenizer),
        "o200k": from_tiktoken(folder / "o200k_base.tiktoken"),
        "kimi-k2": from_tiktoken(folder / "o200k_base.tiktoken", pat_str="|".join(KIMI_PATTERNS)),
        "tekken": from_tekken(folder / "tokenizers/tekken.json"),
        "deepseek-v3": from_tokenizers(tokenizers.Tokenizer.from_file(str(folder / "tokenizers/deepseek-v3.json"))),
        "deepseek-llm": from_tokenizers(
            deepseek_v2(folder / "vocabularies/ggml-vocab-deepseek-llm.gguf", Path(sys.argv[2]).read_text())
        ),
    }
    generate.write(
        "public.json", {"texts": TEXTS} | {name: [encode(text) for text in TEXTS] for name, encode in encoders.items()}
    )


if __name__ == "__main__":
    main()
