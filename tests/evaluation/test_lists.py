import pytest

from streamsv.audio.files import Recording
from streamsv.errors import InputError
from streamsv.evaluation.lists import Entry, read_list


@pytest.mark.parametrize(
    "text",
    [
        "speaker\tpath\tend\ttarget\nZoë B\ta/1.wav\t2.5\t1\n",
        "\ufeffspeaker,path,end,target\r\nZoë B,a/1.wav,2.5,TRUE\r\n",
        "Our trials\n\nPath;SPEAKER ;End;Target;\n;;;;\na\\1.wav; Zoe\u0308\u00a0B;2,5;1;\n\n",
        '"speaker","path","end","target","note"\n"Zoë B","a/1.wav","2.5","yes","two\nlines"',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_list(tmp_path / "list") == [Entry(Recording(tmp_path / "a/1.wav", end=2.5), "Zoë B", target=True)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (b"speaker\tpath\n", "no recordings"),
        (b"speaker,path,path\n", "appears twice"),
        (b"speaker,path\n\n,a.wav\n", "line 3: the speaker is missing"),
        (b"speaker,path,end\nann,a.wav,2,5\n", "line 2: 4 cells"),
        (b"speaker,path,end\nann,a.wav,nan\n", "line 2: end must be"),
        (b"speaker,path,start,end\nann,a.wav,3,2\n", "not after the start"),
        (b"speaker,path,target\nann,a.wav,maybe\n", "'maybe'"),
        ("speaker,path\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_wrong_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_list(tmp_path / "list")


def test_a_folder_with_one_for_each_speaker_is_a_list(tmp_path):
    for name in ("ann/1.WAV", "ann/._1.wav", "ann/notes.txt", "bob/may/2.flac"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [(e.speaker, e.recording.path.name) for e in read_list(tmp_path)] == [("ann", "1.WAV"), ("bob", "2.flac")]
