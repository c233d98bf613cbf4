"""Generated stand-ins for the image data sets, laid out as their publishers lay them out.

No image shows anyone. Each is a flat shade that follows its label, so that a test can tell from
the pixels whether an image met the right row, and a network has something to learn.
"""

import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fairens.errors import Note

AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"]
GENDERS = ["Male", "Female"]
RACES = ["East Asian", "Indian", "Black", "White", "Middle Eastern", "Latino_Hispanic"]
FINDINGS = [
    *["Enlarged Cardiomediastinum", "Cardiomegaly", "Lung Opacity", "Lung Lesion", "Edema"],
    *["Consolidation", "Pneumonia", "Atelectasis", "Pneumothorax", "Pleural Effusion"],
    *["Pleural Other", "Fracture", "Support Devices"],
]
PRIMARY_RACES = [
    *["White", "Black or African American", "White or Caucasian", "Asian", "White, Hispanic"],
    *["Other", "White, non-Hispanic", "Black, non-Hispanic"],
]
DIAGNOSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]
UNKNOWN_RACES = [None, "Unknown", "Race and Ethnicity Unknown", "Patient Refused"]


def said(recorded):
    """The text of every note that a test has caused."""
    return "\n".join(str(each.message) for each in recorded if each.category is Note)


def picture(colour, size=(24, 24), kind="JPEG"):
    """An image file of one colour: a grey level, or (red, green, blue)."""
    buffer = io.BytesIO()
    Image.new("RGB" if isinstance(colour, tuple) else "L", size, colour).save(buffer, kind)
    return buffer.getvalue()


def face(old, male, white):
    """Red stands for age, green for gender and blue for race."""
    return picture(tuple(200 if trait else 50 for trait in (old, male, white)))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def pack(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def fairface(folder, layout="zip", train=256, val=96):
    """Write FairFace as a "zip" with label files, "unpacked", or as "parquet" files."""
    folder.mkdir(parents=True, exist_ok=True)
    random, files = np.random.default_rng(0), {}
    for part, rows, shards in [("train", train, 2), ("val", val, 1)]:
        age, gender = random.integers(9, size=rows), random.integers(2, size=rows)
        race = np.where(random.random(rows) < 0.4, 3, random.integers(6, size=rows))
        faces = list(map(face, age >= 4, gender == 0, race == 3))
        names = [f"{part}/{number + 1}.jpg" for number in range(rows)]
        if layout == "parquet":
            image = [{"bytes": content, "path": None} for content in faces]
            table = pa.table({"image": image, "age": age, "gender": gender, "race": race})
            for shard, chosen in enumerate(np.array_split(np.arange(rows), shards)):
                name = f"{part.replace('val', 'validation')}-{shard:05}-of-{shards:05}-0f.parquet"
                pq.write_table(table.take(chosen), folder / name)
            continue
        files |= dict(zip(names, faces, strict=True))
        labels = {"age": np.take(AGES, age), "gender": np.take(GENDERS, gender)}
        labels = pd.DataFrame({"file": names, **labels, "race": np.take(RACES, race)})
        labels.assign(service_test=True).to_csv(folder / f"fairface_label_{part}.csv", index=False)
    if layout == "zip":  # in alphabetical order, which is not the label files' order
        pack(folder / "fairface-img-margin025-trainval.zip", dict(sorted(files.items())))
    else:
        write(folder, files)
    return folder


def utkface_files(rows=96):
    random = np.random.default_rng(1)
    labels = zip(*random.integers([[10], [0], [0]], [[50], [2], [2]], size=(3, rows)), strict=True)
    return {
        f"UTKFace/{age}_{gender}_{race}_{20170101000000000 + row}.jpg.chip.jpg": face(
            age >= 30, gender == 0, race == 0
        )
        for row, (age, gender, race) in enumerate(labels)
    }


def utkface(folder):
    pack(folder / "UTKFace.zip", utkface_files())
    return folder


def chexpert(folder, patients=200):
    """Write CheXpert. X-rays with no finding are light. Four more patients have no known race."""
    random, files = np.random.default_rng(2), {}
    races = [*random.choice(PRIMARY_RACES, patients), *UNKNOWN_RACES]
    people, rows = [], {"train": [], "valid": []}
    for number, race in enumerate(races, start=1):
        patient, part = f"patient{number:05}", "valid" if number % 20 == 0 else "train"
        sex, age = random.choice(GENDERS), int(random.integers(18, 64))
        people.append((patient, sex, age, race, "Non-Hispanic/Non-Latino"))
        for study in range(1, 2 + number % 3):
            view, clear = random.choice(["Frontal", "Lateral"]), random.random() < 0.5
            path = f"CheXpert-v1.0/{part}/{patient}/study{study}/view1_{view.lower()}.jpg"
            files[path] = picture(200 if clear else 50, size=(39, 32))
            row = {"Path": path, "Sex": sex, "Age": age, "Frontal/Lateral": view, "AP/PA": "AP"}
            findings = dict.fromkeys(FINDINGS, float(not clear))
            mark = {"No Finding": float(clear)}  # at a different position in each file
            rows[part].append(row | (findings | mark if part == "train" else mark | findings))
    write(folder, files)
    pd.DataFrame(rows["train"]).to_csv(folder / "train_visualCheXbert.csv", index=False)
    pd.DataFrame(rows["valid"]).to_csv(folder / "CheXpert-v1.0" / "valid.csv", index=False)
    columns = ["PATIENT", "GENDER", "AGE_AT_CXR", "PRIMARY_RACE", "ETHNICITY"]
    pd.DataFrame(people[::-1], columns=columns).to_excel(folder / "CHEXPERT DEMO.xlsx", index=False)
    return folder


def ham10000(folder, lesions=168):
    """Write HAM10000. Red follows the diagnosis. Two more lesions have no known sex, or no age."""
    rows, files = [], {}
    for lesion in range(lesions + 2):
        sex = "unknown" if lesion == lesions else ["female", "male"][lesion // 7 % 2]
        age = None if lesion == lesions + 1 else [0.0, 55.0, 60.0, 85.0][lesion // 14 % 4]
        for _ in range(1 + (lesion % 3 == 0)):
            image = f"ISIC_{9_999_999 - len(rows)}"  # in another order than the table's
            rows.append((f"HAM_{lesion:07}", image, DIAGNOSES[lesion % 7], age, sex))
            files[f"{image}.jpg"] = picture(
                (40 * (lesion % 7), 200 * (sex == "male"), lesion % 256)
            )
    for part in (0, 1):
        pack(folder / f"HAM10000_images_part_{part + 1}.zip", dict([*files.items()][part::2]))
    table = pd.DataFrame(rows, columns=["lesion_id", "image_id", "dx", "age", "sex"])
    table.to_csv(folder / "HAM10000_metadata.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def miniature_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniature")
    for build in (fairface, utkface, chexpert):
        build(folder / build.__name__)
    return folder


@pytest.fixture
def miniature(miniature_folder, monkeypatch):
    """Point FAIRENS_DATA at all three miniatures. Tests share them, so change nothing there."""
    monkeypatch.setenv("FAIRENS_DATA", str(miniature_folder))
    return miniature_folder
