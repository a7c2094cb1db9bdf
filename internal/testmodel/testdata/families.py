"""Makes a tiny model of each further family in families/: the checkpoint, the GGUF file that llama.cpp's converter
makes of it, and transformers' logits for the last positions of a prompt.

    python families.py PATH/TO/llama.cpp
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import COMMON, HERE, MESSAGE, TOKENS, randomize, train_tokenizer

POSITIONS = 12
SIZES: dict[str, Any] = {"vocab_size": TOKENS, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, **COMMON}
EXPERTS: dict[str, Any] = {"num_experts": 4, "num_experts_per_tok": 2}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen2": {"intermediate_size": 64, "tie_word_embeddings": True},
    "qwen3": {"intermediate_size": 64, "head_dim": 32, "tie_word_embeddings": True},
    "qwen2_moe": {"intermediate_size": 96, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 96, **EXPERTS},
    "qwen3_moe": {"intermediate_size": 96, "moe_intermediate_size": 32, "head_dim": 32, "norm_topk_prob": True, **EXPERTS},
    "olmoe": {"intermediate_size": 32, "num_key_value_heads": 4, "pad_token_id": 0, **EXPERTS},
    "mixtral": {"intermediate_size": 32, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt_oss": {
        "intermediate_size": 32,
        "head_dim": 32,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "sliding_window": 24,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1000.0,
            "factor": 32.0,
            "original_max_position_embeddings": 64,
            "beta_fast": 4.0,
            "beta_slow": 1.0,
            "truncate": False,
        },
    },
}


def convert(folder: Path) -> None:
    """Runs llama.cpp's converter, which would not know the tiny tokenizer by its hash."""
    import convert_hf_to_gguf
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    sys.argv = ["convert", str(folder), "--outtype", "bf16", "--outfile", f"{folder}.gguf"]
    convert_hf_to_gguf.main()


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    auto: Any = transformers.AutoModelForCausalLM
    configure: Any = transformers.AutoConfig.for_model
    tokenizer = train_tokenizer(split_digits=False)
    tokens = tokenizer.encode(
        tokenizer.apply_chat_template([{"role": "user", "content": MESSAGE}], tokenize=False, add_generation_prompt=True)
    )
    for name, settings in FAMILIES.items():
        folder = HERE / "families" / name
        shutil.rmtree(folder, ignore_errors=True)
        model = auto.from_config(configure(name, **SIZES | settings))
        randomize(model, gain=1.5)
        for part, weight in model.named_parameters():
            if "bias" in part or "sinks" in part:
                weight.data.normal_(0, 5 if "gate_up" in part else 1)  # gate and up must reach gpt-oss's clamp
            if name == "gpt_oss" and "down_proj" in part:
                weight.data /= 16  # or such large activations would drown the other features
        model.to(torch.bfloat16).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        loaded = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        with torch.no_grad():
            loaded(torch.tensor([tokens])).logits[0, -POSITIONS:].numpy().astype("<f4").tofile(f"{folder}.f32")
        convert(folder)
        if name in ("mixtral", "gpt_oss"):  # these are read from GGUF only
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
