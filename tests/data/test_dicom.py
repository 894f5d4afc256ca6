"""DICOM files pack to the values that were written, and nothing of a patient comes out of them."""

import functools
import io
import itertools
import struct
import zlib
from pathlib import Path

import jpeg_ls
import numpy as np
import pytest
from dicom_files import (
    SECRET,
    SECRET_NUMBER,
    compressed,
    dataset,
    decoded,
    jpeg_2000,
    lossless_jpeg,
    native,
    rle,
    saved,
    unsigned,
    without_header,
)
from driver import require
from image_batches import (
    HEIGHT,
    WIDTH,
    assert_packs,
    assert_refuses,
    mutations,
    read_each,
    refusal_in_little_memory,
    truncations,
    values,
    write_folder,
)
from samples import Image, encoded, smooth

require("pydicom", "imagecodecs")
import imagecodecs
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

DEEP = ["--pixel-range", "0,65535"]
SIGNED = ["--pixel-range=-32768,32767"]
GREY, SCAN, COLOURS = values(np.uint8), values(np.uint16, bits=12), values(np.uint8, 3)
PHOTO = smooth(1, HEIGHT, WIDTH)[0]
NATIVE = {
    "implicit": uid.ImplicitVRLittleEndian,
    "explicit": uid.ExplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
}


def every_syntax(pixels, bits, **tags):
    files = {name: native(pixels, syntax, bits, **tags) for name, syntax in NATIVE.items()}
    files["rle"] = rle(pixels, bits, **tags)
    frames = {
        "jpeg": (uid.JPEGLosslessSV1, lossless_jpeg(pixels, bits)),
        "jpeg-ls": (uid.JPEGLSLossless, jpeg_ls.encode(unsigned(pixels, bits), bits)),
        "jpeg-2000": (uid.JPEG2000Lossless, jpeg_2000(pixels, bits)),
    }
    return files | {name: compressed(pixels, *each, bits, **tags) for name, each in frames.items()}


def expecting(pixels, prefix, files):
    return {f"{prefix}-{name}.dcm": (content, pixels) for name, content in files.items()}


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
def test_every_syntax_at_each_depth(reader, dtype):
    cases = {}
    for bits, inverted in [(10, False), (12, True), (14, False), (16, False), (16, True)]:
        pixels = values(dtype, bits=bits, seed=len(cases))
        files = every_syntax(pixels, bits, PhotometricInterpretation=f"MONOCHROME{2 - inverted}")
        expected = pixels.astype(int)
        if inverted:
            expected = expected.min() + expected.max() - expected
        cases |= expecting(expected + 32768 * (dtype == "int16"), f"{bits}-{inverted}", files)
    assert_packs(reader, cases, *(SIGNED if dtype == "int16" else DEEP))


def test_every_syntax_at_8_bits_and_in_colour(reader):
    inverted = {"PhotometricInterpretation": "MONOCHROME1"}
    cases = expecting(GREY, "grey", every_syntax(GREY, 8))
    cases |= expecting(255 - GREY, "inverted", every_syntax(GREY, 8, **inverted))
    cases |= expecting(COLOURS, "rgb", every_syntax(COLOURS, 8))
    planes = np.moveaxis(COLOURS, 2, 0).tobytes()
    files = {"planar": native(COLOURS, PlanarConfiguration=1, PixelData=planes)}
    transformed = jpeg_2000(COLOURS, 8), 8
    files["rct"] = compressed(
        COLOURS, uid.JPEG2000Lossless, *transformed, PhotometricInterpretation="YBR_RCT"
    )
    interleaved = imagecodecs.jpegls_encode(COLOURS)
    files["interleaved-jpeg-ls"] = compressed(COLOURS, uid.JPEGLSLossless, interleaved)
    cases |= expecting(COLOURS, "rgb", files)
    in_words = dataset(GREY.view("u2").byteswap().view("u1"))
    in_words["PixelData"].VR = "OW"
    cases["words.dcm"] = saved(in_words, uid.ExplicitVRBigEndian), GREY
    cases["in-16.dcm"] = native(GREY.astype("u2") | 0x300, bits=8), GREY
    cases["4-bit.dcm"] = native(GREY, bits=4), GREY % 16 * 17
    assert_packs(reader, cases)


def test_ybr_and_palettes_are_as_pydicom_converts_them(reader):
    from pydicom.pixels import apply_color_lut

    pairs = values(np.uint8, 2).tobytes()
    files = {
        "ybr": native(COLOURS, PhotometricInterpretation="YBR_FULL"),
        "ybr-rle": rle(COLOURS, PhotometricInterpretation="YBR_FULL"),
        "ybr-422": native(COLOURS, PhotometricInterpretation="YBR_FULL_422", PixelData=pairs),
    }
    cases = {f"{name}.dcm": (content, decoded(content)) for name, content in files.items()}
    random = np.random.default_rng(0)
    for indices, entries, first, depth in [
        (GREY, 256, 0, 16),
        (GREY, 90, 9, 8),
        (SCAN, 4096, 0, 16),
    ]:
        data = dataset(indices, PhotometricInterpretation="PALETTE COLOR")
        for colour in ["Red", "Green", "Blue"]:
            table = random.integers(0, 1 << depth, entries, f"u{depth // 8}")
            data.add_new(
                f"{colour}PaletteColorLookupTableDescriptor", "US", [entries, first, depth]
            )
            data.add_new(f"{colour}PaletteColorLookupTableData", "OW", table.tobytes())
        colours = apply_color_lut(indices, data) >> depth - 8
        for name in ["implicit", "explicit"]:
            cases[f"palette-{entries}-{name}.dcm"] = saved(data, NATIVE[name]), colours
    assert_packs(reader, cases)


def test_16_bit_colour(reader):
    pixels = values(np.uint16, 3)
    assert_packs(reader, expecting(pixels, "rgb", every_syntax(pixels, 16)), *DEEP)


def test_bits_beside_the_stored_ones_are_ignored(reader):
    garbage = values(np.uint16, seed=1)
    cases = {}
    for dtype, low_bit in itertools.product(["uint16", "int16"], [0, 4]):
        pixels = values(dtype, bits=12)
        words = (unsigned(pixels, 12) << low_bit | garbage & (0xFFFF ^ 0xFFF << low_bit)).view(
            dtype
        )
        tags = {"BitsStored": 12, "HighBit": 11 + low_bit}
        files = every_syntax(words, 16)
        for name, content in files.items():
            if name != "deflated":
                for element, value in [(0x101, tags["BitsStored"]), (0x102, tags["HighBit"])]:
                    content = with_number(content, element, value)
                files[name] = content
        files["deflated"] = native(words, NATIVE["deflated"], **tags)
        cases |= expecting(pixels.astype(int) + 32768, f"{dtype}-{low_bit}", files)
    assert_packs(reader, cases, *SIGNED)


def with_number(content, element, value):
    """Overwrites a US element of group 0028."""
    for order in "<>":
        if (at := content.find(struct.pack(f"{order}HH", 0x28, element), 132, 900)) > 0:
            return content[: at + 8] + struct.pack(f"{order}H", value) + content[at + 10 :]
    raise KeyError(element)


def test_rescale_slope_and_intercept(reader):
    scan, signed = SCAN.astype(int), values(np.int16, bits=12)
    hounsfield = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    cases = expecting(scan - 1024, "ct", every_syntax(SCAN, 12, **hounsfield))
    group, transformation = Dataset(), Dataset()
    transformation.RescaleSlope, transformation.RescaleIntercept = 2, -7
    group.PixelValueTransformationSequence = [transformation]
    inverted = {"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": 2}
    wide = scan * 65536
    cases |= {
        "none.dcm": (native(SCAN), scan),
        "empty.dcm": (native(SCAN, RescaleSlope="", RescaleIntercept=""), scan),
        "signed.dcm": (native(signed, RescaleSlope=-3, RescaleIntercept=5), 5 - 3 * signed),
        "fraction.dcm": (native(SCAN * 4, RescaleSlope="2.5e-1"), scan),
        "inverted.dcm": (native(SCAN, bits=12, RescaleIntercept=9, **inverted), 8199 - 2 * scan),
        "8-bit.dcm": (native(GREY, RescaleSlope=100), 100 * GREY.astype(int)),
        "signed-8-bit.dcm": (native(GREY.view("i1")), GREY.view("i1")),
        "32-bit.dcm": (native(wide.astype("u4") * 16, RescaleSlope="9.5367431641e-7"), scan),
        "signed-32-bit.dcm": (native(signed.astype("i4")), signed),
        "enhanced.dcm": (native(SCAN, SharedFunctionalGroupsSequence=[group]), 2 * scan - 7),
        "window.dcm": (native(SCAN, WindowCenter=40, WindowWidth=80, NumberOfFrames=1), scan),
    }
    shifted = {name: (content, each.astype(int) + 32768) for name, (content, each) in cases.items()}
    assert_packs(reader, shifted, *SIGNED)


def test_variants_of_the_lossless_compressions(reader, tmp_path):
    def jpeg(frame, pixels=SCAN, **options):
        return compressed(pixels, uid.JPEGLossless, frame, **options), pixels

    def j2k(frame, syntax=uid.JPEG2000Lossless, **options):
        return compressed(SCAN, syntax, frame, **options), SCAN

    full, colours = values(np.uint16), values(np.uint16, 3)
    full[11, :4] = [0, 32768, 0, 32768]  # a difference that has a code of its own
    # Differences of each size, the larger ones so rare that their codes are long.
    steps = np.concatenate([[2**size] * max(1, 700 >> size) for size in range(16)])
    skewed = np.cumsum(np.resize(steps, HEIGHT * WIDTH)).astype("u2").reshape(HEIGHT, WIDTH)
    cases = {}
    for predictor in range(1, 8):
        cases[f"predictor-{predictor}"] = jpeg(lossless_jpeg(full, 16, predictor), full)
        restarting = lossless_jpeg(colours, 16, predictor, "-restart", 2)
        cases[f"restarts-{predictor}"] = jpeg(restarting, colours)
    (tmp_path / "scans").write_text("0: 4-0, 0, 0;\n1 2: 1-0, 0, 0;\n")
    cases |= {
        "scans": jpeg(lossless_jpeg(colours, 16, 1, "-scans", "scans"), colours),
        "long-codes": jpeg(lossless_jpeg(skewed, 16), skewed),
        "point-transform": jpeg(lossless_jpeg(SCAN * 4, 14, "1,2"), SCAN * 4),
        "liblj92": jpeg(imagecodecs.ljpeg_encode(SCAN, bitspersample=12), bits=12),
        "fragments": jpeg(lossless_jpeg(SCAN, 12), fragments=5),
        "8-bits-of-16": jpeg(lossless_jpeg(GREY, 8), GREY.astype("u2")),
        "tiles": j2k(jpeg_2000(SCAN, 12, "tilewidth=16", "tileheight=16"), fragments=3),
        "boxes": j2k(jpeg_2000(SCAN, 12, container="jp2")),
        "deeper": j2k(jpeg_2000(SCAN, 16), bits=12),
        "high-throughput": j2k(imagecodecs.htj2k_encode(SCAN, reversible=True), uid.HTJ2KLossless),
    }
    assert_packs(reader, {f"{name}.dcm": case for name, case in cases.items()}, *DEEP)


def test_variants_of_jpeg_ls(reader):
    """Noise would reach few contexts, and short runs only."""
    random = np.random.default_rng(0)
    cases = {}
    for bits, noise, channels in itertools.product([8, 16], [0, 1, 40], [0, slice(3)]):
        photo = smooth(1, 150, 170)[0].astype(int) * (257 if bits == 16 and noise else 1)
        photo += random.integers(-noise, noise + 1, photo.shape)
        photo[40:90], photo[100:, 20:150] = 0, 200
        pixels = photo.clip(0, 2**bits - 1).astype(f"u{bits // 8}")[..., channels].copy()
        frames = [imagecodecs.jpegls_encode(pixels, level=near) for near in (0, 1, 5)]
        if noise == 1:
            by_line = {"by_line": pixels.ndim == 3, "restart": 16 if bits == 8 else None}
            frames.append(jpeg_ls.encode(pixels, bits, presets=[2, 9, 30, 31], **by_line))
        if noise == 1 and bits == 8 and pixels.ndim == 2:
            frames += [jpeg_ls.encode(pixels >> 8 - few, few) for few in (2, 5)]
        for frame in frames:
            expected = imagecodecs.jpegls_decode(frame).astype("u2")
            content = compressed(expected, uid.JPEGLSNearLossless, frame)
            cases[f"{bits}-{noise}-{len(cases)}.dcm"] = content, expected
    for axes in (2, 3):
        assert_packs(reader, {k: case for k, case in cases.items() if case[1].ndim == axes}, *DEEP)


def test_a_codestream_whose_sign_or_depth_is_not_the_headers(reader):
    signed = values(np.int16, bits=13)
    frames = {
        "unsigned": (uid.JPEG2000Lossless, jpeg_2000(unsigned(signed, 13), 13)),
        "shallower": (uid.JPEG2000Lossless, jpeg_2000(signed, 13)),
        "jpeg-ls": (uid.JPEGLSLossless, jpeg_ls.encode(unsigned(signed, 13), 13)),
    }
    files = {name: compressed(signed, *each, bits=16) for name, each in frames.items()}
    assert_packs(reader, expecting(signed.astype(int) + 32768, "signed", files), *SIGNED)


def test_baseline_jpeg(reader):
    cases = {}
    for name, pixels, colour, options in [
        ("grey", PHOTO[..., 0], "MONOCHROME2", {}),
        ("ybr", PHOTO, "YBR_FULL_422", {"subsampling": 1}),
        ("rgb", PHOTO, "RGB", {"keep_rgb": True}),
    ]:
        frame = encoded(pixels, "JPEG", **options)
        expected = Image.open(io.BytesIO(frame))
        if name == "rgb":  # only the DICOM header is to say so
            frame = frame[:2] + frame[frame.index(b"\xff\xdb") :]
            for number, letter in enumerate(b"RGB", 1):
                frame = frame.replace(bytes([letter, 0x11, 0]), bytes([number, 0x11, 0]), 1)
            frame = frame.replace(b"\3R\0G\0B\0", b"\3\1\0\2\0\3\0")
        content = compressed(pixels, uid.JPEGBaseline8Bit, frame, PhotometricInterpretation=colour)
        cases[f"{name}.dcm"] = content, expected
    assert_packs(reader, cases)


def test_deep_lossy_compressions(reader):
    extended = imagecodecs.jpeg8_encode(SCAN, level=90, bitspersample=12)
    near = imagecodecs.jpegls_encode(SCAN, level=3)
    overshot = imagecodecs.jpegls_decode(near)
    assert overshot.max() > 4095
    rough = jpeg_2000(SCAN, 12, "rate=0.3")
    frames = {
        "extended.dcm": (uid.JPEGExtended12Bit, extended, imagecodecs.jpeg8_decode(extended)),
        "near.dcm": (uid.JPEGLSNearLossless, near, overshot.clip(0, 4095)),
        "rough.dcm": (uid.JPEG2000, rough, imagecodecs.jpeg2k_decode(rough)),
    }
    cases = {name: (compressed(SCAN, *each[:2], 12), each[2]) for name, each in frames.items()}
    assert_packs(reader, cases, *DEEP)


def test_any_name_and_the_liberties_that_writers_take(reader):
    plain = native(SCAN)
    icon = dataset(GREY, PixelData=encapsulate([encoded(GREY, "JPEG")]))
    icon["PixelData"].VR, icon["PixelData"].is_undefined_length = "OB", True
    long_header = dataset(SCAN)
    long_header.private_block(0x29, "Maker", create=True).add_new(1, "OB", bytes(200_000))
    explicit_uid, implicit_uid = b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2\0\0\0"
    frame = lossless_jpeg(SCAN, 12)
    files = {
        **dict.fromkeys(["IM0001", "1.2.840.113619.2.55", "a.DCM", "b.ima", "c.dicom"], plain),
        "bare-implicit": without_header(SCAN, implicit=True),
        "bare-explicit": without_header(SCAN, implicit=False),
        "tiff-preamble": b"II*\0" + plain[4:],
        "wrong-syntax": plain.replace(explicit_uid, implicit_uid),
        "trailer": plain + b"not an element",
        "padded": native(SCAN, PixelData=SCAN.tobytes() + bytes(128)),
        "long-header": saved(long_header),
        "icon": native(SCAN, IconImageSequence=[dataset(GREY)]),
        "jpeg-icon": compressed(SCAN, uid.JPEGLosslessSV1, frame, IconImageSequence=[icon]),
    }
    assert_packs(reader, {name: (content, SCAN) for name, content in files.items()}, *DEEP)


def before_pixels(content, element):
    at = content.index(b"\xe0\x7f\x10\x00")
    return content[:at] + element + content[at:]


def test_what_is_not_read_is_refused_with_its_cause(reader):
    two = SCAN.tobytes() * 2
    frame = lossless_jpeg(SCAN, 12)
    report = Dataset()
    report.SOPClassUID, report.SOPInstanceUID = uid.BasicTextSRStorage, "1.2.3"
    report.PatientName = SECRET
    nested = b"\x41\0\x10\x10SQ\0\0\xff\xff\xff\xff\xfe\xff\0\xe0\xff\xff\xff\xff" * 50_000
    frames = dataset(SCAN, PixelData=encapsulate([frame, frame]))
    cases = {
        "frames": (native(SCAN, NumberOfFrames=2, PixelData=two), "2 frames"),
        "uncounted-frames": (native(SCAN, PixelData=two), "another size"),
        "uncounted-jpegs": (saved(frames, uid.JPEGLosslessSV1), "more frames"),
        "narrower": (native(SCAN, Columns=WIDTH - 1), "another size"),
        "report": (saved(report), "without pixel data"),
        "header-only": (native(SCAN, PixelData=None), "without pixel data"),
        "float": (native(values("f4"), PixelData=None, FloatPixelData=two), "floating-point"),
        "bits": (native(GREY, BitsAllocated=1, BitsStored=1, HighBit=0), "Bits Allocated of 1"),
        "stored": (native(SCAN, BitsStored=17), "bits stored"),
        "cmyk": (native(COLOURS, PhotometricInterpretation="CMYK"), "colour space"),
        "samples": (native(COLOURS, PhotometricInterpretation="MONOCHROME2"), "samples per pixel"),
        "video": (compressed(SCAN, uid.MPEG2MPML, frame), "MPEG2"),
        "private": (native(SCAN).replace(b"10008.1.2.1\0", b"999999.5.2\0\0"), "private"),
        "big-32": (native(SCAN.astype("u4"), uid.ExplicitVRBigEndian), "big-endian"),
        "comma": (native(SCAN, RescaleSlope="0.5").replace(b"0.5", b"0,5"), "not a number"),
        "flat": (native(SCAN, RescaleSlope=0), "slope is 0"),
        "nested": (before_pixels(native(SCAN), nested), "damaged"),
    }
    for name, content in damageable().items():
        if name.startswith(("jpeg", "rle")):
            cases[f"shorter-{name}"] = with_number(content, 0x10, HEIGHT - 1), "damaged"
            cases[f"taller-{name}"] = with_number(content, 0x10, HEIGHT + 1), "damaged"
    assert_refuses(reader, {f"{name}.dcm": case for name, case in cases.items()}, native(SCAN))


def test_a_dicomdir_is_not_an_image(reader):
    from pydicom.fileset import FileSet

    study = {"StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1", "Modality": "OT"}
    series = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SeriesNumber": 1}
    image = dataset(SCAN, InstanceNumber=1, **study, **series)
    saved(image)
    medium = FileSet()
    medium.add(image)
    medium.write("medium")
    packed = reader.pack("medium", *DEEP)
    assert np.array_equal(packed.images[..., 0], [SCAN])
    assert "without pixel data" in reader.refusal("medium/DICOMDIR")


@functools.cache
def damageable():
    files = every_syntax(SCAN, 12, RescaleSlope=2)
    extended = imagecodecs.jpeg8_encode(SCAN, bitspersample=12)
    files["jpeg-12"] = compressed(SCAN, uid.JPEGExtended12Bit, extended, 12)
    files["jpeg-8"] = compressed(PHOTO, uid.JPEGBaseline8Bit, encoded(PHOTO, "JPEG"))
    files["jpeg-colour"] = compressed(COLOURS, uid.JPEGLossless, lossless_jpeg(COLOURS, 8, 4))
    return {f"{name}.dcm": content for name, content in files.items()}


def test_missing_pixels_are_never_made_up(reader):
    files = truncations(damageable(), 10)
    files = {name: content for name, content in files.items() if len(content) > 134}
    for name, content in damageable().items():
        if name.startswith(("jpeg", "rle")):
            # The container is sound, and its frame has lost its end or its middle.
            start = content.index(b"\xe0\x7f\x10\x00") + 32
            frame = content[start:-8]
            lossless = name in ("jpeg.dcm", "jpeg-colour.dcm", "jpeg-ls.dcm", "rle.dcm")
            for lost, rest in [("end", b"")] + [("middle", frame[-100:])] * lossless:
                part = frame[: len(frame) // 4 * 2] + rest
                item = struct.pack("<I", len(part)) + part
                files[f"{lost}-{name}"] = content[: start - 4] + item + content[-8:]
    assert_refuses(reader, {name: (each, "DICOM") for name, each in files.items()}, native(SCAN))


def assert_no_secret(content):
    assert SECRET.encode() not in content and SECRET_NUMBER.encode() not in content


def test_mutated_files_give_messages_that_quote_nothing(reader):
    files = mutations(damageable(), 40, first=132)
    for name, text in [("colour", b"MONOCHROME2 "), ("syntax", b"1.2.840.10008.1.2.1\0")]:
        files[f"{name}.dcm"] = native(SCAN).replace(text, SECRET.encode().ljust(len(text)))
    found, log = read_each(reader, files, native(SCAN), "--image-size", 8, *DEEP)
    assert sum(isinstance(each, str) and "DICOM" in each for each in found.values()) > 100
    assert_no_secret(log.encode() + Path("packed.h5").read_bytes())
    # DCMTK's own log would have lines such as "W: DcmItem: ...".
    assert not [line for line in log.splitlines() if line[1:3] == ": "]


def test_no_patient_tag_reaches_any_output(reader, trainer):
    files = damageable() | {"cut.dcm": native(SCAN)[:400], "more.dcm": native(SCAN)}
    assert SECRET.encode() in files["cut.dcm"]
    data = write_folder({f"{'ab'[i % 2]}/{i}.dcm": each for i, each in enumerate(files.values())})
    model = ["--width", 8, "--image-size", 8, "--batch-size", 6, "--max-steps", 2]
    results = [
        trainer("--data", data, *model, "--out", "out/run"),
        trainer("inspect", data),
        trainer("pack", "--data", data, "--out", "out/packed.h5"),
        trainer("embed", "--from", "out/run", "--data", data, "--out", "out/features.h5"),
        trainer("export", "--from", "out/run", "--out", "out/encoder.safetensors"),
    ]
    outputs = [path for path in Path("out").rglob("*") if path.is_file()]
    assert any(path.name.startswith("step-") for path in outputs)
    for path in outputs:
        assert_no_secret(path.read_bytes())
    assert_no_secret("".join(each.stdout + each.stderr for each in results).encode())


def forged(kind):
    long_element = b"\x41\0\x10\x10OB\0\0\0\0\0\x70"
    if kind == "sides":
        return native(SCAN, Rows=60_000, Columns=60_000)
    if kind == "pixels":
        return native(SCAN, Rows=16_000, Columns=16_000)
    if kind == "element":
        return before_pixels(native(SCAN), long_element)
    if kind == "deflated element":
        content = native(SCAN, NATIVE["deflated"])
        start = 144 + struct.unpack_from("<I", content, 140)[0]
        body = before_pixels(zlib.decompress(content[start:], wbits=-15), long_element)
        return content[:start] + zlib.compress(body)[2:-4]
    frame = jpeg_2000(SCAN, 12)
    sides = struct.pack(">II", 60_000, 60_000)
    return compressed(SCAN, uid.JPEG2000Lossless, frame[:8] + sides + frame[16:])


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("sides", "above the limit"),
        ("pixels", "another size"),
        ("element", "cut short"),
        ("deflated element", "cut short"),
        ("codestream", "another size"),
    ],
)
def test_a_forged_size_is_refused_before_it_is_allocated(reader, kind, cause):
    assert cause in refusal_in_little_memory(reader, "a.dcm", forged(kind))


@pytest.mark.parametrize(("bits", "warning"), [(12, "12 to 16 bits"), (16, "under an eighth")])
def test_scans_on_different_scales_are_named_and_can_be_stretched(reader, bits, warning):
    levels = np.random.default_rng(0).integers(0, 4096, (10, 20, 24), dtype=np.uint16)
    levels[:, 0, :2], levels[:, 1, :2] = 0, 4095
    (reader / "scans").mkdir()
    for i, pixels in enumerate(levels):
        scan = native(pixels, bits=bits) if i < 6 else native(pixels * 16)
        (reader / f"scans/{i}.dcm").write_bytes(scan)
    assert warning in reader.inspect("scans")
    packed = reader.pack("scans", "--pixel-range", "per-image")
    assert "warning" not in packed.log
    assert np.abs(packed.images[..., 0] - levels * (65535 / 4095)).max() <= 0.501
