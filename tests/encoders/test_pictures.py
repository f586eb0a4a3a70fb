"""The one picture loader."""

import hashlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from hybridcbm import HybridCBMError
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import load_picture

RED, WHITE = (200, 30, 30), (255, 255, 255)
UNDO = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
UNDO |= {6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


def marked():
    """Wide, and red in its top left corner."""
    image = Image.new("RGB", (96, 64), WHITE)
    image.paste(RED, (0, 0, 32, 32))
    return image


def assert_upright(path):
    found, expected = (np.asarray(each, float) for each in (load_picture(path), marked()))
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean() < 4


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_is_undone_once(tmp_path, suffix, orientation):
    image, exif = marked(), Image.Exif()
    exif[0x0112] = orientation
    if orientation in UNDO:
        image = image.transpose(Image.Transpose[UNDO[orientation]])
    image.save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert_upright(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("P", "gif")])
def test_colour_modes(tmp_path, mode, suffix):
    marked().convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}")
    assert_upright(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["gif", "webp", "tiff", "png"])
def test_an_animation_gives_its_first_frame(tmp_path, suffix):
    others = [Image.new("RGB", (96, 64), "blue")]
    marked().save(tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    assert_upright(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "avif"])
def test_transparency_lies_on_white(tmp_path, suffix):
    image = Image.new("RGBA", (96, 64), (0, 0, 0, 0))
    image.paste((*RED, 255), (0, 0, 32, 32))
    image.save(tmp_path / f"a.{suffix}")
    assert_upright(tmp_path / f"a.{suffix}")


def greys(levels, kind=np.uint16):
    return np.asarray(load_picture(Image.fromarray(levels.astype(kind))), float)[..., 0]


@pytest.mark.parametrize(
    ("top", "kind", "suffix"),
    [(65535, np.uint16, "png"), (65535, np.uint16, "tif"), (1, np.float32, "tif")],
)
def test_deep_grey_keeps_its_tones(tmp_path, top, kind, suffix):
    Image.fromarray((np.array([[0, 0.2, 0.8]]) * top).astype(kind)).save(tmp_path / f"a.{suffix}")
    assert np.asarray(load_picture(tmp_path / f"a.{suffix}"))[0, :, 0].tolist() == [0, 51, 204]


def test_a_tiff_that_says_it_has_twelve_bits_keeps_its_tones(tmp_path):
    tags = {256: 4, 257: 1, 258: 12, 262: 1, 273: 8, 279: 6}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header, pixels = (
        b"II*\0" + struct.pack("<I", 14),
        bytes.fromhex("000333 cccfff"),
    )
    (tmp_path / "a.tif").write_bytes(
        header + pixels + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    assert np.asarray(load_picture(tmp_path / "a.tif"))[0, :, 0].tolist() == [0, 51, 204, 255]


def test_deep_grey_that_uses_little_of_its_range_can_be_seen():
    shown = greys(np.linspace(300, 700, 100).reshape(10, 10))
    assert 50 < shown.mean() < 128
    assert np.ptp(shown) > 64


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "unit"), [(np.uint16, 1), (np.int32, 1), (np.float32, 65535)])
@pytest.mark.parametrize("darkest", [0, 0.5, 1])
def test_more_light_gives_a_brighter_picture_without_a_step(kind, unit, darkest):
    scene = np.linspace(darkest, 1, 900).reshape(30, 30) / unit
    means = [greys(scene * top, kind).mean() for top in np.geomspace(100, 65535, 130)]
    steps = np.diff(means)
    assert steps.min() > -0.1  # Rounding to whole levels allows no less.
    assert steps.max() < 0.06 * max(means)
    assert means[-1] > 2 * means[0]


def test_a_hot_pixel_changes_little_and_a_bright_patch_darkens_no_picture():
    scene = np.linspace(0, 16000, 10000).reshape(100, 100)
    with_hot_pixel, with_patch = scene.copy(), scene.copy()
    with_hot_pixel[0, 0] = with_patch[:20, :20] = 65535
    assert np.abs(greys(with_hot_pixel) - greys(scene))[1:].max() <= 1
    assert greys(with_patch).mean() > greys(scene).mean()


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm", "jp2"])
def test_only_deep_grey_has_a_cache_key_apart_from_ordinary_files(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    for kind in (np.uint8, np.uint16):
        Image.fromarray(np.full((8, 8), 200, kind)).save(path)
        ordinary_key = b"p" + hashlib.sha256(path.read_bytes()).digest()
        assert (picture_key(path) == ordinary_key) == (kind is np.uint8)


def test_a_large_jpeg_is_decoded_small(tmp_path):
    Image.new("L", (8400, 8400), 90).save(tmp_path / "a.jpg")
    image = load_picture(tmp_path / "a.jpg")
    assert (image.size, image.getpixel((5, 5))) == ((1050, 1050), (90, 90, 90))


@pytest.mark.parametrize(
    ("size", "cause"), [((9000, 9000), "limit"), ((60000, 60000), "limit"), ((1, 900), "as long")]
)
def test_a_picture_past_a_limit_is_refused_from_its_header(tmp_path, size, cause):
    Image.new("1", (1, 1)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(HybridCBMError, match=rf"a\.png: .*{cause}"):
        load_picture(path)


def noisy_jpeg(**options):
    pixels = np.random.default_rng(0).integers(0, 255, (40, 64, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_faulty_metadata_does_not_keep_a_photo_from_opening(tmp_path):
    def entry(tag, kind, value):
        return struct.pack("<HHII", tag, kind, 1, value)

    # The altitude is a signed fraction, and negative, where EXIF wants an unsigned one.
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entry(0x112, 3, 6) + entry(0x8825, 4, 38) + bytes(4)
    exif += b"\x01\0" + entry(6, 10, 56) + bytes(4) + struct.pack("<ii", -5, 1)
    for header, size in ((exif, (40, 64)), (b"Exif\0\0broken header", (64, 40))):
        (tmp_path / "a.jpg").write_bytes(noisy_jpeg(exif=header, dpi=(72, 72)))
        assert load_picture(load_picture(tmp_path / "a.jpg")).size == size


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(tmp_path, progressive):
    whole, path = noisy_jpeg(progressive=progressive), tmp_path / "a.jpg"
    path.write_bytes(whole[:-2])
    assert load_picture(path).tobytes() == Image.open(io.BytesIO(whole)).tobytes()
    path.write_bytes(whole[:-40])
    with pytest.raises(HybridCBMError, match="truncated"):
        load_picture(path)
