"""The tiny Qwen3-Next, with three value heads for each key head, and with the YaRN of its longest context."""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3next": {
        "model_type": "qwen3_next",
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.25,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    },
}


def adjust(_name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if part.endswith("norm.weight") and "linear_attn" not in part:
            weight -= 1  # these norms add 1 to their weights


def patch_converter() -> None:
    """Converts as --no-mtp does, since transformers makes no prediction head."""
    from conversion.qwen import Qwen3NextModel

    Qwen3NextModel.no_mtp = True
