"""Writes reference.gguf: what the gguf package makes of given bytes and values, for each type."""

from pathlib import Path

import gguf
import numpy as np

DECODED = ["F32", "F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K", "Q5_0", "MXFP4"]
ENCODED = ["F32", "F16", "BF16", "Q4_0", "Q8_0", "Q5_0", "MXFP4"]  # the package cannot encode K-quants
VALUES = 1024


def main() -> None:
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(Path(__file__).with_name("reference.gguf"), "test")
    writer.add_array("decoded", DECODED)
    writer.add_array("encoded", ENCODED)

    values = random.normal(0, 0.05, VALUES).astype(np.float32)
    values[:32] = 0
    values[32:64] = [127, *np.arange(-15, 16) + 0.5]  # ties in Q8_0
    values[64:96] = [-8, 8, *np.arange(-15, 15) / 2]  # ties in Q4_0, and two extremes
    values[96:98] = [1 + 2**-8, 1 + 3 * 2**-8]  # ties in BF16
    writer.add_tensor("values", values)
    for name in ENCODED:
        kind = gguf.GGMLQuantizationType[name]
        encoded = gguf.quantize(values, kind)
        writer.add_tensor(f"{name}.encoded", encoded.view(np.int8))

    for name in DECODED:
        kind = gguf.GGMLQuantizationType[name]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        noise = random.integers(0, 256, VALUES // block_values * block_bytes, np.uint8)
        writer.add_tensor(f"{name}.noise", noise.view(np.int8))
        with np.errstate(invalid="ignore", over="ignore"):
            writer.add_tensor(f"{name}.decoded", gguf.dequantize(noise, kind))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
