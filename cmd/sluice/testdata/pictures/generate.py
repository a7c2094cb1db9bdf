"""Draws four pictures, and records transformers' prompt ids and greedy answer for each from SmolVLM, in float32.

It needs transformers, torch, torchvision and Pillow.
"""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
HERE = Path(__file__).parent
MAX_TOKENS = 12


def draw() -> list[tuple[str, str]]:
    """Writes the files, and returns each one's name with a question."""
    wide = Image.new("RGB", (900, 200), "white")
    ImageDraw.Draw(wide).text((60, 30), "OPEN LATE", fill="black", font=ImageFont.load_default(130))
    wide.save(HERE / "wide.png", optimize=True)

    tall = Image.new("RGB", (120, 500), "white")
    ImageDraw.Draw(tall).ellipse((10, 200, 110, 300), fill="red")
    tall.save(HERE / "tall.webp", lossless=True)

    photo = Image.new("RGB", (400, 190), "skyblue")
    ImageDraw.Draw(photo).polygon([(120, 170), (280, 170), (200, 20)], fill="green")
    photo.save(HERE / "photo.jpg", quality=90)

    square = Image.new("P", (64, 64), "yellow")
    ImageDraw.Draw(square).rectangle((16, 16, 47, 47), fill="blue")
    square.save(HERE / "square.gif")
    return [
        ("wide.png", "What does the sign say?"),
        ("tall.webp", "What colour is the circle?"),
        ("photo.jpg", "What shape is this?"),
        ("square.gif", "What colour is the square in the middle?"),
    ]


def main() -> None:
    processor: Any = AutoProcessor.from_pretrained(MODEL)
    model: Any = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    lines = []
    for name, question in draw():
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.open(HERE / name).convert("RGB")], return_tensors="pt")
        prompt = inputs["input_ids"][0].tolist()
        answer = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)[0, len(prompt) :]
        words = processor.decode(answer, skip_special_tokens=True)
        case = {"file": name, "question": question, "prompt": prompt, "answer": words}
        lines.append(json.dumps(case, separators=(",", ":")))
    (HERE / "expected.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
