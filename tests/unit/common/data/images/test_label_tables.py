"""Images with a table of their labels."""

import numpy as np
import pytest
from PIL import Image

from fedtally.common.data.examples import Description, Hints
from fedtally.common.data.loading import describe_examples
from fedtally.common.data.spec import DataSettings
from tests.support.clinic import check, contents
from tests.unit.common.data.samples import save_image, spec_of

SPEC = DataSettings(classes=("BCC", "MEL", "NV"), input="images", shape=(1, 2, 2))
GREYS = {"a": 10, "b": 20, "c": 30}
ONE_HOT = "image,MEL,NV,BCC,UNK\na,0.0,1.0,0.0,0.0\nb,1.0,0.0,0.0,0.0\nc,0.0,1.0,0.0,0.0\n"


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "scans").mkdir()
    for name, grey in GREYS.items():
        Image.new("L", (2, 2), grey).save(tmp_path / "scans" / f"{name}.png")
    for litter in ("LICENSE.txt", ".DS_Store", "._labels.csv", "scans/._a.png", "scans/Thumbs.db"):
        (tmp_path / litter).write_text("litter")

    def labelled_by(text):
        (tmp_path / "labels.csv").write_text(text)
        return tmp_path

    return labelled_by


def greys_and_labels(folder):
    inputs, labels = contents(folder, SPEC)
    return (inputs[:, 0, 0, 0] * 255).round().tolist(), labels


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,NV\nb.png,MEL\nc.png,NV\n",
        "Labels of 2024\n\n Label ;Filename;age\nnv;C.PNG;4\nmel;B.PNG;5\nnv ;A.PNG;6\n",
        "scan,dx\nscans/a.png,NV\n./scans/b.png,MEL\nD:\\export\\scans\\c.png,NV\n",
        ",image_id,class\n0,a,NV\n1,b,MEL\n2,c,NV\n",
        ONE_HOT,
        "image,mel,nv,male\nc,,1,1\nb,1,0,1\na,0,1,0\n",
    ],
)
def test_label_tables_give_what_class_folders_give(archive, text):
    assert greys_and_labels(archive(text)) == ([20, 10, 30], [1, 2, 2])


def test_an_archive_as_isic_ships_it(archive):
    folder = archive(ONE_HOT)
    (folder / "metadata.csv").write_text("image,age,site,sex\na,55,torso,f\nb,30,head,m\nc,5,,f\n")
    assert describe_examples(folder, Hints())[0] == Description("images", (1, 2, 2), ("MEL", "NV"))
    assert greys_and_labels(folder) == ([20, 10, 30], [1, 2, 2])


def test_the_label_column_can_be_named(archive):
    folder = archive("file,dx,sex\na,NV,f\nb,MEL,m\nc,NV,f\n")
    assert "can't tell which of 'file', 'dx' and 'sex'" in check(folder, SPEC).faults[0]
    found, _ = describe_examples(folder, Hints("DX"))
    assert (found.classes, found.label_column) == (("MEL", "NV"), "dx")
    assert contents(folder, spec_of(found))[1] == [0, 1, 1]


def test_row_numbers_are_never_taken_for_the_names_of_numbered_images(tmp_path):
    for number in range(3):
        Image.new("L", (2, 2), number).save(tmp_path / f"{number}.png")
    (tmp_path / "labels.csv").write_text("row,scan,label\n0,2,NV\n1,0,MEL\n2,1,BCC\n")
    assert "'row' and 'scan' could each name the images" in check(tmp_path, SPEC).faults[0]
    (tmp_path / "labels.csv").write_text("row,file,label\n0,2,NV\n1,0,MEL\n2,1,BCC\n")
    assert greys_and_labels(tmp_path) == ([1, 0, 2], [0, 1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na,NV\nd.png,NV\n", "lacks the image that is named in row 3 ('d.png')"),
        ("file,label\na,NV\na.png,MEL\n", "named again in rows 2 ('a') and 3 ('a.png')"),
        ("file,label\na,NV\nb,MELL\n", "'MELL', in row 3, is not one"),
        ("file,label\nx,NV\n", "none of its columns ('file' and 'label') names the images"),
        ("a.png,NV\nb.png,MEL\n", "no header row"),
        ("image,MEL,NV\na,1,1\nb,0,0\nc,0,1\n", "must be 1, and that is not so in rows 2 and 3"),
        ("image,MEL,NV,SCC\na,0,0,1\nb,1,0,0\n", "'SCC', in row 2, is not one"),
    ],
)
def test_faults_name_the_row(archive, text, message):
    [fault] = check(archive(text), SPEC).faults
    assert "labels.csv: " in fault
    assert message in fault


def test_two_images_of_one_name_need_their_folders(archive):
    folder = archive("file,label\na.png,NV\n")
    (folder / "more").mkdir()
    Image.new("L", (2, 2), 40).save(folder / "more" / "a.png")
    assert "several images have the name in row 2" in check(folder, SPEC).faults[0]
    assert greys_and_labels(archive("file,label\nmore/a.png,NV\n")) == ([40], [2])


def test_an_image_without_a_row_is_noted(archive):
    data_check = check(archive("file,label\na,NV\n"), SPEC)
    assert "no label for 2 images, which won't be used: scans/b.png and" in data_check.notes[0]
    assert np.array_equal(data_check.passed().labels, [2])


def test_labels_y_and_n_are_not_taken_for_the_header(archive):
    found, _ = describe_examples(archive("scan,sick\na,n\nb,y\nc,n\n"), Hints())
    assert (found.classes, found.label_column) == (("n", "y"), "sick")


def scans_in(folder, paths, rows):
    for grey, path in enumerate(paths, start=1):
        save_image(Image.new("L", (2, 2), grey), folder / path)
    (folder / "labels.csv").write_text("file,label\n" + "".join(f"{row},NV\n" for row in rows))
    return folder


@pytest.mark.parametrize("written", ["p1/scan.png", "D:\\export\\p1\\scan", "p1/t1/scan.png"])
def test_another_patients_scan_of_the_same_name_is_no_match(tmp_path, written):
    paths = ["p2/t1/scan.png" if "t1" in written else "p2/scan.png", "p3/other.png"]
    [fault] = check(scans_in(tmp_path, paths, [written, "p3/other.png"]), SPEC).faults
    assert "is in another folder than the one that is named in row 2" in fault


def test_images_that_were_all_moved_are_matched_with_a_note(tmp_path):
    scans_in(tmp_path, ["here/a.png", "here/b.png"], ["/old/x/b.png", "/old/y/a.png"])
    assert greys_and_labels(tmp_path) == ([1, 2], [2, 2])
    assert "'/old/x/b.png' is taken for 'here/b.png'" in check(tmp_path, SPEC).notes[0]


def test_names_that_differ_only_in_case_are_two_images(tmp_path):
    assert greys_and_labels(scans_in(tmp_path, ["A.png", "a.png"], ["A.png"])) == ([1], [2])
