"""The tiny DeepSeek V4. It has each kind of attention, and its indexer keeps 5 of the prompt's 19 entries.

The long one has the published blocks of 128 positions, which are longer than a page, and gets the prompt four times over.
"""

from typing import Any

import torch

YARN: dict[str, Any] = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 128}
SIZES: dict[str, Any] = {
    "model_type": "deepseek_v4",
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 32,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 20,
    "index_n_heads": 13,
    "index_head_dim": 32,
    "index_topk": 5,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "swiglu_limit": 1.5,
    "rope_theta": 100.0,
    "compress_rope_theta": 1000.0,
    "rope_parameters": YARN,
}
WINDOW, INDEXED, COMPRESSED = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"

CONFIGS: dict[str, dict[str, Any]] = {
    "deepseek4": SIZES
    | {
        "num_hidden_layers": 4,
        "layer_types": [WINDOW, INDEXED, COMPRESSED, INDEXED],
        "compress_rates": {INDEXED: 4, COMPRESSED: 16},
        "mlp_layer_types": ["hash_moe", "hash_moe", "moe", "moe"],
    },
    "deepseek4_long": SIZES
    | {
        "num_hidden_layers": 3,
        "layer_types": [COMPRESSED, INDEXED, WINDOW],
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "index_head_dim": 128,  # as published, for llama.cpp
        "index_n_heads": 4,
        "index_topk": 70,
    },
}
PROMPT_REPEATS = {"deepseek4_long": 4}


def adjust(_name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if "tid2eid" in part:
            weight.copy_(torch.rand(len(weight), SIZES["n_routed_experts"]).argsort()[:, : weight.shape[1]])
        if part.endswith("base"):
            weight.normal_(0, 1)
        if "sinks" in part:
            weight += 2  # or they would be lost among the positions


def published_name(saved: str) -> str:
    for old, new in {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm": "attn.kv_norm"}.items():
        saved = saved.replace(old, new)
    return saved


def patch_converter() -> None:
    """The converter takes only the published checkpoint's names and settings, and its experts in MXFP4, which would be rounded."""
    from conversion.deepseek import DeepseekV4Model

    prepare = DeepseekV4Model.prepare_tensors

    def prepare_tensors(self: Any) -> None:
        self.model_tensors = {published_name(name): tensor for name, tensor in self.model_tensors.items()}
        settings = self.hparams
        settings["compress_ratios"] = [settings["compress_rates"].get(kind, 0) for kind in settings["layer_types"]]
        settings["num_hash_layers"] = settings["mlp_layer_types"].count("hash_moe")
        settings["qk_rope_head_dim"] = int(settings["head_dim"] * settings["partial_rotary_factor"])
        self.rope_parameters = YARN | {"rope_theta": settings["rope_theta"]}
        prepare(self)

    def write_experts(self: Any, layer: int, matrix: str, key: Any) -> list[str]:
        from conversion.base import LazyTorchTensor

        names = [f"layers.{layer}.ffn.experts.{expert}.{matrix}.weight" for expert in range(SIZES["n_routed_experts"])]
        experts = torch.stack([LazyTorchTensor.to_eager(self.model_tensors[name]()) for name in names])
        self.gguf_writer.add_tensor(self.format_tensor_name(key, layer), experts.float().numpy())
        return names

    DeepseekV4Model.prepare_tensors = prepare_tensors
    DeepseekV4Model._write_mxfp4_expert_tensor = write_experts
