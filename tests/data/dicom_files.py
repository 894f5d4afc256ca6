"""Writes DICOM files with pydicom, and compresses frames with other encoders than our decoders'."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from driver import require, unavailable

require("pydicom", "imagecodecs")
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

SECRET = "Zebulon"
SECRET_NUMBER = "19370412"
PATIENT = {
    "PatientName": f"{SECRET}^Q",
    "PatientID": SECRET_NUMBER,
    "PatientBirthDate": SECRET_NUMBER,
    "InstitutionName": f"St {SECRET}",
    "SOPInstanceUID": f"1.2.3.{SECRET_NUMBER}",
}


def dataset(pixels, bits=None, **tags):
    data = pydicom.Dataset()
    allocated = 8 * pixels.itemsize
    standard = {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "SamplesPerPixel": 3 if pixels.ndim == 3 else 1,
        "PhotometricInterpretation": "RGB" if pixels.ndim == 3 else "MONOCHROME2",
        "BitsAllocated": allocated,
        "BitsStored": bits or allocated,
        "HighBit": (bits or allocated) - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": pixels.tobytes(),
    }
    if pixels.ndim == 3:
        standard["PlanarConfiguration"] = 0
    for name, value in (PATIENT | standard | tags).items():
        if value is not None:
            setattr(data, name, value)
    return data


def saved(data, syntax=uid.ExplicitVRLittleEndian):
    data.ensure_file_meta()
    data.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    pydicom.dcmwrite(file, data, enforce_file_format=True)
    return file.getvalue()


def native(pixels, syntax=uid.ExplicitVRLittleEndian, bits=None, **tags):
    if syntax == uid.ExplicitVRBigEndian:
        pixels = pixels.byteswap()
    return saved(dataset(pixels, bits, **tags), syntax)


def without_header(pixels, implicit):
    """As older systems write it, with no preamble and no file meta information."""
    file = io.BytesIO()
    pydicom.dcmwrite(file, dataset(pixels), implicit_vr=implicit, little_endian=True)
    return file.getvalue()


def compressed(pixels, syntax, frame, bits=None, fragments=1, **tags):
    items = encapsulate([bytes(frame)], fragments, has_bot=fragments == 1)
    return saved(dataset(pixels, bits, PixelData=items, **tags), syntax)


def rle(pixels, bits=None, **tags):
    data = dataset(pixels, bits, **tags)
    data.ensure_file_meta()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
    return saved(data, uid.RLELossless)


def unsigned(pixels, bits):
    """Their two's complement, which is what JPEG and JPEG-LS compress."""
    return pixels.view(f"u{pixels.itemsize}") & (1 << bits) - 1


def run_encoder(program, content, *arguments):
    path = shutil.which(program, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if path is None:
        unavailable(f"the program {program} is not installed")
    words = [path, *map(str, arguments)]
    return subprocess.run(words, input=content, stdout=subprocess.PIPE, check=True).stdout


def netpbm(pixels, bits):
    height, width, *colours = pixels.shape
    header = f"P{6 if colours else 5}\n{width} {height}\n{2**bits - 1}\n"
    return header.encode() + unsigned(pixels, bits).astype(">u2" if bits > 8 else "u1").tobytes()


def lossless_jpeg(pixels, bits, predictor=1, *options):
    """By libjpeg-turbo 3."""
    arguments = ["-precision", bits, "-lossless", predictor, *options]
    return run_encoder("cjpeg", netpbm(pixels, bits), *arguments)


def jpeg_2000(pixels, bits, *options, container="jpc"):
    """By JasPer. Of its input formats, only PGX has signed samples."""
    kind, content = "pnm", netpbm(pixels, bits)
    if pixels.dtype.kind == "i":
        header = f"PG ML - {bits} {pixels.shape[1]} {pixels.shape[0]}\n"
        kind, content = "pgx", header.encode() + unsigned(pixels, bits).astype(">u2").tobytes()
    arguments = ["--input-format", kind, "--output-format", container]
    for option in ["numrlvls=3", *options]:
        arguments += ["--output-option", option]
    return run_encoder("jasper", content, *arguments)


def decoded(content):
    """By pydicom."""
    return np.asarray(pydicom.dcmread(io.BytesIO(content)).pixel_array)
