"""Gives some tiny models a prediction head with random weights, as families/NAME_head.gguf, and has llama.cpp compute
that head's logits (heads.c).

    python heads.py PATH/TO/llama.cpp PATH/TO/THE/FOLDER/WITH/libllama.so [NAME...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy

HERE = Path(__file__).parent
# By family: the number of layers, and one of them that has attention.
LAYERS = {
    "qwen3_5": (2, 0),
    "qwen3_5_moe": (3, 2),
    "glm4moe": (3, 2),
    "deepseek2": (3, 2),
    "qwen4exp": (4, 3),
    "deepseek4_long": (3, 2),
    "glm5-next": (4, 1),
}
BY_LAYER = ("recurrent_layers", "compress_ratios", "head_count_kv", "swiglu_clamp_exp", "swiglu_clamp_shexp")


def head_shapes(reader: Any, architecture: str, like: int) -> dict[str, list[int]]:
    """Returns those of a head's tensors, by their names within its block."""
    hidden = reader.fields[f"{architecture}.embedding_length"].contents()
    shapes = {f"nextn.{norm}.weight": [hidden] for norm in ("enorm", "hnorm", "shared_head_norm")}
    shapes["nextn.eh_proj.weight"] = [hidden, 2 * hidden]
    for tensor in reader.tensors:
        name, shape = tensor.name.removeprefix(f"blk.{like}."), tensor.shape.tolist()[::-1]
        if name != tensor.name and not (architecture == "glm5-next" and name.startswith("hc_")):
            shapes[name] = shape
        if architecture == "qwen4exp" and name.startswith("output_hc_"):
            shapes[name.replace("output_hc", "nextn.hc_head")] = shape
    if architecture == "qwen4exp":
        shapes["nextn.hnorm.weight"] = shapes["nextn.hc_head_norm.weight"]
        del shapes["nextn.shared_head_norm.weight"]
    return shapes


def add_head(source: Path, target: Path, layers: int, like: int, widen: bool) -> None:
    """Writes the same weights every time, and with widen all as float32."""
    random = numpy.random.default_rng(1)
    reader: Any = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer: Any = gguf.GGUFWriter(target, architecture)
    for key, field in reader.fields.items():
        if key.startswith("GGUF.") or key.endswith(("general.architecture", ".block_count", "nextn_predict_layers")):
            continue
        value = field.contents()
        if key.endswith(BY_LAYER) and isinstance(value, list):
            value = [*value[:layers], value[like]]
        if key.endswith("indexer.top_k"):
            value = 256  # As in published models, all that Sluice's head sees is chosen.
        writer.add_key_value(key, value, *field.types)
    writer.add_block_count(layers + 1)
    writer.add_nextn_predict_layers(1)

    def add(name: str, data: Any, kind: Any) -> None:
        if widen and kind != gguf.GGMLQuantizationType.I32:
            data, kind = gguf.dequantize(data, kind), None
        writer.add_tensor(name, data, raw_dtype=kind)

    prefix = f"blk.{layers}."
    for tensor in reader.tensors:
        if not tensor.name.startswith(prefix):
            add(tensor.name, tensor.data, tensor.tensor_type)
    for name, shape in head_shapes(reader, architecture, like).items():
        values = random.uniform(0.5, 1.5, shape) if "norm" in name else random.normal(0, 1.5 / shape[-1] ** 0.5, shape)
        kind = gguf.GGMLQuantizationType["F32" if len(shape) == 1 or "gate_inp" in name else "F16"]
        add(prefix + name, gguf.quantize(values, kind), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    source, libraries, *names = sys.argv[1:]
    tokens = [str(token) for token in json.loads((HERE / "moe.json").read_text())["tokens"]]
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/heads"
        flags = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
        subprocess.run(["cc", str(HERE / "heads.c"), "-o", program, *flags], check=True)
        for name in names or LAYERS:
            layers, like = LAYERS[name]
            target = HERE / "families" / f"{name}_head.gguf"
            wide = Path(scratch) / target.name  # llama.cpp would round its activations to the weights' type
            for path in (target, wide):
                add_head(HERE / "families" / f"{name}.gguf", path, layers, like, widen=path == wide)
            with target.with_suffix(".f32").open("wb") as logits:
                subprocess.run([program, str(wide), *tokens], stdout=logits, check=True)


if __name__ == "__main__":
    main()
