import gzip
import json
import tracemalloc

import pytest
from miniatures import assertion

from hybridcbm import HybridCBMError
from hybridcbm.language.translator.corpus import Corpus, CorpusReader, split_key


def stored(path, share=0):
    corpus = Corpus(path.with_name("db"))
    corpus.write([(path, False)], None, share, 0)
    return corpus


def texts(path, reader=None):
    return [text for text, _ in (reader or CorpusReader()).read(path)]


@pytest.mark.parametrize(("name", "pack"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_conceptnet_gives_english_surface_texts(tmp_path, name, pack):
    lines = [
        assertion("/c/en/cat", "/c/en/animal", surfaceText="*[[A cat]] is an [[animal]]."),
        assertion("/c/fr/chat", "/c/en/cat", surfaceText="[[chat]] means [[cat]]"),
        assertion("/c/en/dog", "/c/en/pet", weight=1),
        "half a\tline\n",
    ]
    (tmp_path / name).write_bytes(pack("".join(lines).encode()))
    reader = CorpusReader()
    assert texts(tmp_path / name, reader) == ["a cat is an animal"]
    assert reader.skipped == {(tmp_path / name, "not an assertion"): 1}


def test_coco_gives_captions_and_their_pictures(tmp_path):
    captions = [
        {"image_id": 1, "caption": " A RED\nbus. "},
        {"image_id": 2, "caption": "a dog"},
        {"image_id": 1},
    ]
    images = [{"id": 1, "file_name": "one.jpg"}, {"id": 2, "file_name": "absent.jpg"}]
    path = tmp_path / "captions.json"
    path.write_text(json.dumps({"annotations": captions, "images": images}), "utf-8-sig")
    (tmp_path / "one.jpg").touch()
    assert texts(path) == ["a red bus", "a dog"]
    reader = CorpusReader(tmp_path)
    paired = "a red bus", str(tmp_path / "one.jpg")
    assert list(reader.read(path)) == [("a red bus", ""), paired, ("a dog", "")]
    assert reader.skipped.total() == 2


def test_concept_files_and_plain_text(tmp_path):
    (tmp_path / "c.json").write_text('{"cat": ["Soft fur"], "annotations": ["ink"]}')
    assert texts(tmp_path / "c.json") == ["soft fur", "ink"]
    accented = ["é" * 9 + "a" * (n % 3) for n in range(9000)]  # Some straddle the reader's blocks.
    (tmp_path / "c.json").write_text(json.dumps(accented, ensure_ascii=False), "utf-8")
    assert texts(tmp_path / "c.json") == accented
    (tmp_path / "p.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\ncaf\xe9\n" + b"word " * 16 + b"\ntwo")
    reader = CorpusReader()
    assert texts(tmp_path / "p.txt", reader) == ["one", "two"]
    assert reader.skipped.total() == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"\n\n", "corpus is empty"),
        ("cut.json", b'{"cat": ["fur"', "cut.json"),
        ("cut.txt.gz", gzip.compress(b"fur\n" * 99)[:-9], "cut.txt.gz"),
        ("table.csv", b"class,concept\ncat,fur\n", "not ConceptNet"),
    ],
    ids=["empty", "json", "gzip", "table"],
)
def test_a_useless_corpus_is_an_error(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HybridCBMError, match=message):
        stored(tmp_path / name)


def test_a_head_noun_lies_on_one_side_only(tmp_path):
    assert split_key("black wings with white bars") == split_key("long wing") == "wing"
    lines = [f"{look} thing{n} on a table" for look in ("red", "big", "red") for n in range(100)]
    (tmp_path / "p.txt").write_text("\n".join(lines))
    rows = list(stored(tmp_path / "p.txt", 0.2))
    held, kept = ({split_key(r.text) for r in rows if r.held_out == side} for side in (True, False))
    assert len(rows) == 200
    assert 8 < len(held) < 35
    assert not held & kept


@pytest.mark.slow
def test_ten_times_the_captions_take_no_more_memory(tmp_path):
    def peak(count):
        captions = [{"image_id": n, "caption": " ".join(str(n))} for n in range(count)]
        (tmp_path / "c.json").write_text(json.dumps({"annotations": captions}))
        tracemalloc.start()
        assert sum(1 for _ in stored(tmp_path / "c.json")) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30_000) < 1.3 * peak(3_000)
