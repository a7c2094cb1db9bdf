"""Writes TYPE.bin for each weight type: random blocks, then the float32 values that the gguf package makes of them."""

from pathlib import Path

import gguf
import numpy as np

TYPES = "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
VALUES = 1024


def main() -> None:
    random = np.random.default_rng(1)
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks: list[np.ndarray] = []
        while len(blocks) < VALUES // block_values:
            block = random.integers(0, 256, block_bytes, np.uint8)
            with np.errstate(all="ignore"):
                if 1e-30 < np.abs(gguf.dequantize(block, kind)).max() < 1e30:
                    blocks.append(block)
        raw = np.concatenate(blocks)
        Path(__file__).with_name(f"{name}.bin").write_bytes(raw.tobytes() + gguf.dequantize(raw, kind).astype("<f4").tobytes())


if __name__ == "__main__":
    main()
