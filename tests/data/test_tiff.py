"""TIFF files that tifffile and Pillow write pack to the pixels that were written."""

import io
import itertools
import struct

import numpy as np
import pytest
from driver import require
from image_batches import (
    HEIGHT,
    WIDTH,
    assert_packs,
    assert_refuses,
    levels,
    mutations,
    read_each,
    refusal_in_little_memory,
    truncations,
    values,
)
from samples import Image, encoded, smooth

require("tifffile", "imagecodecs")
import tifffile

ALL = ["--channels", "all"]
DEEP = ["--pixel-range", "0,65535"]
PHOTO = smooth(1, HEIGHT, WIDTH)[0]
GREY = values(np.uint8)
BLOCKS = {"strip": {}, "strips": {"rowsperstrip": 5}, "tiles": {"tile": (16, 32)}}


def pages(*each, **options):
    """A file of several series, each of them (pixels, options)."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for pixels, own in each:
            writer.write(pixels, **own)
    return file.getvalue()


def stack(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def tiff(pixels, planar=False, **options):
    """One page, of [H, W] or [H, W, C]."""
    options.setdefault("photometric", "rgb" if pixels.shape[2:] == (3,) else "minisblack")
    if pixels.ndim == 3:
        options["planarconfig"] = "separate" if planar else "contig"
    return stack(np.moveaxis(pixels, 2, 0) if planar else pixels, **options)


def from_pillow(image, **options):
    file = io.BytesIO()
    image.save(file, "TIFF", **options)
    return file.getvalue()


def with_tags(content, **tags):
    file = io.BytesIO(content)
    with tifffile.TiffFile(file) as opened:
        for name, value in tags.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def no_data(text):
    return [(42113, "s", 0, text, True)]


def every_layout(dtype, *channels):
    """Yields a name, a file and its pixels."""
    codecs = [(None, False), ("packbits", False)]
    codecs += itertools.product(["lzw", "zlib", "zstd", "lzma"], [False, True])
    planes = [False, True] if channels else [False]
    for seed, ((compression, predictor), blocks, planar, order) in enumerate(
        itertools.product(codecs, BLOCKS, planes, "<>")
    ):
        pixels = values(dtype, *channels, seed=seed)
        options = {"compression": compression, "predictor": predictor, **BLOCKS[blocks]}
        if compression == "lzma":
            options["compressionargs"] = {"level": 0}  # the others take long to set up
        content = tiff(pixels, planar, byteorder=order, bigtiff=seed % 5 < 2, **options)
        name = f"{compression}-{predictor}-{blocks}-{planar}-{pixels.ndim}-{seed}.tif"
        yield name, content, pixels


RANGES = {"uint16": (0, 65535), "int16": (-32768, 32767), "float32": (0, 1)}


@pytest.mark.parametrize("bands", [3, 13])
@pytest.mark.parametrize("dtype", ["uint8", *RANGES])
def test_every_layout_compression_and_predictor(reader, dtype, bands):
    low, high = RANGES.get(dtype, (0, 255))
    files = [*every_layout(dtype, bands), *(every_layout(dtype) if bands == 3 else [])]
    cases = {
        name: (content, pixels if dtype == "uint8" else levels(pixels, low, high))
        for name, content, pixels in files
    }
    assert_packs(reader, cases, f"--pixel-range={low},{high}")


@pytest.mark.parametrize(
    ("dtypes", "low", "high"),
    [(["float16", "float64"], 0, 1), (["int8", "int32", "int64"], -128, 255), (["uint32"], 0, 1e5)],
)
def test_other_types(reader, dtypes, low, high):
    cases = {}
    for dtype, order, compression in itertools.product(dtypes, "<>", [None, "zlib"]):
        pixels = values(dtype, 3, bits=8 if low < 0 else 16)
        predictor = compression is not None and dtype != "int64"
        content = tiff(pixels, byteorder=order, compression=compression, predictor=predictor)
        cases[f"{dtype}-{len(cases)}.tif"] = content, levels(pixels, low, high)
    assert_packs(reader, cases, f"--pixel-range={low},{high}")


def test_samples_that_do_not_fill_their_bytes(reader):
    cases = {}
    for bits, blocks in itertools.product([1, 2, 4, 10, 12, 14], BLOCKS):
        pixels = values(np.uint8 if bits < 8 else np.uint16, bits=bits)[:, ::-1]
        content = tiff(pixels, bitspersample=bits, **BLOCKS[blocks])
        stretch = 65535 // (2**bits - 1) if bits < 8 else 1
        cases[f"{bits}-{blocks}.tif"] = content, pixels.astype(int) * stretch
    colours = values(np.uint16, 3, bits=12)
    cases["rgb.tif"] = tiff(colours, bitspersample=12), colours
    deep = values(np.uint16)
    cases["white.tif"] = tiff(deep, photometric="miniswhite", byteorder=">"), 65535 - deep
    assert_packs(reader, cases, *DEEP)


def test_colour_spaces_and_pillows_files(reader):
    colours = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint16)
    palette = {"photometric": "palette", "colormap": colours.T * 257}
    cases = {
        "palette.tif": (tiff(GREY, **palette), colours[GREY]),
        "palette-tiles.tif": (tiff(GREY, **palette, tile=(16, 16)), colours[GREY]),
        "imagej-lut.tif": (stack(GREY, imagej=True, colormap=palette["colormap"]), GREY),
        "white.tif": (tiff(GREY, photometric="miniswhite"), 255 - GREY),
        "white-bits.tif": (stack(GREY > 99, photometric="miniswhite"), 255 * (GREY <= 99)),
        "webp.tif": (tiff(PHOTO, compression="webp", compressionargs={"lossless": True}), PHOTO),
        "lerc.tif": (tiff(GREY, compression="lerc"), GREY),
        "no-extension": (tiff(PHOTO), PHOTO),
        "no-unit.tif": (with_tags(tiff(PHOTO), ResolutionUnit=0), PHOTO),
    }
    for mode, compression in [
        *itertools.product(["1", "L", "LA", "P", "RGB", "RGBA"], ["raw", "tiff_lzw"]),
        *itertools.product(["1"], ["group3", "group4", "tiff_ccitt"]),
        ("CMYK", "tiff_adobe_deflate"),
    ]:
        image = Image.fromarray(PHOTO).convert(mode)
        content = from_pillow(image, compression=compression)
        cases[f"{mode}-{compression}.tif"] = content, image.convert("RGB")
    assert_packs(reader, cases)


def test_jpeg(reader):
    files = {"pillow.tif": encoded(PHOTO, "TIFF", compression="jpeg")}
    for name, blocks in [("strips", {"rowsperstrip": 16}), ("tiles", {"tile": (16, 32)})]:
        jpeg = {"compression": "jpeg", **blocks}
        files[f"grey-{name}.tif"] = tiff(PHOTO[..., 0], **jpeg)
        files[f"planar-{name}.tif"] = tiff(PHOTO, planar=True, **jpeg)
        files[f"rgb-{name}.tif"] = tiff(PHOTO, compressionargs={"outcolorspace": "rgb"}, **jpeg)
        for subsampling in [(1, 1), (2, 1), (2, 2)]:
            files[f"ycbcr-{len(files)}.tif"] = tiff(PHOTO, subsampling=subsampling, **jpeg)
    cases = {}
    for name, content in files.items():
        pixels = tifffile.imread(io.BytesIO(content))
        cases[name] = content, np.moveaxis(pixels, 0, 2) if "planar" in name else pixels
    assert_packs(reader, cases)


def test_orientation(reader):
    cases = {}
    for orientation, mode in itertools.product(range(1, 9), ["RGB", "P"]):
        image = Image.fromarray(PHOTO if orientation < 5 else PHOTO.swapaxes(0, 1)).convert(mode)
        content = from_pillow(image, tiffinfo={274: orientation})
        cases[f"{orientation}-{mode}.tif"] = content, Image.open(io.BytesIO(content)).convert("RGB")
    assert_packs(reader, cases)


@pytest.mark.parametrize(
    ("dtype", "marks"),
    [
        ("uint16", ["65535", "7"]),
        ("int16", ["-9999", "32767"]),
        ("float32", ["nan", "9999", "0.3", "3.40282e+38", "-3.4028234663852886e+38"]),
    ],
)
def test_the_no_data_value_is_black(reader, dtype, marks):
    low, high = RANGES[dtype]
    cases = {}
    for mark in marks:
        pixels = values(dtype, 3)
        stored = np.finfo(dtype).max if mark == "3.40282e+38" else np.dtype(dtype).type(mark)
        pixels[10:20, :9] = pixels[30, 30, 1] = stored
        expected = np.where(np.isnan(pixels) | (pixels == stored), 0, levels(pixels, low, high))
        cases[f"{mark}.tif"] = tiff(pixels, extratags=no_data(mark)), expected
        # GDAL may leave out a tile that has no data.
        pixels[16:32, :32], expected = stored, expected.copy()
        expected[16:32, :32] = 0
        tiles = [pixels[y : y + 16, x : x + 32] for y in (0, 16, 32) for x in (0, 32)]
        options = {"shape": pixels.shape, "dtype": dtype, "tile": (16, 32), "photometric": "rgb"}
        sparse = stack(
            iter([*tiles[:2], None, *tiles[3:]]),
            compression="lzw",
            extratags=no_data(mark),
            **options,
        )
        cases[f"sparse-{mark}.tif"] = sparse, expected
    assert_packs(reader, cases, f"--pixel-range={low},{high}")


def test_the_no_data_value_is_left_out_of_the_pixel_range(reader):
    pixels = values(np.uint16, bits=12)
    marked = np.where(GREY < 128, 5000, pixels).astype(np.uint16)
    expected = np.where(GREY < 128, 0, levels(pixels, 0, 4095))
    assert_packs(reader, {"a.tif": (tiff(marked, extratags=no_data("5000")), expected)})


def ome(size_c, *tiff_data):
    data = "".join(f'<TiffData IFD="{page}" FirstC="{channel}"/>' for page, channel in tiff_data)
    return (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        f'<Image><Pixels SizeC="{size_c}" SizeZ="1" SizeT="1">{data}</Pixels></Image></OME>'
    )


@pytest.mark.parametrize("channels", [2, 3, 5])
def test_pages_as_channels(reader, channels):
    pixels = values(np.uint16, channels)
    planes = np.moveaxis(pixels, 2, 0)
    grey = {"photometric": "minisblack"}
    axes = {"metadata": {"axes": "CYX"}, **grey}
    order = np.roll(range(channels), 1)
    listed = {"description": ome(channels, *enumerate(order)), "metadata": None, **grey}
    overviews = planes[:, ::2, ::2], {"subfiletype": 1, **grey}
    files = {
        "imagej.tif": stack(planes, imagej=True, byteorder=">", **axes),
        "imagej-inverted-lut.tif": stack(
            planes, imagej=True, **axes | {"photometric": "miniswhite"}
        ),
        "imagej-deflate.tif": stack(planes, imagej=True, compression="zlib", **axes),
        "ome.tif": stack(planes, ome=True, tile=(16, 16), compression="lzw", **axes),
        "ome-pyramid.tif": pages((planes, {"subifds": 1, **axes}), overviews, ome=True),
        "ome-reordered.tif": stack(planes[order], **listed),
        "ome-samples.tif": tiff(pixels, ome=True),
        "samples.tif": tiff(pixels, planar=True),
    }
    assert_packs(reader, {name: (each, pixels) for name, each in files.items()}, *ALL, *DEEP)


def test_three_stains_are_not_colours(reader):
    stains = np.moveaxis(values(np.uint16, 3), 2, 0)
    (reader / "stains.tif").write_bytes(stack(stains, imagej=True, metadata={"axes": "CYX"}))
    (reader / "photo.tif").write_bytes(tiff(PHOTO))
    assert "as RGB" not in reader.inspect("stains.tif", "--channels", "all")
    assert "as RGB" in reader.inspect("photo.tif", "--channels", "all")


def test_pages_beyond_the_part_that_is_read_for_the_header(reader):
    pixels = np.tile(values(np.uint16, 3), (8, 8, 1))
    planes, grey = np.moveaxis(pixels, 2, 0), {"photometric": "minisblack", "metadata": None}
    described = {"description": ome(3), **grey}
    files = {
        "imagej.tif": stack(planes, imagej=True, metadata={"axes": "CYX"}),
        "apart.tif": pages((planes[0], described), (planes[1], grey), (planes[2], grey)),
        "swapped.tif": pages(*[(plane, described) for plane in planes], byteorder=">"),
    }
    assert_packs(reader, {name: (content, pixels) for name, content in files.items()}, *DEEP)


def test_overviews_and_masks_are_skipped(reader):
    full, small = (PHOTO, {"tile": (16, 16)}), (PHOTO[::2, ::2], {"subfiletype": 1})
    mask = GREY > 9, {"subfiletype": 4, "photometric": "mask"}
    files = {
        "geotiff.tif": pages(full, mask, small, (PHOTO[::4, ::4], {"subfiletype": 1})),
        "thumbnail-first.tif": pages(small, full),
        "subifd.tif": pages((PHOTO, {"subifds": 1}), small),
    }
    assert_packs(reader, {name: (content, PHOTO) for name, content in files.items()})


def test_what_is_not_read_is_refused_with_its_cause(reader):
    six = np.moveaxis(values(np.uint8, 6), 2, 0)
    grey = {"photometric": "minisblack"}
    cases = {}
    for writer, (axes, cause) in itertools.product(
        ["imagej", "ome"],
        [("Z", "6 slices"), ("T", "6 time points"), ("ZC", "2 slices"), ("TC", "2 time points")],
    ):
        planes = six if len(axes) == 1 else six.reshape(2, 3, HEIGHT, WIDTH)
        options = {writer: True, "metadata": {"axes": axes + "YX"}, **grey}
        cases[f"{writer}-{axes}"] = stack(planes, **options), cause
    described = {"metadata": None, **grey}
    slices = {"metadata": {"axes": "ZYX"}}
    cases |= {
        "unlabelled": (stack(six), "6 pages, and no ImageJ"),
        "unlabelled-rgb": (stack(np.stack([PHOTO, PHOTO])), "2 pages, and no ImageJ"),
        "first-page-only": (stack(six, truncate=True), "only its first page"),
        "imagej-first-page-only": (stack(six, imagej=True, truncate=True, **slices), "6 slices"),
        "metamorph": (tiff(GREY, extratags=[(33629, "2I", 3, [1] * 6, True)]), "3 planes"),
        "series": (pages((GREY, {}), (GREY, {}), ome=True), "2 series"),
        "sizes": (pages((GREY[1:], {}), (GREY[1::2, ::2], {})), "not marked as overviews"),
        "channels-elsewhere": (stack(six[:2], description=ome(3), **described), "the 3 channels"),
        "page-twice": (stack(six[:2], description=ome(2, (0, 0), (0, 1)), **described), "2 chan"),
        "not-xml": (stack(six[:2], description=ome(2)[:-9], **described), "not XML"),
        "thumbnail": (tiff(GREY, subfiletype=1), "thumbnails"),
        "volume": (stack(six, volumetric=True, tile=(2, 16, 16)), "volume"),
        "complex": (tiff(GREY.astype(np.complex64)), "complex"),
        "lab": (tiff(PHOTO, photometric="cielab"), "Lab colour"),
        "deep-cmyk": (tiff(values(np.uint16, 4), photometric="separated"), "CMYK"),
        "white-float": (tiff(values(np.float32), photometric="miniswhite"), "zero is white"),
        "jpeg-2000": (tiff(GREY, compression="jpeg2000"), "JPEG 2000"),
        "jpeg-xl": (with_tags(tiff(GREY), Compression=50002), "JPEG XL"),
        "jpeg-12": (tiff(values(np.uint16, bits=12), compression="jpeg"), "12-bit JPEG"),
        "predictor": (
            with_tags(tiff(GREY, compression="lzw", predictor=True), Predictor=34892),
            "Predictor",
        ),
    }
    assert_refuses(reader, {f"{name}.tif": case for name, case in cases.items()}, tiff(GREY))


DAMAGEABLE = {
    "plain.tif": tiff(PHOTO, rowsperstrip=9),
    "lzw.tif": tiff(PHOTO, compression="lzw", predictor=True, planar=True, byteorder=">"),
    "deflate.tif": tiff(GREY, compression="zlib", tile=(16, 16), bigtiff=True),
    "zstd.tif": tiff(GREY, compression="zstd", extratags=no_data("7")),
    "packbits.tif": tiff(GREY, compression="packbits"),
    "jpeg.tif": tiff(PHOTO, compression="jpeg", rowsperstrip=16),
    "ome.tif": stack(np.stack([GREY, GREY]), ome=True, metadata={"axes": "CYX"}),
    "palette.tif": from_pillow(Image.fromarray(PHOTO).convert("P"), compression="tiff_lzw"),
}


def test_missing_pixels_are_never_made_up(reader):
    files = truncations(DAMAGEABLE, 12)
    for name, content in DAMAGEABLE.items():
        if "ome" not in name:
            files[f"taller-{name}"] = with_tags(content, ImageLength=2 * HEIGHT)
            files[f"wider-{name}"] = with_tags(content, ImageWidth=2 * WIDTH)
    assert_refuses(
        reader, {name: (each, "damaged TIFF") for name, each in files.items()}, tiff(GREY)
    )


def test_mutated_files(reader):
    options = ["--image-size", 8, "--pixel-range", "0,255", "--channels", 0]
    found, _ = read_each(reader, mutations(DAMAGEABLE, 50), tiff(GREY), *options)
    assert sum(isinstance(each, str) and "damaged TIFF" in each for each in found.values()) > 50


@pytest.mark.parametrize(
    "forged",
    [
        {"ImageWidth": 60_000, "ImageLength": 60_000, "RowsPerStrip": 60_000},
        {"ImageWidth": 16_000, "ImageLength": 16_000, "RowsPerStrip": 16_000},  # of 12 bytes each
        {"TileWidth": 65_520, "TileLength": 65_520},
    ],
)
def test_a_forged_size_is_refused_before_it_is_allocated(reader, forged):
    blocks = {"tile": (48, 48)} if "TileWidth" in forged else {}
    content = with_tags(tiff(values(np.float32, 3), compression="zlib", **blocks), **forged)
    assert "above the limit" in refusal_in_little_memory(reader, "a.tif", content)


def test_pages_that_form_a_loop(reader):
    content = bytearray(tiff(GREY))
    (entries,) = struct.unpack_from("<H", content, 8)
    struct.pack_into("<I", content, 10 + 12 * entries, 8)
    found, _ = read_each(reader, {"a.tif": content}, tiff(PHOTO))
    assert "damaged TIFF" in found["a.tif"]
