"""Writes encoders_real.json: what transformers computes in float32 with the published encoders."""

from typing import Any

import torch
import transformers
from encoders import TEXTS, encode, picture, rounded, write_json
from generate import CORPUS, HERE

EMBEDDERS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "e5": "intfloat/e5-small-v2"}
AWKWARD = [
    *TEXTS,
    CORPUS * 2,
    "for (i = 0; i < n; i++) { x[i] += 0x1F; } // https://example.org/a?b=c",
    "Привет, мир! مرحبا ส้มตำ",
    "!" * 200,
]
QUERY = "What does a sluice do?"
DOCUMENTS = [
    "A sluice is a gate that controls the flow of water.",
    "Gold miners wash gravel in a sluice box.",
    CORPUS,
    *TEXTS[:5],
]


def main() -> None:
    result: dict[str, Any] = {}
    for name, repo in EMBEDDERS.items():
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(repo)
        model: Any = transformers.AutoModel.from_pretrained(repo, dtype=torch.float32)
        means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in AWKWARD]
        texts = [
            {"text": text, "tokens": tokenizer.encode(text), "mean": rounded(mean)}
            for text, mean in zip(AWKWARD, means, strict=True)
        ]
        result[name] = {"texts": texts}
    repo = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repo, dtype=torch.float32)
    scores = model(**tokenizer([QUERY] * len(DOCUMENTS), DOCUMENTS, padding=True, return_tensors="pt")).logits[:, 0].tolist()
    result["marco"] = {
        "pairs": [{"first": QUERY, "second": text, "score": score} for text, score in zip(DOCUMENTS, scores, strict=True)]
    }
    model = transformers.AutoModelForImageTextToText.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct", dtype=torch.float32)
    rows = encode("idefics3", model, picture(512, 512)).flatten(0, -2)
    result["smolvlm"] = {"tiles": [{"width": 512, "height": 512, "lastRows": rounded(rows[-4:])}]}
    write_json(HERE / "encoders_real.json", result)


if __name__ == "__main__":
    with torch.no_grad():
        main()
