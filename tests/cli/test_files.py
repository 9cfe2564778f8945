import json

import pytest

from rareevent.cli.files import read_phrases, read_prompts

LINES = ["Once upon a time", "café 🌲", "森の中", "Привет\u2028людям"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \r\n\r\n"])
@pytest.mark.parametrize("suffix", [".txt", ".jsonl"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, ending, suffix):
    lines = [json.dumps({"text": line}, ensure_ascii=False) for line in LINES]
    path = tmp_path / f"entries{suffix}"
    path.write_bytes(ending.join(["", *(LINES if suffix == ".txt" else lines)]).encode(encoding))
    assert read_prompts(path) == read_phrases(path) == LINES


def test_json_lines_hold_exact_text_ids_and_chats(tmp_path):
    chat = [{"role": "user", "content": "Hello"}]
    entries = ["ends in a space ", [1, 2], {"messages": chat, "id": 3}, {"prompt": "a\nb"}]
    path = tmp_path / "prompts.jsonl"
    path.write_text("\n".join(map(json.dumps, entries)))
    assert read_prompts(path) == ["ends in a space ", [1, 2], chat, "a\nb"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"\n \n", "is empty"),
        ("a.txt", "café au lait".encode("cp1252"), "save it as UTF-8"),
        ("a.txt", b'{"prompt": "a"}', "ends in .jsonl"),
        ("a.csv", b"id,prompt\n1,a", "one entry a line"),
        ("a.jsonl", b'"a"\n\n{"prompt": ', "line 3: not valid JSON"),
        ("a.jsonl", b'{"question": "a"}', "line 1: expected exactly one of the keys"),
        ("a.jsonl", b'{"prompt": "a", "text": "b"}', "line 1: expected exactly one of the keys"),
        ("a.jsonl", b"7", "line 1: expected text"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_prompts(tmp_path / name)
