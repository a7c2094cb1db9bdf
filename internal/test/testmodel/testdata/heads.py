"""Gives the tiny Qwen3.5 and GLM models a prediction head with random weights, as families/NAME_head.gguf, and has llama.cpp compute
that head's logits (heads.c).

    python heads.py PATH/TO/llama.cpp PATH/TO/THE/FOLDER/WITH/libllama.so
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
LAYERS = {"qwen3_5": (2, 0), "qwen3_5_moe": (3, 2), "glm4moe": (3, 2)}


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
        if key.endswith("recurrent_layers"):
            value = [*value[:layers], False]
        writer.add_key_value(key, value, *field.types)
    writer.add_block_count(layers + 1)
    writer.add_nextn_predict_layers(1)

    def add(name: str, data: Any, kind: Any) -> None:
        if widen:
            data, kind = gguf.dequantize(data, kind), None
        writer.add_tensor(name, data, raw_dtype=kind)

    prefix = f"blk.{layers}."
    hidden = reader.fields[f"{architecture}.embedding_length"].contents()
    shapes = {f"nextn.{norm}.weight": [hidden] for norm in ("enorm", "hnorm", "shared_head_norm")}
    shapes["nextn.eh_proj.weight"] = [hidden, 2 * hidden]
    for tensor in reader.tensors:
        if not tensor.name.startswith(prefix):
            add(tensor.name, tensor.data, tensor.tensor_type)
        if tensor.name.startswith(f"blk.{like}."):
            shapes[tensor.name.removeprefix(f"blk.{like}.")] = tensor.shape.tolist()[::-1]
    for name, shape in shapes.items():
        values = random.uniform(0.5, 1.5, shape) if "norm" in name else random.normal(0, 1.5 / shape[-1] ** 0.5, shape)
        kind = gguf.GGMLQuantizationType["F32" if len(shape) == 1 or "gate_inp" in name else "F16"]
        add(prefix + name, gguf.quantize(values, kind), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    source, libraries = sys.argv[1:]
    tokens = [str(token) for token in json.loads((HERE / "moe.json").read_text())["tokens"]]
    with tempfile.TemporaryDirectory() as scratch:
        program = f"{scratch}/heads"
        flags = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
        subprocess.run(["cc", str(HERE / "heads.c"), "-o", program, *flags], check=True)
        for name, (layers, like) in LAYERS.items():
            target = HERE / "families" / f"{name}_head.gguf"
            wide = Path(scratch) / target.name  # llama.cpp would round its activations to the weights' type
            for path in (target, wide):
                add_head(HERE / "families" / f"{name}.gguf", path, layers, like, widen=path == wide)
            with target.with_suffix(".f32").open("wb") as logits:
                subprocess.run([program, str(wide), *tokens], stdout=logits, check=True)


if __name__ == "__main__":
    main()
