"""The tiny GLM-4.5, with every feature that one of its sizes has, and with groups of experts."""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {
    "glm4moe": {
        "model_type": "glm4_moe",
        "num_hidden_layers": 3,
        "head_dim": 16,
        "attention_bias": True,
        "use_qk_norm": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
        "intermediate_size": 64,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 32,
        "n_shared_experts": 2,
        "n_routed_experts": 8,
        "num_experts_per_tok": 3,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 1.5,
        "num_mtp_layers": 0,
    },
}
