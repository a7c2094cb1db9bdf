"""The tiny models with latent attention. The tests derive the older layouts of their tensors."""

from typing import Any

SIZES: dict[str, Any] = {
    "hidden_size": 32,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
    "intermediate_size": 32,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
}
YARN: dict[str, Any] = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 16.0, "original_max_position_embeddings": 128}

CONFIGS: dict[str, dict[str, Any]] = {
    "deepseek2": SIZES
    | {
        "model_type": "deepseek_v3",
        "num_hidden_layers": 3,
        "kv_lora_rank": 64,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "n_group": 4,
        "topk_group": 2,
        "scoring_func": "sigmoid",  # as in published checkpoints; only the converter reads it
        "rope_parameters": YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    # GLM-4.7-Flash has values larger than a key's own part.
    "deepseek2_glm": SIZES
    | {
        "model_type": "glm4_moe_lite",
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "v_head_dim": 48,
        "scoring_func": "sigmoid",  # or llama.cpp would know it only by its real number of layers
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
    },
    "deepseek2_lite": SIZES
    | {
        "model_type": "deepseek_v2",
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "q_lora_rank": None,
        "v_head_dim": 16,
        "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
    },
}


def adjust(name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if "q_b_proj" in part or "q_proj" in part:
            weight /= 3  # or the softmax would be so sharp that half precision shows in the logits


def patch_converter() -> None:
    """llama.cpp does without a q_lora_rank only for V2-Lite's real number of layers, and otherwise wants a 0."""
    from conversion.deepseek import DeepseekV2Model

    original = DeepseekV2Model.set_gguf_parameters

    def set_gguf_parameters(self: Any) -> None:
        self.hparams["q_lora_rank"] = self.hparams.get("q_lora_rank") or 0
        original(self)

    DeepseekV2Model.set_gguf_parameters = set_gguf_parameters
