"""WebP files read as Pillow decodes them."""

import io

import numpy as np
from image_batches import (
    HEIGHT,
    WIDTH,
    assert_packs,
    assert_refuses,
    mutations,
    read_each,
    truncations,
    values,
)
from samples import Image, encoded, smooth

PHOTO = smooth(1, HEIGHT, WIDTH)[0]
RGBA = values(np.uint8, 4)


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


FILES = {
    "lossless.webp": encoded(RGBA[..., :3], "WEBP", lossless=True),
    "lossless-alpha.webp": encoded(RGBA, "WEBP", lossless=True, exact=True),
    "lossy.webp": encoded(PHOTO, "WEBP", quality=70),
    "lossy-alpha.webp": encoded(np.dstack([PHOTO, RGBA[..., 3]]), "WEBP", exif=exif_of(1)),
}


def test_lossless_and_lossy_with_and_without_alpha(reader):
    cases = {
        name: (content, RGBA[..., :3] if "less" in name else Image.open(io.BytesIO(content)))
        for name, content in FILES.items()
    }
    cases = {name: (content, np.array(image)[..., :3]) for name, (content, image) in cases.items()}
    cases["no-extension"] = encoded(RGBA[..., 0], "WEBP", lossless=True), RGBA[..., 0]
    assert_packs(reader, cases)


def test_alpha_is_a_channel(reader):
    assert_packs(reader, {"a.webp": (FILES["lossless-alpha.webp"], RGBA)}, "--channels", "all")


def test_exif_orientation(reader):
    from PIL import ImageOps

    cases = {}
    for orientation in range(1, 9):
        stored = PHOTO if orientation < 5 else PHOTO.swapaxes(0, 1)
        content = encoded(stored, "WEBP", lossless=True, exif=exif_of(orientation))
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        cases[f"{orientation}.webp"] = content, upright
    assert len({image.tobytes() for _, image in cases.values()}) == 4
    assert_packs(reader, cases)


def test_animations_and_truncated_files_are_refused(reader):
    cases = {name: (content, "WebP") for name, content in truncations(FILES, 12).items()}
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - PHOTO)]}
    cases["animated.webp"] = encoded(PHOTO, "WEBP", **frames), "animated"
    forged = bytearray(FILES["lossy-alpha.webp"])
    forged[24:30] = (59_999).to_bytes(3, "little") * 2  # the canvas's sides
    cases["forged.webp"] = forged, "damaged"
    assert_refuses(reader, cases, FILES["lossy.webp"])


def test_mutated_files(reader):
    found, _ = read_each(reader, mutations(FILES, 40), FILES["lossy.webp"], "--image-size", 8)
    assert sum(isinstance(each, str) and "damaged WebP" in each for each in found.values()) > 10
