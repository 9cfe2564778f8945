import json

import pytest

from rareevent.cli.entries import read_phrases, read_prompts

LINES = ["Once upon a time", "café 🌲", "森の中", "Привет\u2028людям"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \r\n\r\n"])
@pytest.mark.parametrize("suffix", [".txt", ".jsonl"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, ending, suffix):
    lines = [json.dumps({"text": line}, ensure_ascii=False) for line in LINES]
    path = tmp_path / f"entries{suffix}"
    path.write_bytes(ending.join(["", *(LINES if suffix == ".txt" else lines)]).encode(encoding))
    assert read_prompts(path) == read_phrases(path) == LINES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,Text\r\n1,"yes, and"\r\n,\r\n2,"two\r\nlines"\r\n'),
        ("a.csv", '\ufefftext;id\nyes, and;1\n"two\nlines";2'),
        ("a.TSV", 'id\ttext\n1\tyes, and\n2\t"two\nlines"'),
        ("a.json", '["yes, and", {"text": "two\\nlines", "id": 2}]'),
        ("a.json", '{"entries": ["yes, and", "two\\nlines"]}'),
    ],
)
def test_tables_and_json_give_their_entries_and_no_markup(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    expected = ["yes, and", "two\nlines"]
    assert read_prompts(tmp_path / name) == read_phrases(tmp_path / name) == expected


def test_a_system_column_is_not_dropped(tmp_path):
    (tmp_path / "a.csv").write_text("system,prompt\nBe brief.,Hi\n,Hello")
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert read_prompts(tmp_path / "a.csv") == [chat, "Hello"]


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
        ("a.txt", b'[\n "a",\n "b"\n]', "looks like JSON"),
        ("a.txt", b"{\\rtf1 a}", "rich text"),
        ("a.yaml", b"prompts:\n- a", r"\.yaml files cannot be read"),
        ("a.rtf", b"{\\rtf1 a}", r"\.rtf files cannot be read"),
        ("a.csv", b"a\nb", "must be a header"),
        ("a.csv", b"prompt,text\na,b", "exactly one column"),
        ("a.csv", b"prompt\nyes, and", "line 2: more cells"),
        ("a.csv", b"id,prompt\n1,", "line 2: the prompt is empty"),
        ("a.tsv", b'prompt\n"Hi," she said', "line 2: not a valid row"),
        ("a.json", b'[{"role": "user", "content": "a"}]', "item 1: expected exactly one"),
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
