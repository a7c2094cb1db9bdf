"""Writes pictures.json: hashes of transformers' prompts for chats with pictures, as text for real templates and as ids for SmolVLM.

python pictures.py $SLUICE_CI_TOOLS
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import transformers
from PIL import Image

NAMES = ["Qwen3.5-4B", "qwen3_6", "google-gemma-4-31B-it", "gemma4", "gemma4_v10", "smolvlm", "smolvlm_v2"]
SIZES = [[(640, 480), (300, 1000)], [(1, 1), (3000, 100)], [(512, 512), (1537, 1025)]]
PICTURE = {"type": "image"}


def words(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


MESSAGES = [
    {"role": "user", "content": [PICTURE, words(" What is this?")]},
    {"role": "assistant", "content": [words("A gate.")]},
    {"role": "user", "content": [words("And\n"), PICTURE, words("\nthat one? ")]},
]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def main() -> None:
    auto: Any = transformers.AutoProcessor
    processor = auto.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct")
    texts, ids = {}, []
    for name in NAMES:
        path = next(Path(sys.argv[1]).glob(f"**/templates/{name}.jinja"))
        texts[name] = digest(
            processor.tokenizer.apply_chat_template(
                MESSAGES, chat_template=path.read_text(), tokenize=False, add_generation_prompt=True, bos_token="<|endoftext|>"
            )
        )
    prompt = processor.apply_chat_template(MESSAGES, add_generation_prompt=True)
    for sizes in SIZES:
        tokens = processor(text=prompt, images=[Image.new("RGB", size) for size in sizes])["input_ids"][0]
        ids.append({"Sizes": sizes, "Hash": digest(" ".join(map(str, tokens)))})
    Path(__file__).with_suffix(".json").write_text(json.dumps({"Messages": MESSAGES, "Texts": texts, "IDs": ids}) + "\n")


if __name__ == "__main__":
    main()
