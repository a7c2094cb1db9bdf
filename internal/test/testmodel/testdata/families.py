"""Makes a tiny model of each further family in families/: the checkpoint, the GGUF file that llama.cpp's converter
makes of it, and transformers' logits for the last positions of a prompt.

    python families.py PATH/TO/llama.cpp [FAMILY ...]

A file family_NAME.py adds the models of its CONFIGS, of which only the GGUF files are kept. It may define adjust(name, model)
and patch_converter(), which run after this file's own, an AUTO_MODEL that makes its models, and PROMPT_REPEATS by model.
"""

import importlib
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import COMMON, HERE, MESSAGE, TOKENS, randomize, train_tokenizer
from safetensors.torch import load_file, save_file

POSITIONS = 12
SIZES: dict[str, Any] = {"vocab_size": TOKENS, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, **COMMON}
EXPERTS: dict[str, Any] = {"num_experts": 4, "num_experts_per_tok": 2}
QWEN35: dict[str, Any] = {
    "head_dim": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
GEMMA4: dict[str, Any] = {
    "intermediate_size": 96,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 24,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 4.0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1000.0, "partial_rotary_factor": 0.25},
    },
}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen2": {"intermediate_size": 64, "tie_word_embeddings": True},
    "qwen3": {"intermediate_size": 64, "head_dim": 32, "tie_word_embeddings": True},
    "qwen3_yarn": {
        "model_type": "qwen3",
        "intermediate_size": 32,
        "head_dim": 32,
        "num_hidden_layers": 1,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 4.0, "original_max_position_embeddings": 512},
    },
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
    "llama3": {
        "model_type": "llama",
        "intermediate_size": 64,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 1000.0,
            "factor": 8.0,
            "original_max_position_embeddings": 64,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
        },
    },
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        "intermediate_size": 64,
        "layer_types": ["full_attention", "linear_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "tie_word_embeddings": True,
        **QWEN35,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe_text",
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        **QWEN35,
        **EXPERTS,
    },
    "gemma4": {"model_type": "gemma4_text", "layer_types": ["sliding_attention", "full_attention"], **GEMMA4},
    "gemma4_moe": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
        **GEMMA4,
    },
}
GGUF_ONLY = ("qwen3_yarn", "gpt_oss", "qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_moe")
MODULES = [importlib.import_module(path.stem) for path in sorted(HERE.glob("family_*.py"))]
MODULE_OF = {name: module for module in MODULES for name in module.CONFIGS}
FAMILIES |= {name: module.CONFIGS[name] for name, module in MODULE_OF.items()}


def adjust(name: str, model: Any) -> None:
    """Changes those random weights with which some feature would not move the logits."""
    for part, weight in model.state_dict().items():
        if "bias" in part or "sinks" in part:
            weight.normal_(0, 5 if "gate_up" in part else 1)  # gate and up must reach gpt-oss's clamp
        if name == "gpt_oss" and "down_proj" in part:
            weight /= 16  # or such large activations would drown the other features
        if name.startswith("qwen3_5") and part.endswith("norm.weight") and "linear_attn" not in part:
            weight -= 1  # these norms add 1 to their weights
        if "A_log" in part:
            weight.uniform_(-4, -1)  # so that the state outlasts the convolution
        if name.startswith("gemma4") and ("q_norm" in part or "k_norm" in part):
            weight /= 2  # nothing else scales the scores
        if "layer_scalar" in part:
            weight.uniform_(0.4, 0.8)
        if "e_score_correction_bias" in part:
            weight /= 4  # or every token would choose the same experts
    if hasattr(MODULE_OF.get(name), "adjust"):
        MODULE_OF[name].adjust(name, model)


def add_draft_layer(folder: Path) -> None:
    """Adds the layer that predicts a further token in published Qwen3.5 checkpoints, and that transformers ignores."""
    tensors = load_file(folder / "model.safetensors")
    hidden = SIZES["hidden_size"]
    tensors |= {name.replace("model.layers.2.", "mtp.layers.0."): w.clone() for name, w in tensors.items() if "layers.2." in name}
    tensors["mtp.fc.weight"] = torch.zeros(hidden, 2 * hidden)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = torch.zeros(hidden)
    save_file(tensors, folder / "model.safetensors")


def convert(folder: Path, *flags: str) -> None:
    """Runs llama.cpp's converter, which would not know the tiny tokenizer by its hash."""
    import convert_hf_to_gguf
    from conversion.base import TextModel
    from conversion.gemma import Gemma4Model

    TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    Gemma4Model.set_vocab = TextModel._set_vocab_glm = TextModel._set_vocab_gpt2
    if hasattr(MODULE_OF.get(folder.name), "patch_converter"):
        MODULE_OF[folder.name].patch_converter()
    sys.argv = ["convert", str(folder), "--outtype", "bf16", "--outfile", f"{folder}.gguf", *flags]
    convert_hf_to_gguf.main()


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    configure: Any = transformers.AutoConfig.for_model
    tokenizer = train_tokenizer(split_digits=False)
    tokens = tokenizer.encode(
        tokenizer.apply_chat_template([{"role": "user", "content": MESSAGE}], tokenize=False, add_generation_prompt=True)
    )
    for name in sys.argv[2:] or FAMILIES:
        folder = HERE / "families" / name
        shutil.rmtree(folder, ignore_errors=True)
        auto: Any = getattr(MODULE_OF.get(name), "AUTO_MODEL", transformers.AutoModelForCausalLM)
        prompt = tokens * getattr(MODULE_OF.get(name), "PROMPT_REPEATS", {}).get(name, 1)
        model = auto.from_config(configure(**{"model_type": name} | SIZES | FAMILIES[name]))
        randomize(model, gain=1.5)
        adjust(name, model)
        model.to(torch.bfloat16).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        loaded = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        with torch.no_grad():
            loaded(torch.tensor([prompt])).logits[0, -POSITIONS:].numpy().astype("<f4").tofile(f"{folder}.f32")
        if name == "qwen3_5_moe":
            add_draft_layer(folder)
        convert(folder, *["--no-mtp"] if name == "qwen3_5" else [])
        if name in GGUF_ONLY or name in MODULE_OF:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
