"""Tar shards in the WebDataset convention, as Python's tarfile writes them."""

import bz2
import gzip
import io
import lzma
import random
import resource
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_same_run, losses, pictures
from samples import Image, assert_same, encoded, noise, write

IMAGES = noise(6, 5, 6, 3)
PNGS = [encoded(image) for image in IMAGES]
FORMS = {"ustar": tarfile.USTAR_FORMAT, "GNU": tarfile.GNU_FORMAT, "PAX": tarfile.PAX_FORMAT}
SMALL = ["--width", 8, "--proj-dim", 16, "--batch-size", 10, "--log-every", 1]


def tar(members, form="PAX"):
    """Each member is a name, its content, and any other fields of its header."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=FORMS[form]) as archive:
        for name, content, *fields in members:
            content = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(content)
            for field, value in dict(*fields).items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def samples(numbers, labels=None):
    for i, label in zip(numbers, labels or numbers, strict=True):
        yield f"{i}.png", PNGS[i]
        if label is not None:
            yield f"{i}.cls", str(label)


def shard(members, name="s.tar", form="PAX"):
    return write(Path(name), tar(members, form))


def link(name, target, kind=tarfile.LNKTYPE):
    return name, "", {"type": kind, "linkname": target}


@pytest.mark.parametrize("form", FORMS)
def test_names_pixels_and_labels(reader, form):
    long = "d" * 120 + "/" + "k" * (90 if form == "ustar" else 300)
    keys = ["z", long, "猫/é 1", "./dot", "a.b/c", "latin"]
    ends = ["png", "PNG", "tif", "webp", "jpg", "left.png"]
    options = [{}, {}, {"kind": "TIFF"}, {"kind": "WEBP", "lossless": True}, {"kind": "JPEG"}, {}]
    files = [encoded(image, **each) for image, each in zip(IMAGES, options, strict=True)]
    members = [("猫", "", {"type": tarfile.DIRTYPE}), ("README", "text"), ("._z.png", "fork")]
    members += [("__MACOSX/y.png", "fork"), (".cache/y.png", PNGS[0]), ("z.txt", bytes(512))]
    for i, (key, end, content) in enumerate(zip(keys, ends, files, strict=True)):
        sample = [(f"{key}.{end}", content), (f"{key}.json", "{}"), (f"{key}.cls", f"{5 - i}\n")]
        members += sample[:: -1 if i % 2 else 1]
    packed = reader.pack(shard(members, form=form))
    assert_same(packed.images, np.stack([Image.open(io.BytesIO(content)) for content in files]))
    assert packed.names == [f"{k.removeprefix('./')}.{e}" for k, e in zip(keys, ends, strict=True)]
    assert list(packed.labels) == [5, 4, 3, 2, 1, 0] and "warning" not in packed.log


@pytest.mark.parametrize("form", FORMS)
def test_links_and_names_that_are_not_utf8(reader, form):
    members = [("./\udce9.png", PNGS[0]), ("\udce9.cls", "1"), *samples([2], [0])]
    members += [link("b.png", "./\udce9.png"), link("b.cls", "2.cls")]
    members += [link("2.json", "../2.json", tarfile.SYMTYPE), ("c.png", PNGS[3]), ("c.cls", "1")]
    path = shard(members, form=form)
    reader.trainer("pack", "--data", path, "--out", "first.h5")
    with h5py.File("first.h5") as file:
        assert_same(file["images"][:], IMAGES[[0, 2, 0, 3]])
        assert list(file["labels"]) == [1, 0, 0, 1]


SPARSE = {"GNU.sparse.size": "9000", "GNU.sparse.numblocks": "1", "GNU.sparse.map": "0,100"}


@pytest.mark.parametrize(
    "member",
    [
        link("x.png", "0.png", tarfile.SYMTYPE),
        link("x.png", "deleted.png"),
        ("x.png", PNGS[1][:100], {"pax_headers": SPARSE}),
    ],
)
def test_an_image_whose_bytes_are_not_in_one_piece(reader, member):
    assert "x.png is a link or a sparse file" in reader.refusal(shard([*samples([0]), member]))


def test_members_in_any_order_and_joined_archives(reader):
    members = sorted(samples([0, 1, 2]), key=lambda member: member[0][2:])
    again = [("0.png", PNGS[3]), ("0.cls", "3")]
    packed = reader.pack(write(Path("s.tar"), tar(members, "GNU") + tar(again)))
    assert_same(packed.images, IMAGES[:4])
    assert list(packed.labels) == [0, 1, 2, 3]


def test_several_images_in_a_sample(reader):
    def two(first, second):
        return shard((f"{i // 2}.{(first, second)[i % 2]}", PNGS[i]) for i in range(6))

    packed = reader.pack(two("seg.png", "png"))
    assert_same(packed.images, IMAGES[1::2])
    assert "seg.png are left out" in packed.log
    assert_same(reader.pack("s.tar:seg.png").images, IMAGES[::2])
    assert "in the fields jpg, png. Choose one" in reader.refusal(two("jpg", "png"))
    assert_same(reader.pack("s.tar", "--formats", "jpeg").images, IMAGES[::2])
    assert "Its fields are: jpg, png" in reader.refusal("s.tar:tif")


@pytest.mark.parametrize(
    ("written", "labels", "names", "warning"),
    [
        (["owl", "cat", "dog", "dog"], [2, 0, 1, 1], ["cat", "dog", "owl"], ""),
        (["1", "2", "owl", "2"], [0, 1, 2, 1], ["1", "2", "owl"], "2.png in b.tar has 'owl'"),
        (["0", "2.0", "unknown", "?"], [0, 2, -1, -1], ["0", "1", "2"], ""),
        (["0", "", None, "1"], [0, -1, -1, 1], ["0", "1"], "1 of its 2 images have no .cls"),
        ([None, None, "dog", "cat"], [-1, -1, 1, 0], ["cat", "dog"], "a.tar: has no labels"),
    ],
)
def test_labels_are_numbered_over_all_shards(reader, written, labels, names, warning):
    shard(samples([0, 1], written[:2]), "d/a.tar")
    shard(samples([2, 3], written[2:]), "d/b.tar")
    packed = reader.pack("d")
    assert (list(packed.labels), packed.class_names) == (labels, names) and warning in packed.log


def test_labels_from_elsewhere(reader):
    members = [*samples([0, 1], [None, None]), ("0.out.cls", "1"), ("1.out.cls", "0")]
    packed = reader.pack(shard(members))
    assert packed.labels is None and "0.out.cls is not read as a label" in packed.log
    assert list(reader.pack("s.tar", "--labels", "out.cls").labels) == [1, 0]
    table = write(Path("y.csv"), "key,label\n1,cat\n0,dog\n")
    assert list(reader.pack("s.tar", "--labels", table).labels) == [1, 0]
    assert "has no field 'age'" in reader.refusal("s.tar", "--labels", "age")


@pytest.mark.parametrize("label", ["1\n2", "\1\0\0\0", "7" * 2000, "0.5"], ids=len)
def test_damaged_labels(reader, label):
    assert "--labels none" in reader.refusal(shard(samples([0, 1], ["0", label])))
    assert_same(reader.pack("s.tar", "--labels", "none").images, IMAGES[:2])


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ("d", [0, 1, 2, 3, 4]),
        ("d:val", [5]),
        ("d/train-{08..10}.tar", [0, 1, 2]),
        ("d/train-1*.tar:png", [2, 3, 4]),
        ("d/val-{00..00}.tar", [5]),
    ],
)
def test_folders_ranges_and_patterns(reader, data, rows):
    kinds = ["ant", "bee", "cat", "ant", "bee", "cat"]
    for i, name in enumerate([*(f"train-{n:02}" for n in range(8, 13)), "val-00"]):
        shard(samples([i], [kinds[i]]), f"d/{name}.tar")
        write(Path(f"d/{name}.idx"), "v1.2 1\n")
    write(Path("d/runs/a/views.png"), PNGS[0])
    packed = reader.pack(data)
    assert_same(packed.images, IMAGES[rows])
    assert list(packed.labels) == [row % 3 for row in rows]


def test_a_range_with_a_gap(reader):
    for i in (0, 2):
        shard(samples([i]), f"{i}.tar")
    assert "1.tar: no such file" in reader.refusal("{0..2}.tar")


def test_more_shards_than_open_files(reader, trainer):
    images = noise(150, 5, 6, 3)
    for i, image in enumerate(images):
        shard([(f"{i}.png", encoded(image))], f"d/{i}.tar")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    trainer("pack", "--data", "d", "--out", "all.h5", "--reader-threads", 4, preexec_fn=limit)
    assert_same(reader.pack("all.h5").images, images)


@pytest.mark.parametrize(("compress", "cure"), [(gzip, "gunzip"), (bz2, ".tar"), (lzma, ".tar")])
def test_compressed_shards_are_refused_with_the_cure(reader, compress, cure):
    write(Path("d/s"), compress.compress(tar(samples([0, 1]))))
    assert cure in reader.refusal("d/s") and "Unpack" in reader.refusal("d")


def test_an_incomplete_shard_is_never_read_in_part(reader):
    whole = tar(samples([0, 1]), "GNU")  # a block for each header and for each content
    cuts = [whole[:size] for size in (600, 1024, 1100, 2048, 4096)]
    bad_sum = whole[:2050] + b"x" + whole[2051:]
    long = tar([*samples([0]), ("k" * 200 + ".png", PNGS[1])])
    bad_record = long.replace(b"214 path", b"2x4 path")
    for content in [*cuts, long[:3072], bad_sum, bad_record, whole[:2048] + bytes(5 << 20)]:
        assert "s.tar: is damaged or cut short" in reader.refusal(write(Path("s.tar"), content))


def test_mutated_shards_are_read_or_refused(reader):
    """Each header gets the right checksum again, or libarchive would look no further."""
    draw = random.Random(0)
    for form in [*FORMS] * 4:
        members = [*samples([0, 1]), link("d" * 120 + "/2.png", "0.png")]
        content = bytearray(tar(members, form))
        start = draw.choice([at for at in range(0, 6144, 512) if content[at + 257] == ord("u")])
        for field in draw.sample([0, 124, 125, 130, 133, 156, 157, 345], 2):
            content[start + field] = draw.choice(b"0127xLKSg/\0\x80\xff")
        content[start + 148 : start + 156] = b" " * 8
        content[start + 148 : start + 155] = b"%06o\0" % sum(content[start : start + 512])
        result = reader.run_pack(write(Path("s.tar"), bytes(content)))
        assert result.returncode == 0 or (result.returncode == 2 and "s.tar" in result.stderr)


def test_shards_train_as_the_same_images_in_one_file_do(trainer):
    images = pictures(30, 16)
    for first, end in [(0, 4), (4, 21), (21, 30)]:
        members = [(f"{i}.png", encoded(images[i])) for i in range(first, end)]
        shard(members, f"d/part-{first}.tar")
    np.save("same.npy", images)
    trainer("pack", "--data", "same.npy", "--out", "same.h5")
    options = [*SMALL, "--epochs", 2]
    for ranks in (None, 3):
        trainer("--data", "same.h5", *options, "--out", f"file{ranks}", ranks=ranks)
        trainer("--data", "d", *options, "--out", f"tar{ranks}", "--max-steps", 2, ranks=ranks)
        trainer("--data", "d", *options, "--out", f"tar{ranks}", ranks=ranks)
        assert len(losses(f"tar{ranks}")) == 6
        assert_same_run(f"tar{ranks}", f"file{ranks}")
