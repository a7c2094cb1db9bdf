"""Writes greedy.json: what transformers answers in float32, greedily, with both real models. Needs 8 GB of memory."""

import json
from datetime import date
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

MODELS = {"granite": "ibm-granite/granite-3.1-1b-a400m-instruct", "smol": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPTS = ["Why is the sky blue?", "Write a Python function that reverses a string.", "Translate to English: 猫が好きです 🙂"]
DATE = date(2025, 3, 7)
MAX_TOKENS = 32


def answer(model: Any, tokenizer: Any, prompt: str) -> dict[str, object]:
    messages = [{"role": "user", "content": prompt}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, strftime_now=DATE.strftime)
    ids = tokenizer.encode(text, add_special_tokens=False)
    output = model.generate(
        torch.tensor([ids]), do_sample=False, max_new_tokens=MAX_TOKENS, output_logits=True, return_dict_in_generate=True
    )
    best = torch.cat(output.logits).log_softmax(-1).topk(2).values
    tokens = output.sequences[0, len(ids) :].tolist()
    return {
        "prompt": prompt,
        "date": DATE.isoformat(),
        "prompt_tokens": ids,
        "text": tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        "tokens": tokens,
        "logprobs": [round(x, 4) for x in best[:, 0].tolist()],
        "margins": [round(x, 4) for x in (best[:, 0] - best[:, 1]).tolist()],
    }


def main() -> None:
    lines = []
    for name, repo in MODELS.items():
        model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(repo)
        lines += [json.dumps({"model": name} | answer(model, tokenizer, prompt)) for prompt in PROMPTS]
    Path(__file__).with_name("greedy.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
