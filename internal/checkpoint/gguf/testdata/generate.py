"""Writes reference.gguf and a split model with the gguf package in llama.cpp's source tree (gguf-py)."""

from pathlib import Path

import gguf
import numpy as np


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_split() -> None:
    writer = gguf.GGUFWriter(Path(__file__).with_name("split.gguf"), "test", split_max_tensors=2, small_first_shard=True)
    for i in range(6):
        writer.add_tensor(f"t{i}", np.full(i + 1, i, dtype=np.int8))
    finish(writer)


def write_reference() -> None:
    writer = gguf.GGUFWriter(Path(__file__).with_name("reference.gguf"), "test")
    writer.add_uint8("u8", 200)
    writer.add_int16("i16", -3)
    writer.add_uint64("u64", 1 << 40)
    writer.add_float32("f32", 0.5)
    writer.add_float64("f64", 0.1)
    writer.add_bool("yes", True)
    writer.add_array("texts", ["a", "", "日本"])
    writer.add_array("ints", [1, -2])
    sizes = gguf.GGML_QUANT_SIZES.items()
    writer.add_array("types", [f"{t.value} {t.name} {n} {size}" for t, (n, size) in sizes])
    writer.add_tensor("first", np.ones(3, dtype=np.float32))
    writer.add_tensor("second", np.arange(8, dtype=np.int8).reshape(2, 4))
    finish(writer)


if __name__ == "__main__":
    write_reference()
    write_split()
