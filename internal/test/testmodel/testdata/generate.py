"""Makes the tiny checkpoints beside this file, and their reference outputs, with transformers."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

HERE = Path(__file__).parent
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = 389
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CORPUS = """A sluice is a gate that lets the water through, a little at a time. The user asks a
question and the assistant answers it. Why is the sky blue? The light of the sun is scattered by
the air, and blue light is scattered more than red light. The river runs down to the sea, where
the system of tides lifts the boats and lowers them again. There are 12 gates in 2024 meters."""
MESSAGE = "Why is the sky blue, and why does the river run to the sea? Count 12 gates, naïve café 日本 🙂, then stop."
COMMON: dict[str, Any] = {
    "max_position_embeddings": 2048,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 2,
}


def train_tokenizer(split_digits: bool) -> Any:
    tokenizer = Tokenizer(models.BPE())
    steps: list[Any] = [pre_tokenizers.ByteLevel(add_prefix_space=False)]
    if split_digits:
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENS,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    wrap: Any = transformers.PreTrainedTokenizerFast
    return wrap(
        tokenizer_object=tokenizer,
        bos_token=SPECIAL[0],
        eos_token=SPECIAL[2],
        chat_template=TEMPLATE,
    )


def randomize(model: Any, gain: float) -> None:
    """Gives weights large enough for every part of the model to move the logits."""
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.data.uniform_(0.5, 1.5)
        elif "embed_tokens" in name or "lm_head" in name:
            weight.data.normal_(0, 0.25)
        else:
            weight.data.normal_(0, gain * weight.shape[-1] ** -0.5)


def save(name: str, model: Any, tokenizer: Any, sharded: bool) -> None:
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="400KB" if sharded else "1GB")
    tokenizer.save_pretrained(folder, save_jinja_files=sharded)

    loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": MESSAGE}], tokenize=False, add_generation_prompt=True)
    tokens = tokenizer.encode(prompt)
    greedy: list[int] = []
    with torch.no_grad():
        logits = loaded(torch.tensor([tokens])).logits[0]
        for _ in range(16):
            greedy.append(int(loaded(torch.tensor([tokens + greedy])).logits[0, -1].argmax()))
    logits.numpy().astype("<f4").tofile(HERE / f"{name}.f32")
    reference = {"message": MESSAGE, "prompt": prompt, "tokens": tokens, "greedy": greedy}
    (HERE / f"{name}.json").write_text(json.dumps(reference) + "\n")


def main() -> None:
    create: Any = transformers.AutoModelForCausalLM.from_config
    configure: Any = transformers.AutoConfig.for_model
    moe = create(
        configure(
            "granitemoe",
            vocab_size=TOKENS,
            hidden_size=96,
            intermediate_size=32,
            num_hidden_layers=3,
            num_attention_heads=6,
            num_local_experts=8,
            num_experts_per_tok=3,
            tie_word_embeddings=True,
            attention_multiplier=0.125,
            embedding_multiplier=1.5,
            residual_multiplier=0.6,
            logits_scaling=1.25,
            rope_theta=50000.0,
            **COMMON,
        )
    )
    randomize(moe, gain=1.5)
    save("moe", moe, train_tokenizer(split_digits=False), sharded=False)

    dense = create(
        configure(
            "llama",
            vocab_size=TOKENS + 6,
            hidden_size=128,
            intermediate_size=160,
            num_hidden_layers=2,
            num_attention_heads=4,
            tie_word_embeddings=False,
            rms_norm_eps=1e-5,
            **COMMON,
        )
    )
    dense.generation_config.update(eos_token_id=[2, 0], do_sample=True, temperature=0.75, top_k=40, top_p=0.9)
    randomize(dense, gain=1.0)
    save("dense", dense, train_tokenizer(split_digits=True), sharded=True)


if __name__ == "__main__":
    main()
