"""Writes transformers' logits for prompts with pictures whose rows are given, and its pooled hidden states, to families/.

    python spans.py

The models are those of families.py, made again from the same seed. testmodel/spans.go has the same prompt.
"""

import copy
from typing import Any

import torch
import transformers
from families import FAMILIES, SIZES, adjust
from generate import HERE, randomize
from transformers.modeling_outputs import BaseModelOutputWithPooling

LENGTH, EVERY, PLACEHOLDER = 273, 16, 388
SPANS = [(3, 2, 8), (62, 15, 12), (250, 3, 5)]  # start, lines, columns
TEXT = torch.arange(LENGTH) ** 2 * 7 % 251 + 5
VISION: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 32}


def language_model(name: str) -> Any:
    configure: Any = transformers.AutoConfig.for_model
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_config(configure(**{"model_type": name} | SIZES | FAMILIES[name]), attn_implementation="eager")
    randomize(model, gain=1.5)
    adjust(name, model)
    for weight in model.state_dict().values():
        weight.copy_(weight.bfloat16())
    return model.eval()


def given_rows(span: int) -> torch.Tensor:
    _, lines, columns = SPANS[span]
    numbers = torch.arange(lines * columns * SIZES["hidden_size"])
    return (((numbers**2 + span) % 1021 - 510) / 1024).view(lines * columns, -1)


def hidden_states(name: str, model: Any) -> Any:
    """Puts the language model into its family's model with vision, which makes the positions and the masks."""
    ids, types = TEXT.clone(), torch.zeros(1, LENGTH, dtype=torch.long)
    for start, lines, columns in SPANS:
        ids[start : start + lines * columns], types[0, start : start + lines * columns] = PLACEHOLDER, 1
    rows: Any = [given_rows(span) for span in range(len(SPANS))]
    if name == "llama3":  # SmolVLM only replaces the embeddings
        embedded = model.model.embed_tokens(ids)
        embedded[ids == PLACEHOLDER] = torch.cat(rows)
        return model.model(inputs_embeds=embedded[None])
    text = copy.deepcopy(model.config)
    inputs = {"mm_token_type_ids": types, "mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=rows)}}
    config: Any
    if name == "gemma4_moe":
        text.use_bidirectional_attention = "vision"
        config = transformers.Gemma4Config(text_config=text, image_token_id=PLACEHOLDER)
    else:
        vision = VISION | {"depth": 1, "num_heads": 1, "spatial_merge_size": 1}
        config = transformers.Qwen3_5MoeConfig(text_config=text, vision_config=vision, image_token_id=PLACEHOLDER)
        inputs["image_grid_thw"] = torch.tensor([[1, lines, columns] for _, lines, columns in SPANS])
    auto: Any = transformers.AutoModel
    whole = auto.from_config(config, attn_implementation="eager").eval()
    whole.language_model = model.model
    return whole(input_ids=ids[None], **inputs)


def save(name: str, values: torch.Tensor) -> None:
    values.numpy().astype("<f4").tofile(HERE / "families" / f"{name}.f32")


def main() -> None:
    torch.set_grad_enabled(False)
    for name in ("llama3", "qwen3_5_moe", "gemma4_moe"):
        model = language_model(name)
        logits = model.lm_head(hidden_states(name, model).last_hidden_state[0, ::EVERY])
        if limit := getattr(model.config, "final_logit_softcapping", None):
            logits = limit * torch.tanh(logits / limit)
        save(f"{name}_spans", logits)
    hidden = language_model("qwen3").model(TEXT[None]).last_hidden_state[0]
    save("qwen3_pooled", torch.stack([hidden.mean(0), hidden[0], hidden[-1]]))


if __name__ == "__main__":
    main()
