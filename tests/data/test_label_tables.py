"""Labels in text, as people, NumPy, pandas and the public data sets write them."""

import numpy as np
import pytest
from samples import encoded, noise, write


def write_images(folder, names):
    for name, image in zip(names, noise(len(names), 5, 6, 3), strict=True):
        write(folder / name, encoded(image))


def options(reader, images, text, column=""):
    """`images` are the names of files, or the count of an array's."""
    if isinstance(images, int):
        data = reader / "x.npy"
        np.save(data, noise(images, 5, 6, 3))
    else:
        write_images(data := reader / "d", images)
    return data, "--labels", f"{write(reader / 't.txt', text)}{column}"


TABLES = {
    "ids": "id,label\n1,dog\n0,cat\n3,\"owl, tawny\"\n2,cat\n",
    "spreadsheet": "\ufeffsep=;\r\nSurvey 2;;\r\n;;\r\nClass;Weight;File\r\ncat;1,5;000.png\r\n"
    "dog ;2; 001.PNG\r\n;;\r\ncat;3;002.png\r\nowl, tawny;4;003.png\r\nTotal;10,5;\r\n",
    "pandas": ",image_id,species\n0,1,dog\n1,0,cat\n2,3,\"owl, tawny\"\n3,2,cat\n",
    "no titles": "d\\000.png\tcat\rd\\001.png\tdog\rd\\002.png\tcat\rd\\003.png\towl, tawny",
    "two splits": "path,y\ne/000.png,dog\ne/001.png,cat\nd/000.png,cat\nd/001.png,dog\n"
    'd/002.png,cat\nd/003.png,"owl, tawny"\n',
    "one-hot": 'image,cat,dog,"owl, tawny"\n000,1.0,0.0,0.0\n001,0,1,0\n002,1,0,0\n003,0,0,1\n',
    "in order": "label\ncat\ndog\ncat\n\"owl, tawny\"\n",
}  # fmt: skip


@pytest.mark.parametrize("table", TABLES)
def test_labels_from_a_table(reader, table):
    write_images(reader / "d", [f"{i:03}.png" for i in range(4)])
    packed = reader.pack(reader / "d", "--labels", write(reader / "t.csv", TABLES[table]))
    assert (list(packed.labels), packed.class_names) == ([0, 1, 0, 2], ["cat", "dog", "owl, tawny"])


def test_accents_and_letter_case_in_a_table(reader):
    write_images(reader / "d", ["e\u0301.png", "Ж.png", "猫.png"])
    table = write(reader / "t.csv", "id,label\né,e\u0301te\nж,éte\n猫,Éte.\n")
    packed = reader.pack(reader / "d", "--labels", table)
    assert (list(packed.labels), packed.class_names) == ([1, 1, 0], ["Éte.", "éte"])
    assert "read as two classes" in packed.log


def test_a_table_that_is_unclear_or_incomplete(reader):
    write_images(reader / "d", ["a.png", "b.png", "c.png"])
    table = write(reader / "t.csv", "file,grade,site\na.png,2,x\nb.png,0,y\n")
    assert "one of: grade, site" in reader.refusal(reader / "d", "--labels", table)
    packed = reader.pack(reader / "d", "--labels", f"{table}:grade")
    assert list(packed.labels) == [2, 0, -1]
    assert "1 of the 3 images have no label" in packed.log
    for text, cause in [
        ("id,label\r\na,1\r\n\r\na,2\r\n", "line 4 labels a '2'"),
        ("id,label\nx,1\n", "no column names the images"),
        ("0\n1\n", "2 rows"),
        ("id,age,label\na,3,\n", "'label' is empty"),
        ("id,age\na,3.5\n", "line 2 has 3.5"),
        ("id\na\nb\nc\n", "no column of labels"),
        ("id,label\na,1\n".encode("utf-16"), "CSV UTF-8"),
    ]:
        assert cause in reader.refusal(reader / "d", "--labels", write(table, text))


LABELS = [2, 10, 0, 2, 1, 10]
FILES = [f"p{i}.png" for i in range(6)]
NUMBERED = [f"{i:06}.jpg" for i in range(1, 7)]


def lines(row, head="", labels=LABELS):
    return head + "".join(row.format(y, i=i, n=i + 1) + "\n" for i, y in enumerate(labels))


@pytest.mark.parametrize(
    "spelling", ["{:.1f}", "{:.3f}", "{:+}", "{:03}", "{}e0", "{:.18e}", "{:.2E}", "{},0", '"{},0"']
)
@pytest.mark.parametrize("named", [False, True])
def test_whole_numbers_in_any_spelling(reader, spelling, named):
    text = lines("p{i}.png " + spelling if named else spelling)
    packed = reader.pack(*options(reader, FILES if named else 6, text))
    assert list(packed.labels) == LABELS and "warning" not in packed.log


def test_one_number_spelt_many_ways_is_one_class(reader):
    text = 'y\n7\n7.0\n7.000\n+7\n007\n0.7e1\n"7,0"\n0\n'
    assert list(reader.pack(*options(reader, 8, text)).labels) == [7] * 7 + [0]


@pytest.mark.parametrize("odd", ["2.5e-01", "+.5", '"1,5"', "1.250", "25e-1", "1.000", '"1,000"'])
def test_fractions_and_what_may_be_thousands_are_refused(reader, odd):
    assert "line 2 has " + odd.strip('"') in reader.refusal(*options(reader, 3, f"0\n{odd}\n999\n"))


LAYOUTS = {
    "spaces": (6, lines("{i:>4}   {:>4}"), ""),
    "spaces, titles": (6, lines("0.5    {:<6}  s{i}", "score  label   site\n"), ""),
    "spaces, by number": (6, lines("left  {:>3}   0.25"), ":2"),
    "tabs": (FILES, lines("p{i}.png\t\t0.5\t\t{}"), ":3"),
    "tabs and spaces": (FILES, lines("p{i}.png\t0.5   {}"), ":3"),
    "wide gaps": (FILES, lines("p{i}.png   far east  {}", "file name  the site  age\n"), ":age"),
    "empty between spaces": (FILES, lines("p{i}.png x {}").replace("1.png x", "1.png "), ":3"),
    "empty between tabs": (FILES, lines("p{i}.png\tx\t{}").replace("1.png\tx", "1.png\t"), ":3"),
    "a note on some rows": (6, lines("{} x", "label note\n").replace("0 x", "0"), ""),
    "names beside an array": (6, lines("im{i}.jpg {}"), ""),
    "savetxt header": (6, lines("{:.18e}", "# the class of each image\n# 6 in all\n"), ""),
    "savetxt titles": (6, lines("{i:.18e} 0.5 {:.18e}", "# index weight label\n"), ""),
    "savetxt commas": (6, lines("0.5,{}", "# weight,label\n"), ""),
    "one line": (6, "2 10 0 2 1 10\n", ""),
    "one line of commas": (NUMBERED, "# y\n2,10,0,2,1,10", ""),
    "a Python list": (6, "[2, 10, 0, 2, 1, 10]\n", ""),
    "a count": (6, lines("{}", "6\n"), ""),
    "pandas Series": (6, lines("{i},{}", ",0\n"), ""),
    "R": (FILES, lines('"{n}" "p{i}.png" {} 5', '"file" "grade" "age"\n'), ":grade"),
    "CelebA identities": (NUMBERED, lines("{n:06}.jpg {}"), ""),
    "a count that is a name": (NUMBERED, lines("{n:06}.jpg    {}", "6\nimage_id  person\n"), ""),
    "DeepFashion": (
        [f"img/{'AB'[i // 3]}_Tee/img_{i % 3}.jpg" for i in range(6)],
        "6\nimage_name  category_label\n"
        + "".join(f"img/{'AB'[i // 3]}_Tee/img_{i % 3}.jpg{y:>20}\n" for i, y in enumerate(LABELS)),
        "",
    ),
    "Tiny ImageNet": (FILES, lines("p{i}.png\t{}\t0\t{n}\t44\t62"), ":2"),
    "GTSRB": (
        FILES,
        lines("p{i}.ppm;30;5;6;25;26;{}", "Filename;Width;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"),
        "",
    ),
    "Oxford pets": (
        FILES,
        lines("p{i} {} 1 {n}", "#Image CLASS-ID SPECIES BREED ID\n#ID: of a class\n"),
        "",
    ),
    "Places": (
        ["a/field/1.jpg", "a/field/2.jpg", *(f"{n}/{n}x/out/1.jpg" for n in "bcde")],
        "/a/field/1.jpg 2\n/a/field/2.jpg 10\n"
        + "".join(f"/{n}/{n}x/out/1.jpg {y}\n" for n, y in zip("bcde", LABELS[2:], strict=True)),
        "",
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(reader, layout):
    packed = reader.pack(*options(reader, *LAYOUTS[layout]))
    assert list(packed.labels) == LABELS and "t.txt: " not in packed.log


@pytest.mark.parametrize("images", [4, [f"{i}.png" for i in range(4)]])
def test_one_hot_rows_without_titles(reader, images):
    data = options(reader, images, "")
    np.savetxt(data[2], np.eye(4)[[2, 1, 1, 2]], header="some one hot labels")
    packed = reader.pack(*data)
    assert (list(packed.labels), len(packed.class_names)) == ([2, 1, 1, 2], 4)


@pytest.mark.parametrize("first", ["5_o_Clock_Shadow", "Image_Quality"])
def test_titles_that_lack_the_first_column(reader, first):
    rows = "000001.jpg -1  1  1\n000002.jpg  1 -1 -1\n000003.jpg -1 -1  1\n"
    data = options(reader, NUMBERED[:3], f"3\n{first} Bald Young \n{rows}")
    assert f"one of: {first}, Bald, Young" in reader.refusal(*data)
    for column, labels in [(first, [0, 1, 0]), ("Bald", [1, 0, 0]), ("young", [1, 0, 1])]:
        assert list(reader.pack(*data[:2], f"{data[2]}:{column}").labels) == labels


NAMES = ["Boeing 707", "A300", "de Havilland DH.82", "A300", "Boeing 707", "Cessna 172"]


@pytest.mark.parametrize(
    ("images", "row", "head"),
    [
        (NUMBERED, "{n:06} {}", ""),
        (NUMBERED, "{n:06} {}", "id variant\n"),
        (NUMBERED, "{n:06}.jpg   {}", ""),
        (NUMBERED, "{}", ""),
        (6, "{}", ""),
        (6, "{}", "class name\n"),
    ],
)
def test_classes_with_spaces_in_their_names(reader, images, row, head):
    packed = reader.pack(*options(reader, images, lines(row, head, NAMES)))
    assert [packed.class_names[label] for label in packed.labels] == NAMES


@pytest.mark.parametrize("form", ["class {}", "{} euros", "#ff{}a", "{}b, x"])
def test_names_that_look_like_columns_or_comments(reader, form):
    names = [form.format(y) for y in LABELS]
    images, row = (FILES, "p{i}.png {}") if "," in form else (6, "{}")
    names[0] = "owl" if "," in form else names[0]
    packed = reader.pack(*options(reader, images, lines(row, "", names)))
    assert [packed.class_names[label] for label in packed.labels] == names


def test_imagenets_boxes(reader):
    text = (
        "ImageId,PredictionString\np1,n02 1 2 3 4 n02 5 6 7 8 \np0,n07 1 2 3 4 \np2,n02 0 0 9 9 \n"
    )
    packed = reader.pack(*options(reader, FILES[:3], text))
    assert (list(packed.labels), packed.class_names) == ([1, 0, 0], ["n02", "n07"])


def test_cubs_numbered_list_has_to_follow_the_folders(reader):
    names = [f"00{1 + i // 2}.Bird/b_{i}.jpg" for i in range(6)]
    packed = reader.pack(*options(reader, names, lines("{n} {}", "", [1, 1, 2, 2, 3, 3])))
    assert list(packed.labels) == [0, 0, 1, 1, 2, 2]
    assert "no column names" in reader.refusal(*options(reader, names, lines("{n} {}")))


@pytest.mark.parametrize("head", ["", ",label\n", "id,label\n"])
def test_an_index_that_is_out_of_order(reader, head):
    packed = reader.pack(*options(reader, 4, head + "0,1\n2,0\n1,1\n3,0\n"))
    assert list(packed.labels) == [1, 0, 1, 0] and "has 1 after 2" in packed.log


def test_an_index_behind_the_labels(reader):
    assert (
        "column index is not in order" in reader.pack(*options(reader, 2, "y,index\n0,9\n1,4")).log
    )


@pytest.mark.parametrize("word", ["?", "Unknown", "-"])
def test_a_mark_for_no_label_leaves_the_numbers_alone(reader, word):
    packed = reader.pack(*options(reader, 7, lines("{}") + word))
    assert list(packed.labels) == [*LABELS, -1] and "1 of the 7 images have no label" in packed.log


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("titled", [True, False])
def test_a_table_that_is_mostly_blank_is_still_matched_by_name(reader, delimiter, titled):
    rows = [("file", "label")] * titled + [(f"{i}.png", "") for i in (6, 5, 4, 3, 2)]
    rows += [("1.png", "cat"), ("0.png", "dog")]
    text = "".join(delimiter.join(row) + "\n" for row in rows)
    names = [f"{i}.png" for i in range(7)]
    packed = reader.pack(*options(reader, names, text))
    assert (list(packed.labels), packed.class_names) == ([1, 0] + [-1] * 5, ["cat", "dog"])
    misspelt = reader.pack(*options(reader, names, text.replace("6.png", "six.png")))
    assert f"none of the images: 1, from line {1 + titled}" in misspelt.log
    other_names = options(reader, names, text.replace(".png", "_b.png"))
    assert "no column names the images" in reader.refusal(*other_names)


def test_labels_that_are_in_doubt_get_a_warning(reader):
    for count, text, warning in [
        (7, lines("{}") + "1O", "line 7 has '1O' among numbers"),
        (3, "sea-lion\nowl\nSea lion\n", "read as two classes"),
        (20, lines("{}", "", range(100, 120)), "a class of its own"),
    ]:
        assert warning in reader.pack(*options(reader, count, text)).log
    cut = options(reader, FILES[:2], "p0    red fox\np1    sea lion\n", ":2")
    assert "If it is 'red fox'" in reader.pack(*cut).log


@pytest.mark.parametrize(
    ("images", "text", "column", "cause"),
    [
        (FILES[:2], "p0.png  1  7\np1.png     7\n", ":2", "line 2 has 2 cells"),
        (FILES[:2], "p0.png red fox 1\np1.png owl 2\n", ":2", "columns are unclear"),
        (FILES[:2], "2\nimage_name  attributes\np0.png -1 1 1\np1.png 1 1 -1\n", "", "unclear"),
        (FILES[:2], "image_id x_1 y_1\np0.png 4 7\np1.png 5 9\n", "", "one of: x_1, y_1"),
        (FILES[:2], "file  marks\np0.png    -1 1 1\np1.png    1 1 -1\n", "", "not a class"),
        (FILES[:2], "p0  owl   blurred\np1  red fox\np1  red fox   dark\n", ":2", "unclear"),
        (2, "kind   note\nowl    dark\nfox    dim\n", "", "one of: kind, note"),
        (3, "cat\ndog\ncat\ndog\n", "", "4 rows"),
        (3, "# label\n0\n1\n", "", "2 rows"),
        (2, "a.png\nb.png\n", "", "no column of labels"),
    ],
)
def test_what_could_be_misread_is_refused(reader, images, text, column, cause):
    assert cause in reader.refusal(*options(reader, images, text, column))
