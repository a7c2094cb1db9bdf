"""The tiny MiniMax M2."""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {
    "minimax-m2": {
        "model_type": "minimax_m2",
        "hidden_size": 32,
        "head_dim": 16,
        "rotary_dim": 8,
        "rope_theta": 100.0,
        "intermediate_size": 32,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "scoring_func": "sigmoid",
    },
}
