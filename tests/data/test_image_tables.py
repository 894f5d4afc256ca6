"""A table as the data set: its rows give the files, their order and their labels."""

import random
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_same_run, checkpoints, losses, pictures
from samples import assert_same, encoded, noise, write

IMAGES = noise(6, 5, 6, 3)
IDS = [7, 12, 3, 40, 5, 6]
FILES = [f"img/{i}.png" for i in IDS]
KINDS = ["cat", "dog", "ant", "owl", "dog", "cat"]
FOLDS = [1, 2, 0, 1, 0, 2]
PEOPLE = ["Smith", "Smith", "Okafor", "Okafor", "Tanaka", "Weber"]
SMALL = ["--width", 8, "--proj-dim", 16, "--batch-size", 10, "--log-every", 1]


def lines(row, head=""):
    rows = zip(IDS, KINDS, FOLDS, PEOPLE, strict=True)
    return head + "".join(row.format(i=i, y=y, f=f, who=who) + "\n" for i, y, f, who in rows)


TABLE = lines("{i},img/{i}.png,{who},{y},{f}", "id,path,surname,label,fold\n")


def write_images(names=FILES, images=IMAGES):
    for name, image in zip(names, images, strict=True):
        write(Path(name), encoded(image))


def table(text=TABLE, name="t.csv"):
    write_images()
    return write(Path(name), text)


def assert_rows(packed, rows, labelled=True):
    assert_same(packed.images, IMAGES[rows])
    labels = packed.labels is not None and [packed.class_names[i] for i in packed.labels]
    assert labels == (labelled and [KINDS[row] for row in rows])


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("", [0, 1, 2, 3, 4, 5]),
        (":fold!=0", [0, 1, 3, 5]),
        (":fold=0", [2, 4]),
        (":Fold == 2.0", [1, 5]),
        (":fold!=0,label!=CAT", [1, 3]),
        (":fold=2+fold=1,label=owl", [1, 3, 5]),
    ],
)
def test_rows_keep_their_order_and_their_class_numbers(reader, condition, rows):
    """Ants and owls come once, and no fold has both."""
    packed = reader.pack(f"{table()}{condition}")
    assert_rows(packed, rows)
    assert packed.names == [FILES[row] for row in rows]
    assert packed.class_names == ["ant", "cat", "dog", "owl"] and "warning" not in packed.log


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("fold=7", "no row has '7' in column fold. Its values are: 0, 1, 2."),
        ("fold!=O", "no row has 'O'"),
        ("fold!=1,0", "a!=1,a!=2"),
        ("split=0", "no column 'split' for COLUMN=VALUE or COLUMN!=VALUE. Its columns are: id, "),
        ("fold>=1", "no column 'fold>'"),
        ("train", "'train' is no condition"),
        ("fold=0,fold=1", "no row meets"),
    ],
)
def test_conditions_that_cannot_be_meant(reader, condition, cause):
    assert cause in reader.refusal(f"{table()}:{condition}")


def test_rows_that_may_be_on_the_wrong_side_of_a_condition(reader):
    text = TABLE.replace("ant,0", "ant,").replace("dog,0", "dog,O") + "7,img/7.png,Smith,cat,0\n"
    packed = reader.pack(f"{table(text)}:fold!=0")
    assert "2 of its rows, from line 4, have no whole number in column fold" in packed.log
    assert "img/7.png is on line 2, and also in a row that does not meet" in packed.log
    assert "from line 7, have fewer cells" in reader.pack(table(TABLE[:-4])).log
    assert "every row meets" in reader.pack(f"{table()}:fold!=0+fold!=1").log


SPELLINGS = {
    "spreadsheet": (
        "\ufeffsep=;\nSurvey 2;;;\n;;;\n"
        + lines("{y} ;1,5; img\\{i}.png;{f},0", "Class;Weight;File;Fold\n") + ";;;\n"
    ).replace("\n", "\r\n"),
    "old Mac": lines("img/{i}.png\t{y}\t{f}", "image\tspecies\tfold\n").replace("\n", "\r")[:-1],
    "bars": lines("{f}|{y}|./img/{i}.png", "fold|target|png_512\n"),
    "quotes": lines('"img/{i}.png","{who}, ""A""\nB","{y}","{f}"', '"file","who","y","fold"\n'),
    "semicolons in cells": lines("img/{i}.png,a;b,{y},{f}", "file,tags;more,label,fold\n"),
    "long notes": lines("x" * 300 + ",img/{i}.png,{y},{f}", "notes,file,label,fold\n"),
    "pandas": lines("{i},img/{i}.png,{y},{f}.0", ",path,label,fold\n"),
    "savetxt": lines("img/{i}.png,{y},{f}.000000e+00", "path,label,fold\n"),
    "R": lines('"{i}" "img/{i}.png" "{y}" {f}', '"file.name" "label" "fold"\n'),
    "aligned": lines("img/{i}.png   {y:<5} {f}", "6\nimage_name  category_label  fold\n"),
    "comments": lines("img/{i}.png,{y},{f}", "# Made by hand\n# file,label,fold\n") + "# end\n",
    "group titles": lines("img/{i}.png,{y},{f},1", "Image,Classes,,\nscan,label,fold,age\n"),
    "joined": TABLE.replace("40,", "id,path,surname,label,fold\n40,"),
    "masks": lines("img/6.png,img/{i}.png,{y},{f}", "mask_path,image_path,label,fold\n"),
    "leading slash": lines("/img/{i}.png,{y},{f}", "path,label,fold\n"),
}  # fmt: skip


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(reader, spelling):
    packed = reader.pack(f"{table(SPELLINGS[spelling])}:fold!=0")
    assert_rows(packed, [0, 1, 3, 5])
    assert "warning" not in packed.log


@pytest.mark.parametrize(
    ("text", "labelled"),
    [
        (lines("img/{i}.png"), False),
        (lines("img/{i}.png", "png_512\n"), False),
        (lines("img/{i}.png {y}"), True),
        (lines("{y},img/{i}.png"), True),
        (lines("img/{i}.png,{who}", "file,surname\n"), False),
        (lines("img/{i}.png,{y},{y}", "file,class,target\n"), False),
        (TABLE + "Total,,,,6\n", True),
        (lines("img/{i}.png,{y}", "file,label\n") + "Total,6\n", True),
    ],
)
def test_lists_and_the_guess_of_the_labels(reader, text, labelled):
    packed = reader.pack(table(text, "list.txt"))
    assert_rows(packed, list(range(6)), labelled)
    assert ("from line 8 on name no image" in packed.log) == ("Total" in text)
    assert ("class and target may each" in packed.log) == ("target" in text)


def test_names_with_spaces_commas_and_accents(reader):
    names = ["a b.png", "c d, e.png", "e\u0301 f.png", "Ж 1", "2 3.png", "#4 5.png"]
    write_images(names)
    packed = reader.pack(write(Path("t.txt"), "\n".join(names).replace("e\u0301", "é")))
    assert_same(packed.images, IMAGES)
    assert packed.names == names


def test_paths_are_relative_to_the_table_or_the_root(reader):
    write_images([f"set/{name}" for name in FILES])
    write_images(FILES, IMAGES[::-1])
    path = write(Path("set/t.csv"), TABLE)
    assert_same(reader.pack(path).images, IMAGES)
    assert_same(reader.pack(path, "--image-root", ".").images, IMAGES[::-1])
    write(path, TABLE.replace("img/7.png", str(Path("img/7.png").resolve())))
    assert_same(reader.pack(path).images, IMAGES[[5, 1, 2, 3, 4, 5]])
    assert "nowhere: is not a folder" in reader.refusal(path, "--image-root", "nowhere")


@pytest.mark.parametrize(
    ("cell", "template", "file"),
    [
        ("{i:04}", "{surname}/{image_id}.png", "{who}/{i:04}.png"),
        ("{i}", "{{x}}/{image_id:04}", "{{x}}/{i:04}"),
        ("{i}.0", "{2}_{Image ID}.png", "{who}_{i}.png"),
        ('"{i},0"', "{image_id:03d}.png", "{i:03}.png"),
        ("{i:.18e}", "{image_id}.png", "{i}.png"),
        ("{i}.0", "v/{image_id}.png", "v/{i}.0.png"),
    ],
)
def test_templates(reader, cell, template, file):
    write_images([f"root/{name}" for name in lines(file).splitlines()])
    write_images([f"root/v/{i}.png" for i in IDS], IMAGES[::-1])
    path = write(Path("t.csv"), lines(cell + ",{who},{y}", "image_id,surname,kind\n"))
    options = ["--image-root", "root", "--path-template", template, "--label-column", "kind"]
    assert_rows(reader.pack(path, *options), list(range(6)))


def test_label_columns(reader):
    path = table(
        "file,grade,cat,dog,fold\n"
        + "".join(
            f"{name},{grade},{i % 2},{1 - i % 2},{fold}\n"
            for i, (name, grade, fold) in enumerate(
                zip(FILES, ["1", "3.0", "0", "", "?", "3"], FOLDS, strict=True)
            )
        )
    )
    packed = reader.pack(f"{path}:fold!=0", "--label-column", "grade")
    assert list(packed.labels) == [1, 3, -1, 3]  # not from 0, since another fold has that
    assert "1 of the 4 images have no label in column grade, such as that of line 5" in packed.log
    assert reader.pack(f"{path}:grade=", "--labels", "2").labels is None
    assert reader.pack(path, "--label-column", "grade", "--labels", "none").labels is None
    other = write(Path("y.csv"), lines("{i},{who},{y}", "id,surname,kind\n"))
    assert_rows(reader.pack(path, "--labels", other, "--label-column", "kind"), list(range(6)))
    hot = "".join(f"{name},{i % 2},{1 - i % 2},1\n" for i, name in enumerate(FILES))
    packed = reader.pack(write(path, "file,cat,dog,fold\n" + hot))
    assert (list(packed.labels), packed.class_names) == ([1, 0] * 3, ["cat", "dog"])


def test_arrays_as_the_files(reader):
    for i, image in zip(IDS, IMAGES, strict=True):
        np.save(f"{i}.npy", image)
    path = write(Path("t.csv"), lines("{i}.npy,{y},{f}", "file,label,fold\n"))
    assert_rows(reader.pack(f"{path}:fold!=0"), [0, 1, 3, 5])


def test_missing_files_are_reported_together(reader, trainer):
    path = table()
    for row in (0, 2, 5):
        Path(FILES[row]).unlink()
    message = trainer.refuses("--data", f"{path}:fold!=0", "--batch-size", 2, "--out", "run")
    assert "2 of the 4 files" in message and not Path("run").exists()
    assert "missing: img/7.png (line 2), img/6.png (line 7). " in message
    packed = reader.pack(f"{path}:fold!=0", "--max-unreadable", 2)
    assert set(packed.names) == {"img/12.png", "img/40.png"} and "are missing" in packed.log


@pytest.mark.parametrize("first", ["img/7.pgn", "IMG0007", "scans/x"])
@pytest.mark.parametrize("rest", ["", ",1"])
def test_a_missing_first_file_is_not_taken_for_a_title(reader, first, rest):
    names = [f"IMG{i:04}" for i in IDS]
    write_images(names)
    text = "".join(f"{name}{rest}\n" for name in [first.replace("7", "8"), *names])
    assert "(line 1)" in reader.refusal(write(Path("t.csv"), text))


def test_repeated_rows_are_kept_with_a_warning(reader):
    packed = reader.pack(table(TABLE + "7,img/7.png,Smith,cat,1\n"))
    assert_rows(packed, [0, 1, 2, 3, 4, 5, 0])
    assert "img/7.png on lines 2 and 8" in packed.log


BY_ID = ["--path-template", "img/{id}.png"]
FAULTS = {
    "open quote": (TABLE.replace("Tanaka", '"Tanaka'), [], "line 6 opens a quote"),
    "two quotes": (TABLE.replace("Okafor", '"Okafor'), [], "line 4 opens a quote"),
    "bare comma": (TABLE.replace("Tanaka", "Tanaka, Y"), [], "line 6 has more cells"),
    "lost comma": (TABLE.replace("5,img", "5img"), [], "line 6 has fewer cells"),
    "empty cell": (TABLE.replace("img/3.png", ""), [], "from line 4, name no file"),
    "thousands": (lines("{i}.000", "id\n"), ["--path-template", "img/{id:d}.png"], "name no file"),
    "rounded": (lines("{i}", "id\n1.2E+02\n"), ["--path-template", "{id:d}"], "from line 2"),
    "lost zeros": (lines("1{i},{who}", "id,surname\n"), BY_ID, "{id:05}"),
    "no paths": (lines("{who},x{i}", "surname,id\n"), [], "with its columns: surname, id."),
    "no titles": (lines("{who},x{i},Y"), [], "with its columns: 1, 2, 3."),
    "no such column": (lines("{who},{y}", "surname,file\n"), BY_ID, "no column 'id'"),
    "no titles for it": (lines("{who},x{i}"), BY_ID, "Its columns are: 1, 2."),
    "no rows": ("id,label\n", BY_ID, "has no rows"),
    "two paths": (lines("img/{i}.png,img/6.png", "left,right\n"), [], "'{left}'"),
    "only masks": (lines("x/{i}.png,img/{i}.png", "file,mask\n"), [], "x/7.png (line 2)"),
    "no such labels": (TABLE, ["--label-column", "grade"], "no column 'grade'"),
    "fractions": (lines("img/{i}.png,0.{f}", "file,target\n"), [], "with --label-column"),
    "UTF-16": (TABLE.encode("utf-16"), [], "CSV UTF-8"),
    "template": (TABLE, ["--path-template", "{id.png"], "columns in braces"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named_without_quoting_other_cells(reader, fault):
    text, options, cause = FAULTS[fault]
    message = reader.refusal(table(text), *options)
    assert cause in message and not any(name in message for name in PEOPLE)


def test_columns_between_spaces_must_be_clear_for_a_condition(reader):
    text = lines("img/{i}.png {y} {f}").replace("ant", "red ant")
    assert "columns are unclear" in reader.refusal(f"{table(text)}:3!=0")


def test_a_held_out_split_has_the_range_of_the_training_rows(reader):
    for i, top in enumerate([60_000, 60_000, 3000, 3000]):
        write(Path(f"{i}.png"), encoded(np.linspace(0, top, 30).astype("u2").reshape(5, 6)))
    write(Path("t.csv"), "file,split\n0.png,train\n1.png,train\n2.png,test\n3.png,test\n")
    assert "0 to 65535, judged from the training split" in reader.inspect("t.csv:split=test")


def test_no_output_replaces_a_listed_image(trainer):
    path = table()
    Path("img/7.png").rename("linked.png")
    Path("img/7.png").symlink_to("../linked.png")
    preview = ["preview", "--data", f"{path}:fold!=0", "--out"]
    for out in ["img/12.png", "linked.png", "img/3.png"]:  # the last is held out
        before = Path(out).read_bytes()
        assert "would replace an image of t.csv" in trainer.refuses(*preview, out)
        assert Path(out).read_bytes() == before
    trainer(*preview, write(Path("img/views.png"), encoded(IMAGES[0])))


def test_training_and_evaluation(trainer):
    """Of 60 images, 40 are trained on, and the fingerprint of a run samples 32 of them."""
    images = pictures(60, 16)
    rows = [f"{59 - i},Secret{i // 2},{'ab'[i % 2]},{i % 3}\n" for i in range(60)]
    write_images([f"scans/{59 - i}.png" for i in range(60)], images)
    head = "id,surname,kind,fold\n"
    write(Path("t.csv"), head + "".join(rows))
    np.save("same.npy", images[np.arange(60) % 3 != 0])
    reading = ["--image-root", "scans", "--path-template", "{id}.png", "--label-column", "kind"]
    data = ["--data", "t.csv:fold!=0", "--val-data", "t.csv:fold=0", *reading, *SMALL]
    data += ["--epochs", 2]
    said = [trainer(*data, "--out", "one")]
    trainer("--data", "same.npy", *SMALL, "--epochs", 2, "--out", "array")
    assert len(losses("one")) == 8 and losses("one") == losses("array")
    assert "k-NN" in said[0].stdout
    said.append(trainer(*data, "--out", "three", "--max-steps", 1, ranks=3))
    assert losses("three") == pytest.approx(losses("one")[:1], rel=1e-4)

    data = [word for word in data if word not in ("--val-data", "t.csv:fold=0")]
    trainer(*data, "--out", "parts", "--max-steps", 3)
    rows[7], rows[14] = rows[14], rows[7]
    write(Path("t.csv"), head + "".join(rows))
    assert "in another order" in trainer.refuses(*data, "--out", "parts")
    rows[7], rows[14] = rows[14], rows[7]
    write(Path("t.csv"), (head + "".join(rows)).replace(",", ";").replace("Secret", "Secrets"))
    trainer("--config", "parts/config.toml", "--max-steps", 8)
    assert_same_run("parts", "array")

    both = ["--train-data", "t.csv:fold!=0", "--test-data", "t.csv:fold=0"]
    said.append(trainer("eval", "--from", "one", *both, *reading, "--method", "knn"))
    said.append(trainer("embed", "--from", "one", *data[:8], "--out", "one/features.h5"))
    said.append(trainer("pack", *data[:8], "--out", "one/packed.h5"))
    with h5py.File("one/features.h5") as file:
        assert list(file["labels"]) == [i % 2 for i in range(60) if i % 3]
    written = [path.read_bytes() for path in Path("one").rglob("*") if path.is_file()]
    written += [(result.stdout + result.stderr).encode() for result in said]
    assert checkpoints("one") and not any(b"Secret" in content for content in written)


def test_damaged_tables_are_read_or_refused(reader):
    draw = random.Random(0)
    for attempt in range(12):
        content = bytearray(draw.choice([TABLE, *SPELLINGS.values()]).encode())
        for _ in range(3):
            content[draw.randrange(len(content))] = draw.choice(b'",;\t\n #=/.0\xff')
        path = table(bytes(content[: draw.randrange(len(content))] if attempt % 2 else content))
        result = reader.run_pack(f"{path}:fold!=0")
        assert result.returncode == 0 or (result.returncode == 2 and "t.csv" in result.stderr)
