"""Writes hidden.f32: transformers' last_hidden_state before each token of the tiny MoE's greedy answer."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

HERE = Path(__file__).parent
MODELS = HERE / "../../test/testmodel/testdata"

reference = json.loads((MODELS / "moe.json").read_text())
model: Any = transformers.AutoModel.from_pretrained(MODELS / "moe", dtype=torch.float32, attn_implementation="eager")
with torch.no_grad():
    states = model(torch.tensor([reference["tokens"] + reference["greedy"][:-1]])).last_hidden_state[0]
states[len(reference["tokens"]) - 1 :].numpy().astype("<f4").tofile(HERE / "hidden.f32")
