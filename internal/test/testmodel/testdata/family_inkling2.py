"""The tiny Inkling 2, with and without a loop. Windows, biases and the sharpening of scores all end or begin within the prompt."""

from typing import Any

import torch
from generate import TOKENS

SIZES: dict[str, Any] = {
    "vocab_size": TOKENS + 11,
    "unpadded_vocab_size": TOKENS,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "swa_num_attention_heads": 2,
    "swa_num_key_value_heads": 1,
    "swa_head_dim": 32,
    "sliding_window_size": 24,
    "d_rel": 8,
    "rel_extent": 40,
    "log_scaling_n_floor": 16,
    "log_scaling_alpha": 0.3,
    "qk_l2_clip_threshold": 4.0,
    "rel_l2_clip_threshold": 2.5,
    "n_layers_per_attn_res_block": 2,
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "route_scale": 2.0,
    "mlp_gate_softcap": 2.0,
    "mlp_up_softcap": 3.0,
    "final_logit_softcapping": 4.0,
}
LOCAL, GLOBAL = "hybrid_sliding", "hybrid"

CONFIGS: dict[str, dict[str, Any]] = {
    "inkling2": SIZES | {"model_type": "inkling2_text", "num_hidden_layers": 3, "layer_types": [LOCAL, GLOBAL, LOCAL]},
    "inkling2_loop": SIZES
    | {
        "model_type": "inkling2_loop_text",
        "num_hidden_layers": 7,
        "layer_types": [LOCAL, LOCAL, LOCAL, GLOBAL, LOCAL, LOCAL, GLOBAL],
        "loop_config": {"core_start": 2, "core_end": 6, "num_passes": 3, "gate_rank": 32, "is_varloop": False},
    },
}


def adjust(_name: str, model: Any) -> None:
    torch.manual_seed(1)  # one with which no choice of experts is so close that half precision decides it
    for part, weight in model.state_dict().items():
        if part.endswith("query"):
            weight.normal_(0, 1)
        if part.endswith("norm.scale"):
            weight.uniform_(0.3, 1.0)  # so that some heads are clipped, and others are not
        if "relative_position_bias.linear" in part:
            weight.normal_(0, 0.25)
        if "message_gate" in part or "down_proj" in part or "weight_proj" in part:
            weight /= 3  # or the loop would swell the rounding of keys and values
        if "static_weight" in part or "relative_position_bias.proj" in part:
            weight.normal_(0, 0.5)
