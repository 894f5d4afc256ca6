"""Images a core-second from TIFF, DICOM, WebP and tar shards, beside each format's Python library.

Both sides turn a file in the page cache into an array of its values, and their sums must agree.
They take turns, and are timed by CPU time. Python has one thread and keeps its freed memory.
pydicom parses DICOM, and hands a compressed frame straight to imagecodecs' decoder.
The last column is our reader with its conversion to the trainer's pixels, which Python is spared.
"""

import argparse
import io
import math
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
import tifffile
from measure import KEEP_FREED_MEMORY, keep_freed_memory
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

Array = NDArray[Any]
ROUND_SECONDS = 0.05


@dataclass
class Case:
    name: str
    extension: str
    content: bytes
    load: Callable[[Any], Array]  # from a path, or from a member of a tar shard
    in_tar: bool = False


def picture(height: int, width: int, channels: int, bits: int) -> Array:
    """Detail at every scale, and a sensor's noise."""
    random = np.random.default_rng(0)
    planes = random.normal(0.5, 0.004, (channels, height, width))
    for plane in planes:
        for cell, contrast in [(64, 0.5), (16, 0.2), (4, 0.08)]:
            coarse = random.random((height // cell + 2, width // cell + 2), np.float32) - 0.5
            layer = Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)
            plane += contrast * np.asarray(layer)
    pixels = np.moveaxis(planes, 0, 2).squeeze() * (2**bits - 1)
    return np.ascontiguousarray(pixels, np.uint8 if bits == 8 else np.uint16)


def tiff_cases() -> Iterator[Case]:
    def case(name: str, pixels: Array, **options: Any) -> Case:
        file = io.BytesIO()
        tifffile.imwrite(file, pixels, **options)
        return Case(f"TIFF, {name}", "tif", file.getvalue(), partial(tifffile.imread, maxworkers=1))

    bands, cells, photo = picture(256, 256, 13, 12), picture(1024, 1024, 4, 12), photograph()
    tile = {"photometric": "minisblack", "planarconfig": "contig"}
    yield case("64x64x13 uint16", bands[:64, :64], **tile)
    yield case("256x256x13 uint16", bands, **tile)
    for codec in ["LZW", "Deflate", "Zstd", "LZMA"]:
        yield case(f"256x256x13 uint16, {codec}", bands, compression=codec, predictor=True, **tile)
    floats = {"compression": "deflate", "predictor": True, "tile": (128, 128), **tile}
    yield case("256x256x13 float32, Deflate tiles", bands / np.float32(4095), **floats)
    pages = {"imagej": True, "metadata": {"axes": "CYX"}}
    yield case("1024x1024x4 uint16, ImageJ", np.moveaxis(cells, 2, 0), **pages)
    yield case("500x375 RGB, PackBits", photo, compression="packbits")
    yield case("500x375 RGB, JPEG tiles", photo, compression="jpeg", tile=(256, 256))


def load_dicom(decode: Callable[[bytes], Array] | None, path: Path) -> Array:
    data = pydicom.dcmread(path)
    if decode is None:
        pixels = data.pixel_array
    else:
        pixels = decode(get_frame(data.PixelData, 0, number_of_frames=1))
    if pixels.itemsize == 1:
        return pixels
    values = pixels.astype(np.float32)
    if "RescaleIntercept" in data:
        values += np.float32(data.RescaleIntercept)
    return values


def dicom_cases() -> Iterator[Case]:
    def case(
        name: str,
        pixels: Array,
        syntax: uid.UID,
        frame: Any = None,
        decode: Callable[[bytes], Array] | None = None,
    ) -> Case:
        data = pydicom.Dataset()
        data.SOPClassUID = uid.SecondaryCaptureImageStorage
        if pixels.ndim == 3:
            data.set_pixel_data(pixels, "YBR_FULL", 8)
        else:
            data.set_pixel_data(pixels, "MONOCHROME2", 12)
        if "CT" in name:
            data.RescaleSlope, data.RescaleIntercept = 1, -1024
        if syntax == uid.RLELossless:
            data.compress(syntax, encoding_plugin="pydicom")
        elif frame is not None:
            data.PixelData = encapsulate([bytes(frame)])
        data.file_meta.TransferSyntaxUID = syntax
        file = io.BytesIO()
        data.save_as(file, enforce_file_format=True)
        return Case(f"DICOM, {name}", "dcm", file.getvalue(), partial(load_dicom, decode))

    def decode_rle(frame: bytes) -> Array:
        return np.frombuffer(imagecodecs.dicomrle_decode(frame, np.uint16), np.uint16)

    ct, scan, photo = picture(512, 512, 1, 12), picture(1536, 1024, 1, 12), photograph()
    yield case("512x512 CT", ct, uid.ImplicitVRLittleEndian)
    yield case("512x512 CT, deflated", ct, uid.DeflatedExplicitVRLittleEndian)
    yield case("512x512 CT, RLE", ct, uid.RLELossless, decode=decode_rle)
    yield case("1024x1536", scan, uid.ExplicitVRLittleEndian)
    lossless = imagecodecs.jpeg8_encode(scan, lossless=True, predictor=1, bitspersample=12)
    for name, decode in [("libjpeg-turbo", "jpeg8_decode"), ("liblj92", "ljpeg_decode")]:
        title = f"1024x1536, lossless JPEG ({name})"
        yield case(title, scan, uid.JPEGLosslessSV1, lossless, getattr(imagecodecs, decode))
    jpeg_ls = imagecodecs.jpegls_encode(scan)
    yield case("1024x1536, JPEG-LS", scan, uid.JPEGLSLossless, jpeg_ls, imagecodecs.jpegls_decode)
    wavelets = imagecodecs.jpeg2k_encode(ct, codecformat="j2k", bitspersample=12, reversible=True)
    yield case(
        "512x512 CT, JPEG 2000", ct, uid.JPEG2000Lossless, wavelets, imagecodecs.jpeg2k_decode
    )
    baseline = encoded(photo, "JPEG", quality=90)
    yield case("500x375 RGB, JPEG", photo, uid.JPEGBaseline8Bit, baseline, imagecodecs.jpeg8_decode)


def photograph() -> Array:
    return picture(375, 500, 3, 8)


def encoded(pixels: Array, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def pillow_cases() -> Iterator[Case]:
    def load(file: Any) -> Array:
        return np.asarray(Image.open(file))

    photo = photograph()
    yield Case("WebP, 500x375, lossy", "webp", encoded(photo, "WEBP", quality=90), load)
    yield Case("WebP, 500x375, lossless", "webp", encoded(photo, "WEBP", lossless=True), load)
    yield Case("tar, 500x375 JPEG", "jpg", encoded(photo, "JPEG", quality=90), load, in_tar=True)
    yield Case("tar, 96x96 PNG", "png", encoded(photo[:96, :96], "PNG"), load, in_tar=True)


def write_copies(case: Case, folder: Path, count: int) -> tuple[Path, Callable[[], Array]]:
    """Returns the data set, and a function that reads all of it and returns the last image."""
    paths = [folder / f"{index:04}.{case.extension}" for index in range(count)]
    for path in paths:
        path.write_bytes(case.content)

    def read_files() -> Array:
        for path in paths:
            image = case.load(path)
        return image

    if not case.in_tar:
        return folder, read_files
    shard = folder / "shard.tar"
    with tarfile.open(shard, "w") as archive:
        for path in paths:
            archive.add(path, path.name)
    with tarfile.open(shard) as archive:
        members = archive.getmembers()

    def read_members() -> Array:
        with tarfile.open(shard) as archive:
            for member in members:
                image = case.load(archive.extractfile(member))
        return image

    return shard, read_members


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(case: Case, folder: Path, program: Path, rounds: int) -> None:
    _, read_one = write_copies(case, folder, 1)
    expected = float(read_one().sum(dtype=np.float64))
    count = min(math.ceil(ROUND_SECONDS / cpu_seconds(read_one)), 500)
    data, read_all = write_copies(case, folder, count)
    # Ours runs with the allocator's defaults, as the trainer does.
    unset = [word for name in KEEP_FREED_MEMORY for word in ("-u", name)]
    command = ["env", *unset, str(program), str(data)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdin is not None and job.stdout is not None
        found = float(job.stdout.readline() or "nan")
        if not math.isclose(found, expected, rel_tol=1e-9):
            raise SystemExit(f"{case.name}: our values sum to {found}, and Python's to {expected}")
        times = []
        for _ in range(rounds):
            print(file=job.stdin, flush=True)
            times.append([*map(float, job.stdout.readline().split()), cpu_seconds(read_all)])
    ours, converted, theirs = (count / statistics.median(each) for each in zip(*times, strict=True))
    low, ratio, high = statistics.quantiles([peer / own for own, _, peer in times])
    print(
        f"| {case.name} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f}x | {low:.2f} to {high:.2f} "
        f"| {converted:,.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", default="", help="the cases with this in their name")
    options = parser.parse_args()
    keep_freed_memory()
    print("| Images a core-second | Ours | Python | Median ratio | Quartiles | Ours, converted |")
    print("|---" * 6 + "|")
    program = options.build / "benchmarks/format_benchmark"
    for case in [*tiff_cases(), *dicom_cases(), *pillow_cases()]:
        if options.only in case.name:
            with tempfile.TemporaryDirectory() as folder:
                compare(case, Path(folder), program, options.rounds)


if __name__ == "__main__":
    main()
