"""Writes a small valid file of each kind into a folder, for the fuzzer to start from."""

import gzip
import io
import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import uid

folder = Path(sys.argv[1])
pixels = np.arange(2 * 5 * 6 * 3, dtype=np.uint8).reshape(2, 5, 6, 3)

np.save(folder / "last.npy", pixels)
np.save(folder / "first.npy", np.asfortranarray(pixels.transpose(0, 3, 1, 2).astype(">f2") / 255))
np.save(folder / "flat.npy", np.arange(96, dtype="<i2").reshape(2, 48))
np.savez(folder / "stored.npz", x_train=pixels, y_train=np.eye(2), class_names=["é", "b"])
np.savez_compressed(folder / "deflated.npz", a=pixels[0], b=pixels[1], labels=["x", "y"])
idx = b"\0\0\x08\x03" + np.array([6, 5, 6], ">u4").tobytes() + pixels.tobytes()
(folder / "idx").write_bytes(idx)
(folder / "idx.gz").write_bytes(gzip.compress(idx))
(folder / "cifar.bin").write_bytes(bytes([3]) + bytes(3072))

np.save(folder / "no-data.npy", np.where(pixels > 9, pixels / 7, -9999).astype("f4")[..., 0])

header = json.dumps({"w": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}).encode()
(folder / "weights").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
shard = dict.fromkeys(["format", "path", "array", "stored", "axes", "shapes", "names"], "a")
shard |= {"storage": "pixel_rows", "first": 0, "count": 2, "label_file": "", "label_part": "y"}
typed = {"type": "uint16", "range": [0, 4095]}
stats = {"format": {"height": 5, "width": 6, "bits": 16}, "channels": 3, "origin": "sample"}
stats |= {"clips_on_purpose": False, "others": [typed], "spread": 1, "inside": 1}
stats |= typed | {"packed": True, "packed_from": typed}
record = {"shards": [shard], "pixels": stats, "class_names": ["a"], "class_numbers": [3]}
(folder / "record").write_text(json.dumps(record | {"legacy_rules": False}))

image = Image.fromarray(pixels[0])
exif = Image.Exif()
exif[0x0112] = 6
image.save(folder / "turned.jpg", exif=exif, progressive=True)
image.convert("CMYK").save(folder / "cmyk.jpg")
# Of several MCUs each way, so that a crop leaves some out, and long enough for our Huffman decoder.
larger = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 53, 3), np.uint8))
larger.save(folder / "420.jpg", exif=exif, quality=90)
larger.save(folder / "422.jpg", subsampling=1, optimize=True)
larger.convert("L").save(folder / "restarts.jpg", restart_marker_blocks=5)
image.convert("P").save(folder / "palette.png", exif=exif, transparency=0)
Image.fromarray(pixels[0, ..., 0].astype(np.uint16) * 16).save(folder / "deep.png")

image.save(folder / "lossy.webp", exif=exif)
image.convert("RGBA").save(folder / "lossless.webp", lossless=True)

deep = pixels[0].astype(np.uint16) * 16
channels = {"metadata": {"axes": "CYX"}, "photometric": "minisblack"}
tifffile.imwrite(folder / "strips.tif", deep, rowsperstrip=2, byteorder=">")
tifffile.imwrite(folder / "tiles.tif", deep, tile=(16, 16), compression="lzw", predictor=True)
tifffile.imwrite(folder / "12-bit.tif", deep[..., 0], bitspersample=12, photometric="miniswhite")
tifffile.imwrite(folder / "imagej.tif", deep.T, imagej=True, **channels)
tifffile.imwrite(folder / "ome.tif", deep.T, ome=True, bigtiff=True, **channels)
tifffile.imwrite(folder / "no-data.tif", deep / np.float32(9), extratags=[(42113, "s", 0, "nan")])
tifffile.imwrite(folder / "jpeg.tif", pixels[0], compression="jpeg")
image.convert("P").save(folder / "palette.tif", compression="packbits")

grey = np.ascontiguousarray(deep[..., 0] // 200 * 200)
baseline = io.BytesIO()
image.save(baseline, "JPEG")
for index, (values, syntax, frame) in enumerate(
    [
        (grey, uid.ImplicitVRLittleEndian, None),
        (grey.astype(np.int16), uid.DeflatedExplicitVRLittleEndian, None),
        (pixels[0], uid.ExplicitVRLittleEndian, None),
        (pixels[1, ..., 0], uid.ExplicitVRLittleEndian, None),
        (grey, uid.RLELossless, None),
        (pixels[0], uid.JPEGBaseline8Bit, baseline.getvalue()),
        (grey, uid.JPEGExtended12Bit, imagecodecs.jpeg8_encode(grey, bitspersample=12)),
        (grey, uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode(grey)),
        (pixels[0], uid.JPEGLossless, imagecodecs.jpeg8_encode(pixels[0], lossless=True)),
        (grey, uid.JPEGLSLossless, imagecodecs.jpegls_encode(grey)),
        (pixels[0], uid.JPEGLSNearLossless, imagecodecs.jpegls_encode(pixels[0] // 9, level=1)),
        (grey, uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(grey, codecformat="j2k")),
    ]
):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2"
    colour = "YBR_FULL" if values.ndim == 3 else "MONOCHROME1"
    data.set_pixel_data(values, colour, 6 * values.itemsize + 2, generate_instance_uid=False)
    data.RescaleSlope = 2
    if values.shape == (5, 6) and values.itemsize == 1:
        data.PhotometricInterpretation = "PALETTE COLOR"
        for element in range(1, 4):
            data.add_new(0x0028_1100 + element, "US", [4, 90, 16])
            data.add_new(0x0028_1200 + element, "OW", bytes(range(8)))
    if syntax == uid.RLELossless:
        data.compress(syntax, generate_instance_uid=False)
    elif frame:
        data.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    data.file_meta.TransferSyntaxUID = syntax
    data.save_as(folder / f"{index}.dcm", enforce_file_format=True)

for index, table in enumerate(
    [
        'id,label\r\n0,cat\r\n1.jpg,"a, b"\r\n002,\r\ntest/3.jpg,dog\r\n',
        "A caption\nimage;a;b\ntrain/0.jpg;1;0\ntrain/1.jpg;0,0;1.0\n",
        "label\n-1\n1\n1\n3000000\n",
        "4\nBald Young \n0.jpg -1  1\n1.jpg  1 -1\n2.jpg  1  1\n3.jpg -1 -1\n",
        "#Image CLASS-ID BREED ID\n# a b\n0 red fox\n1 owl\n2\t\t?\n3 1,000\n",
        "# index label\n1 1.0e+00\n0 9000.000\n2 +3\n3 unknown\n",
        "[0, 1, 1, 0]",
    ]
):
    # The target's images have names when the length is even.
    (folder / f"{index}.csv").write_text(table)
    (folder / f"{index}-longer.csv").write_text(table + "\n")
