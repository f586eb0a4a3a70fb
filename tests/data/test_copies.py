import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from hybridcbm.data.copies import copy_pairs, family
from hybridcbm.encoders.pictures import SKETCH_BYTES, sketch

SMOOTH = Image.Resampling.BICUBIC


def scene(rng, size=96):
    """Random patches of colour at several scales, as a photo has."""
    layers = [
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).resize((size,) * 2, SMOOTH)
        for side in (3, 6, 12, 24)
    ]
    return Image.fromarray(np.mean(layers, 0).astype(np.uint8))


def disc(colour, rng, size):
    picture = Image.new("RGB", (size, size), (int(rng.integers(200, 256)),) * 3)
    x, y = size / 2 + rng.uniform(-0.1, 0.1, 2) * size
    ImageDraw.Draw(picture).circle((x, y), size * rng.uniform(0.25, 0.38), colour)
    return picture


def saved_again(picture):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=50)
    return Image.open(file)


def speckled(picture):
    noise = np.random.default_rng(0).normal(0, 12, np.shape(picture))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


ALTERATIONS = {
    "resized": lambda picture: picture.resize((50, 70)),
    "saved again": saved_again,
    "mirrored": ImageOps.mirror,
    "shifted": lambda picture: picture.rotate(0, translate=(4, -4)),
    "cropped": lambda picture: picture.crop((8, 3, 92, 87)),
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.7),
    "rotated": lambda picture: picture.rotate(9, SMOOTH),
    "turned": lambda picture: picture.transpose(Image.Transpose.ROTATE_90),
    "blurred": lambda picture: picture.filter(ImageFilter.GaussianBlur(1.5)),
    "noisy": speckled,
    "combined": lambda picture: speckled(
        ImageOps.flip(picture).crop((2, 5, 90, 93)).rotate(-6, SMOOTH)
    ),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def meaningless_embeddings(count):
    return np.random.default_rng(1).normal(size=(count, 32)).astype(np.float16)


def sketches_of(pictures):
    return np.stack([sketch(picture) for picture in pictures])


def groups_of(embeddings, sketches=None, patches=None):
    """For each row, the first row of its group."""
    firsts, others = copy_pairs(embeddings, sketches, patches).T
    groups = np.arange(len(embeddings))
    groups[others] = firsts
    return groups.tolist()


def grouped(pictures):
    return groups_of(meaningless_embeddings(len(pictures)), sketches_of(pictures))


@pytest.mark.parametrize("kind", ALTERATIONS)
def test_an_altered_copy_joins_its_original_and_nothing_else(kind, rng):
    originals = [scene(rng) for _ in range(60)]
    copies = [ALTERATIONS[kind](picture) for picture in originals[:10]]
    assert grouped(originals + copies) == [*range(60), *range(10)]


@pytest.mark.parametrize("photos, versions", [(3, 4), (6, 2), (20, 4), (8, 11)])
def test_a_set_in_which_every_picture_has_copies(photos, versions, rng):
    originals, kinds = [scene(rng) for _ in range(photos)], [*ALTERATIONS.values()][:versions]
    pictures = [alter(picture) for alter in kinds for picture in originals]
    assert grouped(pictures) == [*range(photos)] * versions


def test_each_burst_is_one_group_however_long(rng):
    views = [scene(rng, 128) for _ in range(5)]
    corners = [(10 + frame // 5 + rng.integers(3), 10 + rng.integers(3)) for frame in range(40)]
    frames = [
        view.crop((x, y, x + 96, y + 96)) for x, y in np.array(corners).tolist() for view in views
    ]
    assert grouped(frames) == [*range(5)] * 40


@pytest.mark.parametrize("count, unrelated", [(12, 0), (80, 0), (60, 150)])
def test_aligned_subjects_stay_apart_though_their_copies_are_found(count, unrelated, rng):
    subject = scene(rng)
    pictures = [Image.blend(subject, scene(rng), 0.3) for _ in range(count)]
    pictures += [scene(rng) for _ in range(unrelated)]
    copies = [ALTERATIONS["resized"](pictures[0]), ImageOps.mirror(pictures[1])]
    assert grouped(pictures + copies) == [*range(count + unrelated), 0, 1]


@pytest.mark.parametrize("each, size", [(7, 32), (13, 48), (40, 128)])
def test_plain_drawings_of_one_class_do_not_become_a_group(each, size, rng):
    colours = (220, 30, 30), (30, 160, 50), (30, 60, 220)
    pictures = [disc(colour, rng, size) for colour in colours for _ in range(each)]
    pictures.append(ImageOps.mirror(pictures[0]))
    pixels = np.stack([picture.resize((16, 16)) for picture in pictures]) / 255
    # An untrained encoder is little more than a random mixture of the pixels.
    embeddings = pixels.mean((1, 2)) @ rng.normal(size=(3, 24))
    patches = (pixels.reshape(-1, 16, 48) @ rng.normal(0, 5, (48, 112))).astype(np.int8)
    groups = groups_of(embeddings.astype(np.float16), sketches_of(pictures), patches)
    assert groups[-1] == 0
    assert np.bincount(groups).max() <= 4
    assert len(set(groups)) > 0.75 * len(pictures)


def test_patches_join_photos_of_one_object_whose_sketches_differ(rng):
    objects = np.tile(np.arange(20), 3)
    at_each_place, of_the_class = rng.normal(size=(196, 112)), rng.normal(size=(4, 1, 112))
    marks, exposure = rng.normal(size=(20, 196, 112)), rng.normal(size=(60, 196, 112))
    patches = 3 * at_each_place + 3 * of_the_class[objects % 4] + marks[objects] + exposure
    sketches = sketches_of([scene(rng) for _ in objects])
    embeddings = meaningless_embeddings(60)
    assert groups_of(embeddings, sketches, (5 * patches).astype(np.int8)) == objects.tolist()
    assert groups_of(embeddings, sketches) == [*range(60)]


@pytest.mark.parametrize("count", [12, 5000])
def test_embeddings_alone_show_exact_and_near_exact_repeats(count, rng):
    centres = rng.normal(size=(3, 200))
    originals = centres[np.arange(count) % 3] + 0.5 * rng.normal(size=(count, 200))
    nearly = originals[3:6] + 0.02 * rng.normal(size=(3, 200))
    embeddings = np.concatenate([originals, originals[:3], nearly]).astype(np.float16)
    assert groups_of(embeddings) == [*range(count), *range(6)]


def test_unknown_sketches_and_patches_match_nothing_but_embeddings_still_do(rng):
    pictures = [scene(rng) for _ in range(20)]
    sketches = sketches_of([*pictures, ImageOps.mirror(pictures[10]), pictures[0]])
    patches = rng.integers(-20, 20, (22, 16, 112), np.int8)
    sketches[:4], patches[:4] = 0, 0
    embeddings = meaningless_embeddings(22)
    embeddings[21] = embeddings[0] * 1.01
    assert groups_of(embeddings, sketches, patches) == [*range(20), 10, 0]


@pytest.mark.slow
def test_copies_are_found_in_a_set_too_large_to_compare_all_pairs(rng):
    pictures = [scene(rng, 32) for _ in range(2100)]
    copies = [ImageOps.mirror(picture).resize((48, 48)) for picture in pictures[:30]]
    assert grouped(pictures + copies) == [*range(2100), *range(30)]


def test_the_order_of_the_rows_has_no_effect(rng):
    # Blends of every strength, so that many pairs lie near a limit.
    originals = [scene(rng) for _ in range(30)]
    blends = [Image.blend(each, scene(rng), rng.uniform(0.2, 0.6)) for each in originals]
    embeddings, sketches = meaningless_embeddings(60), sketches_of(originals + blends)
    order = rng.permutation(60)
    groups = np.array(groups_of(embeddings, sketches))[order]
    shuffled = np.array(groups_of(embeddings[order], sketches[order]))
    assert 30 < len(set(groups)) < 60
    assert np.array_equal(groups[:, None] == groups, shuffled[:, None] == shuffled)


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_very_few_distinct_pictures_give_no_pairs(count, rng):
    sketches = sketches_of([scene(rng) for _ in range(3)])[:count]
    patches = rng.integers(-20, 20, (count, 16, 112), np.int8)
    pairs = copy_pairs(meaningless_embeddings(count), sketches, patches)
    assert pairs.shape == (0, 2) and pairs.dtype == np.int64


def test_two_pictures_can_be_a_pair(rng):
    picture = scene(rng)
    assert grouped([picture, ImageOps.mirror(picture)]) == [0, 0]


def test_blank_pictures_are_not_all_copies_of_each_other():
    assert grouped([Image.new("L", (40, 40), grey) for grey in range(0, 256, 15)]) == [*range(18)]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_a_sketch_is_a_row_of_bytes_whatever_the_picture(mode, rng):
    made = sketch(scene(rng).resize((300, 7)).convert(mode))
    assert made.shape == (SKETCH_BYTES,) and made.dtype == np.uint8


@pytest.mark.parametrize(
    "name",
    [
        "leaf-7_jpg.rf.0123456789abcdef0123456789abcdef.jpg",
        "train/rust/leaf-7_jpg.rf.fedcba98.png",
        r"C:\export\valid\LEAF-7_JPG.RF.A1B2.JPEG",
        "leaf-7_jpg.rf.0123abcd_jpg.rf.4567ef.jpg",
        "leaf-7_jpg-rf-0123abcd_jpg.rf.4567ef.jpg",
    ],
)
def test_roboflows_versions_of_a_photo_share_a_family(name):
    assert family(name) == family("leaf-7_jpg.rf.00ff.jpg") is not None
    assert family(name) != family("leaf-71_jpg.rf.00ff.jpg")


def test_photos_whose_own_names_hold_rf_keep_their_own_families():
    assert family("tower-rf-1_jpg.rf.00ff.jpg") != family("tower-rf-2_jpg.rf.00ff.jpg")


@pytest.mark.parametrize(
    "name", ["1.jpg", "tower-rf-1.jpg", "canon.rf.50mm.jpg", "a_jpg.rf.00ff.jpg/1.jpg", ""]
)
def test_other_files_have_no_family(name):
    assert family(name) is None
