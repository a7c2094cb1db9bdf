"""The tiny Qwen3.8-Flash-Next. Its indexer keeps 4 of the prompt's 19 blocks, and an end token in the prompt cuts its n-grams short."""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {
    "qwen4exp": {
        "model_type": "qwen4_exp_text",
        "num_hidden_layers": 4,
        "layer_types": ["full_attention", "linear_attention", "linear_attention", "full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
        },
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "output_gate_type": "sigmoid",
        "hc_count": 4,
        "hc_lowrank": 32,
        "ple_layer_ids": [3],
        "ngram_size": 3,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 200,
        "split_ngram_parts": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    },
}


def adjust(_name: str, model: Any) -> None:
    for part, weight in model.state_dict().items():
        if "norm" in part and "linear_attn" not in part:
            weight -= 1  # these norms add 1 to their weights
        if "input_mix_weight_down" in part or "block_inject" in part:
            weight *= 2  # their products are divided by the number of streams


def patch_converter() -> None:
    """Converts as --no-mtp does, since transformers makes no prediction head."""
    from conversion.qwen4exp import Qwen4ExpTextModel

    Qwen4ExpTextModel.no_mtp = True
    read_settings = Qwen4ExpTextModel.set_gguf_parameters

    def set_gguf_parameters(self: Any) -> None:
        # The published checkpoint has the name that the converter knows, and transformers saves another.
        self.hparams["layer_types"] = [kind.replace("indexed", "full") for kind in self.hparams["layer_types"]]
        read_settings(self)

    Qwen4ExpTextModel.set_gguf_parameters = set_gguf_parameters
