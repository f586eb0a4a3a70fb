"""The official layout of each of the paper's data sets, with two classes of tiny pictures."""

import io
import json

import datasets
import numpy as np
from PIL import Image
from scipy.io import savemat


def jpeg(number=0):
    file = io.BytesIO()
    noise = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(noise).save(file, "JPEG")
    return file.getvalue()


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode())


def pictures(folder, names):
    names = list(names)
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(jpeg(number))
    return names


def in_folders(folder, classes, count, suffix="jpg"):
    return pictures(folder, (f"{c}/{c}_{n:04}.{suffix}" for c in classes for n in range(count)))


def food101(root):
    names = in_folders(root / "food-101/images", ["apple_pie", "waffles"], 10)
    write(root / "food-101/meta/train.json", [json.dumps({"apple_pie": [names[0][:-4]]})])


def dtd(root):
    names = in_folders(root / "dtd/dtd/images", ["banded", "waffled"], 10)
    write(root / "dtd/dtd/images/waffled/.directory", ["[Dolphin]"])
    write(root / "dtd/dtd/labels/train1.txt", names[:3])


def flowers102(root):
    pictures(root / "flowers-102/jpg", (f"image_{n:05}.jpg" for n in range(1, 21)))
    labels = np.array([[77] * 10 + [1] * 10], np.uint8)
    savemat(root / "flowers-102/imagelabels.mat", {"labels": labels})


def aircraft(root):
    base = root / "fgvc-aircraft-2013b/data"
    for number, split in enumerate(("train", "val", "test")):
        pictures(base / "images", [f"003430{number}.jpg", f"102579{number}.jpg"])
        rows = [f"003430{number} Cessna 172", f"102579{number} F/A-18"]
        write(base / f"images_variant_{split}.txt", rows)


def cub(root):
    base, classes = root / "CUB_200_2011", ["001.Black_footed_Albatross", "017.Cardinal"]
    names = dict(enumerate(in_folders(base / "images", classes, 30), 1))
    write(base / "images.txt", (f"{n} {name}" for n, name in names.items()))
    write(base / "train_test_split.txt", (f"{n} {int(n % 5 > 0)}" for n in names))
    write(base / "image_class_labels.txt", (f"{n} {int(name[:3])}" for n, name in names.items()))


def ucf101(root):
    for split, groups, label in (("train", range(8, 18), " 1"), ("test", range(1, 4), "")):
        videos = []
        for folder in ("Apply_Lipstick", "Yo_Yo"):
            action = folder.replace("_", "")
            stems = [f"v_{action}_g{group:02}_c01" for group in groups]
            pictures(root / "UCF-101-midframes" / folder, (f"{stem}.jpg" for stem in stems))
            videos += [f"{action}/{stem}.avi{label}" for stem in stems]
        write(root / f"ucfTrainTestlist/{split}list01.txt", videos)


def ham10000(root):
    rows = ["lesion_id,image_id,dx,dx_type,age,sex,localization"]
    for n in range(40):
        pictures(root / f"HAM10000_images_part_{n % 2 + 1}", [f"ISIC_{n:07}.jpg"])
        rows.append(f"HAM_{n // 2:07},ISIC_{n:07},{'mel' if n < 20 else 'nv'},histo,,male,ear")
    write(root / "HAM10000_metadata.csv", rows)


def resisc45(root):
    in_folders(root / "NWPU-RESISC45", ["airplane", "baseball_diamond"], 20)


def imagenet(root):
    base, codes = root / "ILSVRC/Data/CLS-LOC", ["n01440764", "n01443537"]
    in_folders(base / "train", codes, 24, "JPEG")
    for code in codes:
        write(root / "ILSVRC/Annotations/CLS-LOC/train" / code / "1.xml", [])
    names = pictures(base / "val", (f"ILSVRC2012_val_{n:08}.JPEG" for n in range(6)))
    rows = [f"{name[:-5]},{codes[n % 2]} 1 2 30 40 " for n, name in enumerate(names)]
    write(root / "LOC_val_solution.csv", ["ImageId,PredictionString", *rows])
    write(root / "LOC_synset_mapping.txt", [f"{codes[0]} tench, Tinca", f"{codes[1]} goldfish"])


def table(count, picture, **labels):
    features = {name: datasets.ClassLabel(names=names) for name, names in labels.items()}
    cells = {name: [n % len(names) for n in range(count)] for name, names in labels.items()}
    cells[picture] = [{"bytes": jpeg(n), "path": None} for n in range(count)]
    return datasets.Dataset.from_dict(
        cells, datasets.Features(features | {picture: datasets.Image()})
    )


def parquet(folder, **labels):
    for split, count in (("train", 40), ("test", 6)):
        table(count, "img", **labels).to_parquet(folder / f"{split}-00000-of-00001.parquet")


def cifar10(root):
    parquet(root / "plain_text", label=["airplane", "cat"])


def cifar100(root):
    parquet(root / "cifar100", coarse_label=["things"], fine_label=["aquarium_fish", "cra"])


# The writer, the class names, and each class's training, validation and test sizes.
MINIATURES = {
    "imagenet": (imagenet, ["tench", "goldfish"], (14, 10, 3)),
    "cifar10": (cifar10, ["airplane", "cat"], (18, 2, 3)),
    "cifar100": (cifar100, ["aquarium fish", "crab"], (18, 2, 3)),
    "food101": (food101, ["apple pie", "waffles"], (5, 2, 3)),
    "aircraft": (aircraft, ["Cessna 172", "F/A-18"], (1, 1, 1)),
    "flowers102": (flowers102, ["pink primrose", "passion flower"], (5, 2, 3)),
    "cub": (cub, ["Black footed Albatross", "Cardinal"], (14, 10, 6)),
    "ucf101": (ucf101, ["Apply Lipstick", "Yo Yo"], (8, 2, 3)),
    "dtd": (dtd, ["banded", "waffled"], (5, 2, 3)),
    "ham10000": (ham10000, ["melanoma", "melanocytic nevi"], (16, 2, 2)),
    "ham10000-lesion": (ham10000, ["melanoma", "melanocytic nevi"], (16, 2, 2)),
    "resisc45": (resisc45, ["airplane", "baseball diamond"], (2, 2, 16)),
}


def assertion(start, end, **details):
    return f"/a/[/r/IsA/,{start}/,{end}/]\t/r/IsA\t{start}\t{end}\t{json.dumps(details)}\n"
