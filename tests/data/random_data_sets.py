"""Writes a random data set into the working directory, and says what a reader must find in it.

A data set never lies: what it holds follows from its format's conventions and its content, or it
is marked as in doubt, together with the option that decides.
"""

import csv
import gzip
import random
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from driver import pictures
from samples import encoded, write

CLASS_WORDS = ["ant", "Bee", "cow", "forêt", "猫", "sea lion", "target", "no_mask", "mean_face"]
CLASS_WORDS += ["label", "contest", "test_tube", "bullet_train"]
SHARD_WORDS = ["source", "target", "label_free", "mean_field", "mask_wearers", "données", "latest"]
SHARD_WORDS += ["blood_test", "bullet_train", "extra_large"]
SPLIT_WORDS = {"test", "train", "extra"}
PREFIXES = ["", "img_", "target_", "label_free_", "test_tube_", "größe-", "mean_field_"]
USUAL_ARRAYS = ["images", "x", "data", "scans"]
OTHER_ARRAYS = ["arr_0", "Bilder_grün", "train_station"]
MISLEADING_ARRAYS = ["target_domain", "mask_wearers", "mean_field", "label_free"]
MATLAB_CLASSES = {"float32": "single", "float64": "double"}
IDX_TYPES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


@dataclass
class Scale:
    """Black is stored as `low` and white as `high`, in `levels` steps if there are few."""

    name: str
    low: float
    high: float
    types: str
    levels: int | None = None
    conventional: bool = True


SCALES = [
    Scale("bytes", 0, 255, "u1", 255),
    Scale("bytes in a wider type", 0, 255, "u2 i2 i4 i8 f2 f4 f8", 255),
    Scale("signed bytes", -128, 127, "i1", 255),
    Scale("binary", 0, 1, "? u1 f4", 1),
    Scale("bytes over 255", 0, 1, "f4 f8", 255),
    Scale("bytes about zero", -1, 1, "f4 f8", 255),
    Scale("unit floats", 0, 1, "f4 f8"),
    Scale("floats about zero", -1, 1, "f4 f8"),
    *(Scale(f"{n} bits", 0, 2**n - 1, "u2 i4 u4 f4", 2**n - 1) for n in (12, 16)),
    Scale("Hounsfield units", -1024, 3071, "i2 i4 f4 f8", conventional=False),
    Scale("soft tissue", -160, 240, "i2 f4", conventional=False),
    Scale("standardised", -2.1, 2.6, "f2 f4 f8", conventional=False),
    Scale("kelvin", 265, 310, "f4 f8", conventional=False),
    Scale("counts on a pedestal", 30000, 30900, "u2 i4 f4", conventional=False),
    Scale("few counts", 0, 25, "u2 i4 f4", conventional=False),
    Scale("decibels", -80, -5, "i2 f4", conventional=False),
    Scale("reflectance", 0.01, 0.09, "f4 f8", conventional=False),
    Scale("tiny", 0, 3e-9, "f4 f8", conventional=False),
    Scale("tiny about zero", -2e-5, 2e-5, "f4 f8", conventional=False),
    Scale("huge", 0, 2e9, "u4 i8 f4 f8", conventional=False),
    Scale("huge on a pedestal", 1e15, 1.001e15, "i8 f8", conventional=False),
]


@dataclass
class DataSet:
    path: str = ""
    options: list = field(default_factory=list)
    # [N, H, W, 1 or 3], as stored. `sound` is false at hot pixels and where there is no data.
    stored: np.ndarray = None
    sound: np.ndarray = None
    # In 0..1, where the scale is conventional.
    exact: np.ndarray = None
    # The class of each image as written, a number or a word.
    classes: list = None
    numbers_are_labels: bool = True
    # The images that PATH + suffix holds, in order.
    parts: dict = field(default_factory=dict)
    # Why it may be refused, and what to add to the path and the options then.
    doubts: list = field(default_factory=list)
    deciding_suffix: str = ""
    deciding_options: list = field(default_factory=list)
    has_no_reading: bool = False
    choices: list = field(default_factory=list)

    def __repr__(self):
        return f"{self.path}: {', '.join(self.choices)}; in doubt: {self.doubts}"


def arrange(images, axes):
    """[N, H, W, C] in the order of `axes`, which are spelled as for --axes."""
    letters = axes.replace("(", "").replace(")", "")
    if "C" not in letters:
        images = images[..., 0]
    present = "NHWC"[: images.ndim]
    moved = np.ascontiguousarray(images.transpose([present.index(axis) for axis in letters]))
    return moved.reshape(len(moved), -1) if "(" in axes else moved


def mentions_split(names):
    return any(SPLIT_WORDS & set(name.split("_")) for name in names)


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(seed)
        self.seed = seed
        self.set = DataSet()

    def pick(self, topic, *choices):
        choice = self.random.choice(choices)
        self.set.choices.append(f"{topic} {getattr(choice, 'name', choice)}")
        return choice

    def chance(self, topic, probability):
        happens = self.random.random() < probability
        if happens:
            self.set.choices.append(topic)
        return happens

    def doubt(self, cause, *options, suffix=""):
        self.set.doubts.append(cause)
        if options and options[0] not in self.set.deciding_options:
            self.set.deciding_options += options
        self.set.deciding_suffix += suffix

    # Pixels

    def draw_size(self):
        return self.random.randint(8, 20), self.random.randint(8, 20)

    def draw_images(self, size, channels, accepts=lambda dtype: True, count=None, scales=SCALES):
        """The last quarter, which is the test split or the last shards, may be darker."""
        self.count = count or self.random.randint(32, 48)
        self.cut = self.count - self.count // 4
        self.set.parts = {"": np.arange(self.count)}
        shape = (self.count, *size, channels)
        self.set.choices.append(f"shape {shape}")
        self.is_noise = self.chance("noise", 0.2)
        if self.is_noise:
            light = self.numpy.random(shape)
        else:
            smooth = pictures(self.count, *size, seed=self.seed)[..., :channels]
            light = (smooth + self.numpy.random(shape)) / 256
        types = {s.name: [t for t in s.types.split() if accepts(np.dtype(t))] for s in scales}
        scale = self.pick("scale", *(scale for scale in scales if types[scale.name]))
        dtype = np.dtype(self.pick("type", *types[scale.name]))
        if scale.name == "bytes" and self.chance("all dark", 0.2):
            light /= 8
        elif scale.levels != 1 and self.chance("a dark last quarter", 0.4):
            light[self.cut :] /= 8
        if scale.levels:
            light = np.rint(light * scale.levels) / scale.levels
        values = scale.low + (scale.high - scale.low) * light
        is_whole = dtype.kind != "f" or scale.levels == scale.high
        self.set.stored = (np.rint(values) if is_whole else values).astype(dtype)
        self.set.sound = np.ones(shape, bool)
        self.set.exact = light if scale.conventional else None
        if dtype.itemsize > 1 and dtype != "f2" and scale.levels != 1:
            self.add_outliers(scale, dtype)
        self.is_plain = not self.is_noise and self.set.sound.all() and scale.levels != 1

    def add_outliers(self, scale, dtype):
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        span = scale.high - scale.low
        far = [
            value
            for value in (-9999, limits.min, limits.max)
            if limits.min <= value and not scale.low - 5 * span < value < scale.high + 5 * span
        ]
        if self.chance("hot pixels", 0.25):
            hot = min(scale.high + span * self.random.choice([0.5, 7, 100]), limits.max)
            size = self.set.stored.size
            for _ in range(min(1 + size // 5000, 3)):
                self.set.sound.flat[self.random.randrange(size)] = False
            self.set.stored[~self.set.sound] = hot
            if self.set.exact is not None:
                self.set.exact[~self.set.sound] = 1
        elif far and self.chance("no data in a corner", 0.15):
            self.set.sound[:: self.random.randint(1, 3), :2, :3] = False
            self.set.stored[~self.set.sound] = self.pick("no-data value", *far)
            self.set.exact = None
            self.doubt("a no-data value", f"--pixel-range={scale.low!r},{scale.high!r}")

    def draw_stack(self):
        """Returns all images as one array."""
        axes = self.pick(
            "axes", *["NHWC", "NCHW", "NHW"] * 2, "N(HW)", "N(CHW)", "N(HWC)", "NCWH", "narrow"
        )
        size = self.draw_size()
        channels = 3 if "C" in axes or axes == "narrow" else 1
        if axes == "narrow":
            axes = self.pick("stored as", "NHWC", "NCHW")
            size = (3, size[1]) if axes == "NHWC" else (size[0], 3)
            self.doubt("both ends could be the channels", "--axes", axes)
        elif "(" in axes:
            size = (size[0] + 4,) * 2
        elif axes == "NCWH":
            self.set.options += ["--axes", axes]  # nothing in the file tells
        elif channels == 3 and self.chance("one channel", 0.2):
            channels = 1
        self.draw_images(size, channels)
        self.axes = axes
        if "(" in axes and channels == 3 and not self.is_plain:
            self.doubt("planes or interleaved", "--axes", axes)
        stack = arrange(self.set.stored, axes)
        if self.chance("big-endian", 0.15):
            stack = stack.astype(stack.dtype.newbyteorder(">"))
        return stack

    def split(self):
        rows = {"train": slice(self.cut), "test": slice(self.cut, None)}
        every = np.arange(self.count)
        training = self.random.choice(["", ":train"])
        self.set.parts = {training: every[rows["train"]], ":test": every[rows["test"]]}
        return rows

    # Labels

    def draw_classes(self, *kinds, words=CLASS_WORDS):
        """All are in the first three quarters. The last quarter lacks the first class."""
        kind = self.pick("classes", *(kinds or ["from 0", "from 0", "from 1", "sparse", "words"]))
        count = self.random.choice([3, 5, 12])
        classes = {
            "from 0": list(range(count)),
            "from 1": list(range(1, count + 1)),
            "sparse": sorted(self.random.sample(range(2, self.random.choice([900, 10**8])), count)),
            "words": sorted(self.random.sample(words, min(count, 5))),
        }[kind]
        first = classes + self.random.choices(classes, k=self.cut - len(classes))
        self.random.shuffle(first)
        self.set.classes = first + self.random.choices(classes[1:], k=self.count - self.cut)
        self.kind = kind

    def label_array(self):
        values = np.array(self.set.classes)
        if self.kind == "words":
            return np.char.encode(values) if self.chance("UTF-8 bytes", 0.5) else values
        forms = ["i8", "u4", "f8", "a column", "digits", "padded digits"]
        form = self.pick("labels as", *forms, *["one-hot"] * 2 * (self.kind == "from 0"))
        if form == "one-hot":
            return np.eye(values.max() + 1, dtype=self.random.choice(["f4", "u1"]))[values]
        if form == "a column":
            return values[:, None]
        if "digits" in form:
            return np.array([f"{value:0{5 * ('padded' in form)}}" for value in values], "S")
        return values.astype(form)

    def label_texts(self):
        if self.kind == "words":
            return self.set.classes
        spelling = self.pick("numbers as", "{}", "{}", "{:05}", "{:.1f}", "{:.18e}")
        return [spelling.format(value) for value in self.set.classes]

    def write_labels_in_order(self):
        form = self.pick("a label file of", "np.save", "np.savetxt", "csv")
        name = "answers.npy" if form == "np.save" else "answers.csv"
        if form == "np.save":
            np.save(name, self.label_array())
        elif form == "np.savetxt" and self.kind != "words":
            np.savetxt(name, self.set.classes)
        else:
            title = [["category"]] * self.chance("a title", 0.5)
            # A column of words could be taken for a title and words, or for two columns.
            if self.kind == "words":
                title = [["category"]]
                self.set.classes = [word.replace(" ", "_") for word in self.set.classes]
            with open(name, "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(title + [[text] for text in self.label_texts()])
        self.set.options += ["--labels", name]

    def write_table(self, names):
        """A row for each of the files `names`, in any order."""
        delimiter = self.pick("delimiter", ",", ";", "\t", "|", " ", "lined up")
        if delimiter in (" ", "lined up") and self.kind == "words":
            self.set.classes = [word.replace(" ", "_") for word in self.set.classes]
        folder = f"{self.set.path}/" * self.chance("paths in the table", 0.3)
        rows = [[folder + name, text] for name, text in zip(names, self.label_texts(), strict=True)]
        self.random.shuffle(rows)
        titles, column = ["file", "label"], ""
        has_titles = self.chance("titles", 0.5)
        if self.chance("a column of scores", 0.4):
            for row in [titles, *rows]:
                row.insert(1, "score" if row is titles else self.random.choice([1.0, 0.25, 1 / 3]))
            column = "" if has_titles else ":3"
        rows = [titles] * has_titles + rows
        with open("table.txt", "w", newline="", encoding="utf-8") as file:
            if has_titles and self.chance("a count above", 0.3):
                print(len(names), file=file)
            if delimiter == "lined up":
                file.writelines("".join(f"{cell!s:<32}" for cell in row) + "\n" for row in rows)
            else:
                csv.writer(file, delimiter=delimiter).writerows(rows)
        self.set.options += ["--labels", "table.txt" + column]

    # Containers

    def save(self, path, arrays):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if path.endswith(".npz"):
            self.random.choice([np.savez, np.savez_compressed])(path, **arrays)
            return
        storage = self.random.choice([{}, {}, {"chunks": True}, {"compression": "gzip"}])
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                if values.dtype.kind == "U":
                    values = values.astype(h5py.string_dtype())
                file.create_dataset(name, data=values, **(storage if values.ndim else {}))

    def save_npy(self, path, values):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.asarray(values, order=self.random.choice("CCF")))

    def numbered_names(self, count, padded=False):
        prefix = self.pick("prefix", *PREFIXES)
        width = 4 * (padded or self.chance("padded names", 0.4))
        first = self.random.choice([0, 1, 7])
        return [f"{prefix}{first + i:0{width}}" for i in range(count)]

    # Kinds of data set

    def one_file(self):
        stack = self.draw_stack()
        stem = self.random.choice(["corpus", *SHARD_WORDS])
        self.set.path = stem + self.pick("format", ".h5", ".h5", ".npz", ".npy")
        labels = self.pick("labels", "none", "inside", "inside", "outside")
        if labels != "none":
            self.draw_classes()
        if self.set.path.endswith(".npy"):
            self.save_npy(self.set.path, stack)
            labels = labels.replace("inside", "outside")
        else:
            name = self.pick("array", *USUAL_ARRAYS, *OTHER_ARRAYS, *MISLEADING_ARRAYS)
            arrays = {name: stack}
            if name in MISLEADING_ARRAYS:
                self.doubt("the array's name", suffix=f":{name}")
            if name in USUAL_ARRAYS and self.chance("masks and a mean beside", 0.3):
                arrays["masks"] = self.numpy.integers(0, 2, self.set.stored.shape[:3], "u1")
                arrays["mean"] = stack[0]
            if labels == "inside":
                arrays[self.random.choice(["labels", "y", "targets"])] = self.label_array()
            self.save(self.set.path, arrays)
        if labels == "outside":
            self.write_labels_in_order()

    def splits(self):
        stack = self.draw_stack()
        self.draw_classes()
        labels = self.label_array()
        rows = self.split()
        form = self.pick("splits as", "arrays", "groups", "files", ".npy files")
        if form in ("arrays", "groups"):
            names = ["x_{}", "y_{}"] if form == "arrays" else ["{}/images", "{}/labels"]
            self.set.path = "corpus.h5" if form == "groups" else "corpus.npz"
            arrays = {
                name.format(split): values[own]
                for split, own in rows.items()
                for name, values in zip(names, [stack, labels], strict=True)
            }
            self.save(self.set.path, arrays)
            return
        self.set.path = "corpus"
        prefix = self.random.choice(["", "cells_", "target_"])
        for split, own in rows.items():
            if form == "files":
                self.save(
                    f"corpus/{prefix}{split}.h5", {"images": stack[own], "labels": labels[own]}
                )
            else:
                self.save_npy(f"corpus/x_{split}.npy", stack[own])
                self.save_npy(f"corpus/y_{split}.npy", labels[own])

    def shards(self):
        stack = self.draw_stack()
        count = self.random.randint(2, 5)
        # At least five images each, so that a grey shard is not one colour image.
        sizes = 5 + self.numpy.multinomial(self.count - 5 * count, [1 / count] * count)
        rows = np.split(np.arange(self.count), np.cumsum(sizes)[:-1])
        if self.axes == "N(HW)" and not self.is_plain:
            self.doubt("rows or images", "--axes", self.axes)
        if self.chance("named shards", 0.6):
            names = sorted(["north", *self.random.sample(SHARD_WORDS, count - 1)])
            self.set.choices.append(" ".join(names))
            if mentions_split(names) or "mask_wearers" in names:
                self.doubt("a word in a name", suffix=":all")
        else:
            names = self.numbered_names(count)
        extension = self.pick("format", ".h5", ".npz", ".npy")
        labels = None
        if self.chance("labelled", 0.7):
            self.draw_classes()
            labels = self.label_array()
        self.set.path = "corpus"
        for name, own in zip(names, rows, strict=True):
            arrays = {"images": stack[own]} | ({} if labels is None else {"labels": labels[own]})
            if extension != ".npy":
                self.save(f"corpus/{name}{extension}", arrays)
            elif labels is None:
                self.save_npy(f"corpus/{name}.npy", stack[own])
            else:
                for role, values in arrays.items():
                    self.save_npy(f"corpus/{name}_{role}.npy", values)

    def draw_single_images(self):
        axes = self.pick("axes", "HW", "HW", "HWC", "CHW")
        # A row of 16, 12 or 36 values could also be a flattened image.
        size = self.random.choice([self.draw_size(), (16, 16), (36, 36)])
        self.draw_images(size, 3 if "C" in axes else 1)
        return axes, arrange(self.set.stored, "N" + axes)

    def one_image_a_file(self):
        axes, images = self.draw_single_images()
        if axes == "CHW":
            self.doubt("a colour image or three grey ones", "--axes", axes)
        if axes == "HW" and images.shape[2] in (9, 12, 16, 36):
            self.doubt("rows or images", "--axes", axes)
        labels = self.pick("labels", "none", "in order", "table")
        names = [f"{name}.npy" for name in self.numbered_names(self.count, labels == "in order")]
        self.set.path = "corpus"
        for name, image in zip(names, images, strict=True):
            self.save_npy(f"corpus/{name}", image)
        if labels != "none":
            self.draw_classes()
            self.write_table(names) if labels == "table" else self.write_labels_in_order()

    def one_image_an_array(self):
        _, images = self.draw_single_images()
        self.draw_classes()
        labels = self.label_array()
        names = self.numbered_names(self.count)
        self.set.path = "corpus.h5"
        if labels.ndim == 1 and self.chance("a group a sample", 0.5):
            arrays = {f"{name}/image": image for name, image in zip(names, images, strict=True)}
            arrays |= {f"{name}/label": labels[i, ...] for i, name in enumerate(names)}
        else:
            arrays = {f"images/{name}": image for name, image in zip(names, images, strict=True)}
            arrays["labels"] = labels
        self.save(self.set.path, arrays)

    def matlab(self):
        """Version 7.3: MATLAB's H x W x C x N is HDF5's [N, C, W, H]."""
        axes = self.pick("axes", "NCWH", "NCWH", "NWH")
        channels = self.random.choice([1, 3, 3]) if "C" in axes else 1
        self.draw_images(self.draw_size(), channels, lambda dtype: dtype not in ("?", "f2"))
        self.draw_classes("from 1")
        labels = np.reshape(self.set.classes, self.random.choice([(1, -1), (-1, 1)])).astype(float)
        self.set.path = "corpus.mat"
        with h5py.File("corpus.mat", "w", userblock_size=512) as file:
            for name, values in [("images", arrange(self.set.stored, axes)), ("labels", labels)]:
                file[name] = values
                kind = MATLAB_CLASSES.get(values.dtype.name, values.dtype.name)
                file[name].attrs["MATLAB_class"] = np.bytes_(kind)
        with open("corpus.mat", "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM")

    def write_pngs(self, paths):
        """Each part is read in the order of torchvision's ImageFolder."""
        for path, image in zip(paths, self.set.stored, strict=True):
            write(Path("corpus", path), encoded(image[..., 0] if image.shape[2] == 1 else image))
        for part, rows in self.set.parts.items():
            self.set.parts[part] = np.array(sorted(rows, key=lambda row: paths[row].split("/")))
        self.set.path = "corpus"

    def draw_pngs(self):
        if self.chance("16-bit PNG", 0.35):
            self.draw_images(self.draw_size(), 1, lambda dtype: dtype == "u2", scales=SCALES[2:])
        else:
            self.draw_images(self.draw_size(), self.random.choice([1, 3, 3]), scales=SCALES[:1])

    def class_folders(self):
        self.draw_pngs()
        self.draw_classes("words", "words", "from 0", "from 1")
        self.set.numbers_are_labels = False  # ImageFolder sorts 10 before 2
        width = 5 * (self.kind != "words" and self.chance("padded folders", 0.5))
        folders = [str(each).zfill(width) for each in self.set.classes]
        self.set.choices.append(" ".join(sorted(set(folders))))
        if self.chance("splits", 0.5):
            self.split()
            folders = [f"{'train' if i < self.cut else 'test'}/{f}" for i, f in enumerate(folders)]
        elif mentions_split(folders):
            self.doubt("a word in a name", suffix=":all")
        names = self.numbered_names(self.count)
        self.write_pngs([f"{f}/{name}.png" for f, name in zip(folders, names, strict=True)])

    def flat_folder(self):
        self.draw_pngs()
        self.draw_classes()
        in_order = self.chance("labels in order", 0.25)
        names = [f"{name}.png" for name in self.numbered_names(self.count, in_order)]
        self.write_pngs(names)
        self.write_labels_in_order() if in_order else self.write_table(names)

    def idx(self):
        self.draw_images(self.draw_size(), 1, lambda dtype: dtype.name in IDX_TYPES)
        self.draw_classes("from 0", "from 1")
        arrays = [self.set.stored[..., 0], np.uint8(self.set.classes)]
        suffix = self.pick("suffix", "-ubyte", "-ubyte.gz")
        if self.chance("MNIST's names", 0.5):
            rows = self.split()
            files = {"train-{}": rows["train"], "t10k-{}": rows["test"]}
            roles, self.set.path = ["images", "labels"], "corpus"
        else:
            stem = self.pick("names", "{}_digits", "letters-{}", "target-{}")
            files = {stem: slice(None)}
            roles = self.pick("roles", ["X", "y"], ["images", "labels"])
            self.set.path = f"corpus/{stem.format(roles[0])}-idx3{suffix}"
        for stem, own in files.items():
            for role, values in zip(roles, [each[own] for each in arrays], strict=True):
                content = bytes([0, 0, IDX_TYPES[values.dtype.name], values.ndim])
                content += np.array(values.shape, ">u4").tobytes()
                content += values.astype(values.dtype.newbyteorder(">")).tobytes()
                path = Path(f"corpus/{stem.format(role)}-idx{values.ndim}{suffix}")
                write(path, gzip.compress(content) if path.suffix == ".gz" else content)

    def records(self):
        layout = self.pick("layout", "stl10", "cifar10", "cifar100", "raw")
        side = 32 if "cifar" in layout else 96
        self.draw_images((side, side), 3, count=self.random.randint(4, 8), scales=SCALES[:1])
        classes = self.numpy.integers(0, 100 if layout == "cifar100" else 10, self.count)
        axes = {"stl10": "N(CWH)", "raw": "N(HWC)"}.get(layout, "N(CHW)")
        heads = {"cifar10": [classes], "cifar100": [classes // 5, classes]}.get(layout, [])
        records = np.column_stack([*heads, arrange(self.set.stored, axes)]).astype("u1")
        self.set.classes = classes.tolist() if heads else None
        if layout == "raw" or self.chance("renamed", 0.4):
            self.set.path = self.pick("name", "photos.bin", "dump.bin", "target.bin")
            records.tofile(self.set.path)
            self.doubt("records without a header", suffix=f":{layout}")
            self.set.has_no_reading = layout == "raw"
            return
        self.set.path = "corpus"
        names = {
            "stl10": ["train_X.bin", "test_X.bin"],
            "cifar10": ["data_batch_1.bin", "test_batch.bin"],
            "cifar100": ["train.bin", "test.bin"],
        }[layout]
        for name, own in zip(names, self.split().values(), strict=True):
            write(Path("corpus", name), records[own].tobytes())
            if layout == "stl10":
                write(Path("corpus", name.replace("X", "y")), bytes((classes[own] + 1).tolist()))
        if layout == "stl10":
            write(Path("corpus/class_names.txt"), "".join(f"{word}\n" for word in CLASS_WORDS[:10]))
            self.set.classes = [CLASS_WORDS[each] for each in classes]


# Consecutive seeds go through these, so that a few seeds have every kind.
KINDS = ["one_file", "splits", "shards", "class_folders", "one_image_a_file", "flat_folder"]
KINDS += ["one_file", "splits", "shards", "one_image_an_array", "matlab", "idx", "records"]


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def write_data_set(seed):
    writer = Writer(seed)
    getattr(writer, kind_of(seed))()
    return writer.set
