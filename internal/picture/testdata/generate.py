"""Writes small pictures, the pixels that transformers makes of them, and what its processors make of pictures of many sizes.

    python generate.py

It needs Pillow and torchvision.
"""

import hashlib
import io
import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

HERE = Path(__file__).parent
MEAN, STD = [0.5, 0.4, 0.3], [0.5, 0.25, 0.2]


def pattern(width: int, height: int, channels: int = 3) -> Any:
    """Has slopes and sharp edges. The Go tests draw the same."""
    y, x, channel = np.mgrid[:height, :width, :channels]
    return ((x * (channel + 2) + y * (7 - channel) + (x // 9 + y // 5 + channel) % 3 * 110) % 256).astype(np.uint8)


def write_files() -> None:
    """Writes each file, and the expected pixels beside it."""
    rgb, rgba = Image.fromarray(pattern(37, 22)), Image.fromarray(pattern(37, 22, 4))

    def save(name: str, image: Any, orientation: int = 0, **options: Any) -> None:
        if orientation:
            options["exif"] = Image.Exif()
            options["exif"].endian = "<>"[orientation % 2]
            options["exif"].update({0x0100: 37, 0x0112: orientation})
        image.save(HERE / "files" / name, **options)

    for orientation in range(1, 9):
        save(f"turned{orientation}.png", rgb, orientation)
    save("alpha.png", rgba)
    save("gray.png", rgb.convert("L"))
    save("gray_alpha.png", rgba.convert("LA"))
    save("palette_alpha.png", rgba.quantize(32))
    save("color_key.png", rgb, transparency=(0, 110, 220))
    save("turned.jpeg", rgb, 6)
    save("full.jpeg", rgb, subsampling="4:4:4")
    save("half.jpeg", rgb, subsampling="4:2:2")
    save("progressive.jpeg", rgb, progressive=True)
    save("gray.jpeg", rgb.convert("L"))
    save("cmyk.jpeg", rgb.convert("CMYK"))
    save("lossy.webp", rgb)
    save("lossy_alpha.webp", rgba, 8)
    save("lossless.webp", rgba, lossless=True)
    save("transparent.gif", rgb.quantize(16), transparency=3)
    save("animated.gif", rgb, save_all=True, append_images=[ImageOps.mirror(rgb)])
    buffer = io.BytesIO()
    rgb.save(buffer, "gif")
    (HERE / "files" / "small_frame.gif").write_bytes(buffer.getvalue()[:6] + bytes([40, 0, 30, 0]) + buffer.getvalue()[10:])
    for path in (HERE / "files").iterdir():
        upright: Any = ImageOps.exif_transpose(Image.open(path))
        Image.fromarray(convert_to_rgb(upright, return_numpy=True)).save(HERE / "pixels" / f"{path.name}.png")
    rgb.save(HERE / "animated.webp", save_all=True, append_images=[ImageOps.mirror(rgb)])


def write_large_files() -> None:
    """Writes files of many pixels and few bytes, for the test of memory."""
    flat = Image.new("RGBA", (900, 700), (200, 90, 30, 128))
    flat.putpixel((0, 0), (1, 2, 3, 4))
    flat.save(HERE / "large" / "alpha.png")
    flat.save(HERE / "large" / "lossy.webp")
    flat.save(HERE / "large" / "lossless.webp", lossless=True)
    flat.save(HERE / "large" / "palette.gif")
    flat.convert("RGB").save(HERE / "large" / "plain.jpeg", optimize=True)
    flat.convert("CMYK").save(HERE / "large" / "progressive.jpeg", progressive=True)


def idefics3(settings: dict[str, Any], image: Any) -> tuple[list[Any], str]:
    module: Any = transformers
    out = module.Idefics3ImageProcessor(
        size={"longest_edge": settings["LongestSide"]},
        max_image_size={"longest_edge": settings["TileSide"]},
        image_mean=MEAN,
        image_std=STD,
    )(image, return_row_col_info=True)
    names = SimpleNamespace(fake_image_token="<fake_token_around_image>", global_image_tag="<global-img>", image_token="<image>")
    names.image_seq_len = (settings["TileSide"] // settings["RowSide"]) ** 2
    return [tile.permute(1, 2, 0) for tile in out["pixel_values"][0]], module.Idefics3Processor.replace_image_token(names, out, 0)


def qwen(settings: dict[str, Any], image: Any) -> tuple[list[Any], str]:
    module: Any = transformers
    side = settings["RowSide"]
    size = {"shortest_edge": settings["MinRows"] * side**2, "longest_edge": settings["MaxRows"] * side**2}
    processor = module.Qwen2VLImageProcessor(
        size=size, patch_size=side // 2, temporal_patch_size=1, image_mean=MEAN, image_std=STD
    )
    out = processor(image, return_tensors="pt")
    _, lines, cols = (out["image_grid_thw"][0] // 2).tolist()
    patches = out["pixel_values"].view(lines, cols, 2, 2, 3, side // 2, side // 2)
    names = SimpleNamespace(image_processor=processor, image_token="<|image_pad|>")
    tile = patches.permute(0, 2, 5, 1, 3, 6, 4).reshape(lines * side, cols * side, 3)
    return [tile], module.Qwen3VLProcessor.replace_image_token(names, out, 0)


def gemma4(settings: dict[str, Any], image: Any) -> tuple[list[Any], str]:
    module: Any = transformers
    side = settings["RowSide"] // 3
    processor = module.Gemma4ImageProcessor(
        patch_size=side, max_soft_tokens=settings["MaxRows"], do_normalize=True, image_mean=MEAN, image_std=STD
    )
    out = processor(image, return_tensors="pt")
    cols, lines = (out["image_position_ids"][0].amax(0) + 1).tolist()
    patches = out["pixel_values"][0, : lines * cols].view(lines, cols, side, side, 3)
    names = SimpleNamespace(boi_token="<|image>", image_token="<|image|>", eoi_token="<image|>")
    tile = patches.permute(0, 2, 1, 3, 4).reshape(lines * side, cols * side, 3)
    return [tile], module.Gemma4Processor.replace_image_token(names, out, 0)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def process(settings: dict[str, Any], width: int, height: int) -> dict[str, Any]:
    """Keeps hashes of the prompt's text, and of the tiles' pixels as the bytes that were normalized."""
    run = {"idefics3": idefics3, "qwen": qwen, "gemma4": gemma4}[settings["Family"]]
    tiles, text = run(settings, Image.fromarray(pattern(width, height)))
    pixels = ((torch.stack(tiles) * torch.tensor(STD) + torch.tensor(MEAN)) * 255).round().to(torch.uint8)
    return {
        "Size": [width, height],
        "Tiles": list(pixels.shape[:3]),
        "Text": digest(text.encode()),
        "Pixels": digest(pixels.numpy().tobytes()),
    }


def write_cases() -> None:
    random.seed(1)
    shapes = [(640, 480), (333, 1000), (16, 16), (1800, 10)]
    many = [*shapes, (1, 1), (96, 96), (3, 590), (20, 28), *((random.randint(2, 300), random.randint(2, 300)) for _ in range(25))]
    groups: list[tuple[dict[str, Any], list[tuple[int, int]]]] = [
        ({"Family": "idefics3", "RowSide": 64, "TileSide": 512, "LongestSide": 2048}, shapes[:2]),
        ({"Family": "idefics3", "RowSide": 8, "TileSide": 32, "LongestSide": 110}, many),
        ({"Family": "idefics3", "RowSide": 8, "TileSide": 32, "LongestSide": 30}, shapes),
        ({"Family": "qwen", "RowSide": 32, "MinRows": 64, "MaxRows": 16384}, shapes),
        ({"Family": "qwen", "RowSide": 8, "MinRows": 6, "MaxRows": 300}, many),
        ({"Family": "gemma4", "RowSide": 48, "MaxRows": 280}, shapes),
        ({"Family": "gemma4", "RowSide": 12, "MaxRows": 70}, many),
    ]
    cases = (
        [{"Processor": settings | {"Mean": MEAN, "Std": STD}}, *(process(settings, *size) for size in sizes)]
        for settings, sizes in groups
    )
    (HERE / "processed.jsonl").write_text("".join(json.dumps(case) + "\n" for case in itertools.chain(*cases)))


if __name__ == "__main__":
    for folder in ("files", "pixels", "large"):
        (HERE / folder).mkdir(exist_ok=True)
    write_files()
    write_large_files()
    write_cases()
