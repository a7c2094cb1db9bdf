"""Makes tiny encoders in encoders/, and encoders.json with what transformers computes for them in float32.

    python encoders.py PATH/TO/llama.cpp

BERT and SmolVLM stay checkpoints. Qwen3.5 and Gemma 4 become the mmproj files of llama.cpp's converter. Sizes are no
multiples of what the kernels prefer, as in the published models.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import HERE, TOKENS, train_tokenizer

OUT = HERE / "encoders"
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
WORDS = [
    "the",
    "cat",
    "sat",
    "mat",
    "un",
    "##able",
    "##ing",
    "cafe",
    "Café",
    "日",
    "本",
    "σ",
    "##σ",
    "ᄒ",
    "##ᅡ",
    "##ᆫ",
    *".,!?'-$«»",
]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS), *WORDS]
TEXTS = [
    "The cat sat on the mat.",
    "",
    " \t\r\n ",
    "Café CAFÉ cafe\u0301 unable İstanbul",
    "日本語のtext, 한 ΣΣ «ça» $5-ish don't",
    "a\x00b\u200bc\ufffdd\x85e\u00a0f\u2028g\u3000h\x1fi\ue000j",
    "x[SEP]y [sep] [MASK][UNK] ##ing",
    f"{'a' * 101} 🙂 c🙂t \u0301 a\u2e4fb a\u166db a\u1734b a\u1885b",
    "z" * 100,
]
PAIRS = [("the cat", "sat on the mat"), ("unable", "the cat sat " * 20), ("日本 " * 7, "cafe " * 15), ("mat " * 20, "cat")]
PAIR_LIMIT = 16
TILES = {
    "idefics3": [(24, 24)],
    "qwen3_5": [(8, 8), (40, 24), (8, 56)],
    "gemma4": [(12, 12), (36, 24)],
    "gemma4_clamped": [(24, 36)],
}
LARGE_TILE = (120, 120)  # more patches than go through a layer at once, or share one softmax


def randomize(model: Any) -> None:
    """Gives every weight, bias and bound a value that moves the result, and that bfloat16 holds."""
    torch.manual_seed(1)
    for name, weight in model.state_dict().items():
        if name.endswith(("_min", "_max")):
            weight.uniform_(0.7, 1.5).mul_(-1 if name.endswith("_min") else 1)
        elif name.endswith("bias"):
            weight.normal_(0, 2 if "std_" in name else 0.3)
        elif weight.dim() == 1:
            weight.uniform_(0.5, 1.5).div_(2 if "q_norm" in name or "k_norm" in name else 1)
        elif "embeddings.weight" in name or "pos" in name.split(".")[-2] + name.split(".")[-1]:
            weight.normal_(0, 1)
        else:
            weight.normal_(0, 1.5 * weight[0].numel() ** -0.5)
        weight.copy_(weight.bfloat16())


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def save(name: str, model: Any) -> Any:
    """Saves the model, and returns it as transformers loads it."""
    randomize(model)
    model.to(torch.bfloat16).save_pretrained(OUT / name)
    return type(model).from_pretrained(OUT / name, dtype=torch.float32, attn_implementation="eager")


def rounded(values: Any) -> list[float]:
    return [round(value, 4) for value in values.flatten().tolist()]


def make_bert() -> dict[str, Any]:
    sizes: dict[str, Any] = {"hidden_size": 40, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=128, num_labels=1, **sizes)
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    uncased: Any = transformers.BertTokenizer(vocab=vocabulary)
    cased: Any = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, tokenize_chinese_chars=False)
    embedder = save("bert", transformers.BertModel(config))
    reranker = save("reranker", transformers.BertForSequenceClassification(config))
    uncased.save_pretrained(OUT / "bert")
    cased.save_pretrained(OUT / "reranker")
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    write_json(
        OUT / "bert/modules.json", [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    )
    write_json(OUT / "bert/1_Pooling/config.json", {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True})
    write_json(OUT / "bert/sentence_bert_config.json", {"max_seq_length": 120, "do_lower_case": False})
    texts, pairs = [], []
    for text in TEXTS:
        rows = embedder(**uncased(text, return_tensors="pt")).last_hidden_state[0]
        pooled = {"mean": rounded(rows.mean(0)), "first": rounded(rows[0]), "last": rounded(rows[-1])}
        texts.append({"text": text, "tokens": uncased.encode(text), "cased": cased.encode(text), **pooled})
    for first, second in PAIRS:
        pair = cased(first, second, truncation=True, max_length=PAIR_LIMIT, return_tensors="pt")
        tokens, second_at = pair.input_ids[0].tolist(), pair.token_type_ids[0].tolist().index(1)
        pairs.append(
            {"first": first, "second": second, "tokens": tokens, "secondAt": second_at, "score": reranker(**pair).logits.item()}
        )
    convert(OUT / "bert", OUT / "bert.gguf")
    return {"bert": {"texts": texts}, "reranker": {"pairs": pairs, "pairLimit": PAIR_LIMIT}}


def picture(width: int, height: int) -> Any:
    """Returns the pixels of testmodel.Pixels, by colour."""
    index = torch.arange(height * width * 3)
    return ((index * index % 251 + index // (3 * width) * 7) % 256 / 255).reshape(height, width, 3).permute(2, 0, 1)


def patches(pixels: Any, side: int, merge: int = 1) -> Any:
    """Returns patches by colour, line and column, with those that are merged as neighbours."""
    _, height, width = pixels.shape
    cut = pixels.reshape(3, height // side // merge, merge, side, width // side // merge, merge, side)
    return cut.permute(1, 4, 2, 5, 0, 3, 6).reshape(-1, 3, side, side)


def encode(name: str, model: Any, pixels: Any) -> Any:
    if name == "idefics3":
        return model.get_image_features(pixels[None, None]).pooler_output[0]
    side = model.config.vision_config.patch_size
    height, width = pixels.shape[1] // side, pixels.shape[2] // side
    if name == "qwen3_5":
        frames = patches(pixels, side, merge=2)[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1)
        return model.model.visual(frames, torch.tensor([[1, height, width]])).pooler_output
    places = torch.tensor([[[x, y] for y in range(height) for x in range(width)]])
    flat = patches(pixels, side).permute(0, 2, 3, 1).flatten(1)[None]
    return model.model.embed_vision(model.model.vision_tower(flat, places).last_hidden_state)


def vision_models() -> dict[str, Any]:
    text: dict[str, Any] = {"vocab_size": TOKENS, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
    vision: dict[str, Any] = {"hidden_size": 48, "intermediate_size": 24, "patch_size": 4}
    layers: dict[str, Any] = {"num_hidden_layers": 2, "num_attention_heads": 2}
    gemma = vision | layers | {"num_key_value_heads": 2, "head_dim": 24, "position_embedding_size": 32}
    gemma_text = text | {"hidden_size_per_layer_input": 0, "global_head_dim": 16}
    smol = transformers.Idefics3Config(
        text_config=text, vision_config=vision | layers | {"image_size": 24}, scale_factor=3, pad_token_id=0
    )
    qwen = vision | {"depth": 2, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 25}
    qwen_text = text | {"layer_types": ["full_attention"]}
    return {
        "idefics3": transformers.Idefics3ForConditionalGeneration(smol),
        "qwen3_5": transformers.Qwen3_5ForConditionalGeneration(
            transformers.Qwen3_5Config(text_config=qwen_text, vision_config=qwen)
        ),
    } | {
        name: transformers.Gemma4ForConditionalGeneration(
            transformers.Gemma4Config(text_config=gemma_text, vision_config=gemma | extra)
        )
        for name, extra in {"gemma4": {"standardize": True}, "gemma4_clamped": {"use_clipped_linears": True}}.items()
    }


def make_vision() -> dict[str, Any]:
    expected: dict[str, Any] = {}
    for name, fresh in vision_models().items():
        model, folder = save(name, fresh), OUT / name
        tiles = TILES[name] + [LARGE_TILE] * (name in ("qwen3_5", "gemma4"))
        # Of a large tile, only the last rows are kept.
        rows = [encode(name, model, picture(*tile)).flatten(0, -2)[-16:] for tile in tiles]
        expected[name] = {
            "tiles": [{"width": x, "height": y, "lastRows": rounded(r)} for (x, y), r in zip(tiles, rows, strict=True)]
        }
        mean, std = (0.0, 1.0) if name.startswith("gemma4") else (0.5, 0.25)
        write_json(
            folder / "preprocessor_config.json", {"image_mean": [mean] * 3, "image_std": [std] * 3, "size": {"longest_edge": 96}}
        )
        convert(folder, OUT / f"mmproj-{name}.gguf", "--mmproj")
        if name == "idefics3":
            tokenizer = train_tokenizer(split_digits=False)
            tokenizer.save_pretrained(folder)
            path = folder / "tokenizer.json"
            write_json(path, json.loads(path.read_text().replace("<|im_start|>", "<fake_token_around_image>")))
        else:
            shutil.rmtree(folder)
    return expected


def convert(folder: Path, output: Path, *flags: str) -> None:
    """Runs llama.cpp's converter, which would not know the tiny tokenizer by its hash."""
    import convert_hf_to_gguf
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: "bert-bge"
    sys.argv = ["convert", str(folder), "--outtype", "bf16", "--outfile", str(output), *flags]
    convert_hf_to_gguf.main()


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    shutil.rmtree(OUT, ignore_errors=True)
    with torch.no_grad():
        write_json(HERE / "encoders.json", make_bert() | make_vision())
