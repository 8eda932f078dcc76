"""A row's images, in the forms that users have them."""

import base64
import csv
import io
import json
import pickle
import shutil

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from pyarrow import parquet

from cooper_jax.data import duplicates, fingerprint, images, read_attempts, read_problems, row_of, split_by_question
from cooper_jax.errors import InputError, RunError


def picture(seed, size=(12, 8), form="PNG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


ONE, TWO = picture(1), picture(2)
INLINE = "data:image/png;base64," + base64.b64encode(ONE).decode()


def user(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "q"}]}]


@pytest.fixture
def save(tmp_path):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures" / "1.png").write_bytes(ONE)
    (tmp_path / "pictures" / "2.png").write_bytes(TWO)

    def save(*rows, form="jsonl"):
        rows, file = [{"question": "q", "answer": "a"} | row for row in rows], tmp_path / f"rows.{form}"
        if form == "parquet":
            parquet.write_table(pa.Table.from_pylist(rows), file)
        elif form == "csv":
            with file.open("w", newline="") as out:
                csv.writer(out).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(file)

    return save


def contents(record):
    return [images.opened(image).tobytes() for image in record.images]


@pytest.mark.parametrize(
    ("form", "row", "expected"),
    [
        ("jsonl", {"image": "pictures/1.png"}, [ONE]),
        ("csv", {"Image Path": " pictures\\1.png"}, [ONE]),
        ("csv", {"images": ["pictures/1.png", "pictures/2.png"]}, [ONE, TWO]),
        ("jsonl", {"image_1": "pictures/2.png", "image_2": "pictures/1.png", "image_3": None}, [TWO, ONE]),
        ("jsonl", {"image_10": "pictures/1.png", "image_2": "pictures/2.png", "image_1": INLINE}, [ONE, TWO, ONE]),
        ("jsonl", {"image_url": "https://example.org/2.png", "image": "pictures/1.png", "image_name": "cat"}, [ONE]),
        ("jsonl", {"question": user({"type": "image", "image": "pictures/2.png"}), "options": ["a", "b"]}, [TWO]),
        ("parquet", {"image": {"bytes": TWO, "path": None}, "mask": {"bytes": ONE, "path": None}}, [TWO]),
        ("jsonl", {"file_name": "pictures/1.png"}, [ONE]),
        ("jsonl", {"image": INLINE}, [ONE]),
        ("jsonl", {"image": None, "figure": "A caption."}, []),
        ("jsonl", {"question": user({"type": "image"}), "images": ["pictures/2.png"]}, [TWO]),
        ("jsonl", {"question": user({"type": "image", "image": "pictures/2.png"})}, [TWO]),
        ("jsonl", {"question": user({"type": "image_url", "image_url": {"url": INLINE}})}, [ONE]),
        ("parquet", {"image": {"bytes": TWO, "path": "gone.png"}}, [TWO]),
        ("parquet", {"scan": [{"bytes": TWO, "path": None}, {"bytes": None, "path": "pictures/1.png"}]}, [TWO, ONE]),
        ("parquet", {"image": "elsewhere/1.png", "decoded_image": {"bytes": ONE, "path": None}}, [ONE]),
    ],
)
def test_each_form_gives_the_same_pixels_and_is_written_back(form, row, expected, save, tmp_path):
    (problem,) = read_problems(save(row, form=form))
    assert contents(problem) == [PIL.Image.open(io.BytesIO(each)).tobytes() for each in expected]
    (again := tmp_path / "pictures" / "again.jsonl").write_text(json.dumps(row_of(problem)))
    assert read_problems(str(again)) == [problem]
    again.write_text(json.dumps(row_of(problem.attempt("a"))))
    assert row_of(read_attempts(str(again))[0]).get("image") == row_of(problem).get("image")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"<html>", "damaged, or is not one of"),
        (picture(0, (64, 64), "JPEG")[:-900], "damaged"),
        (picture(0, (64, 64))[:-900], "damaged"),
        (picture(0, (200, 100)), "over the limit"),
        (picture(0, (100, 100), "BMP"), "over the limit"),
    ],
    ids=["missing", "text", "cut jpeg", "cut png", "pixels", "bytes"],
)
def test_a_bad_image_is_named_with_its_line(content, message, save, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 15_000)
    monkeypatch.setattr(images, "MAX_BYTES", 100_000 if content and content[:2] != b"BM" else 20_000)
    if content:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InputError, match=f"line 2: .*bad.png.*{message}"):
        read_problems(save({"image": "pictures/1.png"}, {"image": "bad.png"}))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": "https://example.org/1.png"}, "Download the image"),
        ({"image": "pictures/1.png", "question": "<image><image>q"}, "2 places .* 1 images"),
        ({"question": user({"type": "image"})}, "1 places .* 0 images"),
        ({"history": user({"type": "image"})}, "holds an image"),
        ({"image": None, "question": "<image>q"}, "1 places .* 0 images"),
        ({"extra_info": {"picture": "pictures/1.png"}, "question": "<image>q"}, "1 places .* 0 images"),
        ({"image": "pictures/1.png", "photo": "pictures/2.png"}, "they differ"),
        ({"video": "a.mp4"}, "sound or video"),
        ({"image": "deep.png"}, "more than 8 bits"),
    ],
)
def test_what_would_be_misread_is_refused(row, message, save, tmp_path):
    PIL.Image.fromarray(np.full((4, 4), 4000, np.uint16)).save(tmp_path / "deep.png")
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        read_problems(save(row))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photo_that_lies_on_its_side_is_turned(form):
    (exif := PIL.Image.Exif())[0x0112] = 6
    image = images.stored(picture(0, form=form, exif=exif))
    assert (image.width, image.height) == images.opened(image).size == (8, 12)


def test_rows_differ_by_their_images_and_not_by_where_those_are(save, tmp_path):
    problems = read_problems(save(*({"image": f"pictures/{n}.png"} for n in (1, 2, 1))))
    assert duplicates(problems) == 1 and fingerprint(problems[:1]) != fingerprint(problems[1:2])
    assert sorted(map(len, split_by_question(problems, 1))) == [1, 2]
    shutil.move(tmp_path / "pictures", tmp_path / "moved")
    assert fingerprint(read_problems(save(*({"image": f"moved/{n}.png"} for n in (1, 2, 1))))) == fingerprint(problems)
    with pytest.raises(RunError, match="changed or gone"):
        images.opened(problems[0].images[0])


def test_an_image_that_is_not_shown_is_mentioned(save, caplog):
    assert not read_problems(save({"screenshot": "pictures/1.png"}))[0].images
    assert "'screenshot' is not shown" in caplog.text


def test_records_do_not_hold_the_bytes(save):
    rows = [{"image": {"bytes": picture(n, (100, 100)), "path": None}} for n in range(4)]
    assert len(pickle.dumps(read_problems(save(*rows, form="parquet"), keep_rows=True))) < 3000
