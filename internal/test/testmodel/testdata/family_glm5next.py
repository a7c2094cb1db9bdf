"""The tiny GLM-5.3-Flash. Its indexer keeps 3 of the prompt's 9 blocks, and a later layer shares that choice."""

from typing import Any

import transformers

KDA, INDEXED = "linear_attention", "indexed_attention"

CONFIGS: dict[str, dict[str, Any]] = {
    "glm5-next": {
        "model_type": "glm5_next_text",
        "hidden_size": 32,
        "num_hidden_layers": 4,
        "layer_types": [KDA, INDEXED, INDEXED, KDA],
        "indexer_types": ["full", "full", "shared", "full"],
        "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "kv_lora_rank": 32,
        "q_lora_rank": 32,
        "qk_nope_head_dim": 32,
        "v_head_dim": 48,
        "index_n_heads": 8,
        "index_head_dim": 32,
        "index_kpool": 8,
        "index_topk": 24,
        "intermediate_size": 32,
        "moe_intermediate_size": 32,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "swiglu_limit": 1.5,
        "pad_token_id": 0,
        "linear_attn_config": {"head_dim": 32, "num_heads": 2, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0},
        # As in the published checkpoint; only the converter reads these.
        "first_k_dense_replace": 1,
        "mla_use_nope": True,
    },
}


class WithVision:
    """Stands in for AutoModelForCausalLM, since transformers has this model only with its vision tower."""

    whole: Any = transformers.AutoModelForImageTextToText

    @classmethod
    def from_config(cls, text: Any) -> Any:
        vision = {"depth": 1, "hidden_size": 32, "num_heads": 1, "intermediate_size": 32, "out_hidden_size": 32}
        configure: Any = transformers.AutoConfig.for_model
        return cls.whole.from_config(configure("glm5_next", text_config=text, vision_config=vision))

    from_pretrained = whole.from_pretrained


AUTO_MODEL = WithVision


def adjust(_name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if part.endswith("base"):
            weight.normal_(0, 1)
        if "A_log" in part:
            weight.uniform_(-0.5, 0.5)
        if "dt_bias" in part:
            weight -= 4  # so that the state outlasts the convolution
        if "q_b_proj" in part:
            weight /= 2  # or the softmax would be so sharp that half precision shows in the logits
