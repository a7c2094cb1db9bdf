"""The tiny Nemotron 3 Nano, and Nemotron 3 Super, whose experts work on a narrower latent."""

from typing import Any

NANO: dict[str, Any] = {
    "model_type": "nemotron_h",
    "hidden_size": 32,
    "num_hidden_layers": 5,
    "hybrid_override_pattern": "MEM*E",
    "head_dim": 16,
    "mamba_num_heads": 4,
    "mamba_head_dim": 64,
    "ssm_state_size": 16,
    "n_groups": 2,
    "moe_intermediate_size": 96,
    "moe_shared_expert_intermediate_size": 64,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "routed_scaling_factor": 2.5,
}
CONFIGS: dict[str, dict[str, Any]] = {
    "nemotron_h_moe": NANO,
    "nemotron_h_moe_latent": NANO
    | {
        "hidden_size": 64,
        "num_hidden_layers": 4,
        "hybrid_override_pattern": "*EEM",
        "mamba_num_heads": 2,
        "mamba_head_dim": 32,
        "ssm_state_size": 32,
        "n_groups": 1,
        "moe_intermediate_size": 32,
        "moe_shared_expert_intermediate_size": 32,
        "moe_latent_size": 32,
    },
}


def adjust(_name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if "down_proj" in part:
            weight /= 8  # or the squared activations would drown the other layers


def patch_converter() -> None:
    """Keeps the vocabulary at the size of the embedding."""
    from conversion.base import TextModel
    from conversion.nemotron import NemotronHModel

    NemotronHModel.set_vocab = TextModel._set_vocab_gpt2
