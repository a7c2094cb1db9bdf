"""Writes what the kernels take from the gguf package, which must be new enough to have F8_E4M3.

TYPE.bin is for the tests: random blocks, then the float32 values that the package makes of them. The codebooks go to
package layout.
"""

from pathlib import Path

import gguf
import numpy as np

TYPES = """F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4
NVFP4 F8_E4M3 Q2_0 Q1_0 IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_S IQ1_M"""
CODEBOOKS = "IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_S"
VALUES = 1024
HERE = Path(__file__).parent


def write_blocks(name: str, random: np.random.Generator) -> None:
    kind = gguf.GGMLQuantizationType[name]
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks: list[np.ndarray] = []
    while len(blocks) < VALUES // block_values:
        block = random.integers(0, 256, block_bytes, np.uint8)
        with np.errstate(all="ignore"):
            if 1e-30 < np.abs(gguf.dequantize(block, kind)).max() < 1e30:
                blocks.append(block)
    if name == "NVFP4":
        blocks[0][:4] = 0x00, 0x01, 0x7F, 0xFF  # the scales that are special
    raw = np.concatenate(blocks)
    (HERE / f"{name}.bin").write_bytes(raw.tobytes() + gguf.dequantize(raw, kind).astype("<f4").tobytes())


def write_codebook(name: str) -> None:
    quant = getattr(gguf.quants, name)
    quant.init_grid()
    entries = quant.grid
    if name == "IQ1_S":
        entries = (entries + quant.delta) * 8 + 9  # in eighths, and with the type's Zero
    (HERE.parent / "internal/layout/codebooks" / f"{name}.bin").write_bytes(entries.astype(np.uint8).tobytes())


def main() -> None:
    random = np.random.default_rng(1)
    for name in TYPES.split():
        write_blocks(name, random)
    for name in CODEBOOKS.split():
        write_codebook(name)


if __name__ == "__main__":
    main()
