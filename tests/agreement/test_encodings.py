"""Data in any encoding, through the command and through Python, which also sends tables."""

import pytest

import rankfold
from tests.support.harness import write_spec

LABELS = ["dobrý", "zły"]
ROWS = [{"text": f"żółw {index}", "label": LABELS[index % 2]} for index in range(40)]
TEXT = "text,label\n" + "".join(f"{row['text']},{row['label']}\n" for row in ROWS)

# A file, and `data.encoding`.
ACCEPTED = {
    "UTF-8": (TEXT.encode(), None),
    "a named encoding": (TEXT.encode("cp1250"), "windows-1250"),
    "a named encoding with no mark": (TEXT.encode("utf-16-be"), "UTF-16BE"),
    "a mark": (TEXT.encode("utf-16"), None),
    "a mark against the name": (TEXT.encode("utf-8-sig"), "windows-1250"),
}
# Likewise, and what the error says besides the key.
REFUSED = {
    "an encoding that is not named": (TEXT.encode("cp1250"), None, "line 2"),
    "a stray byte": (TEXT.encode() + b"a\xff,b\n", None, "line 42"),
    "an unknown name": (TEXT.encode(), "klingon", "is unknown"),
}


def spec_for(folder, content, encoding):
    (folder / "rows.csv").write_bytes(content)
    data = {"train": "rows.csv", "encoding": encoding}
    return write_spec(folder, task="text_classification", data=data)


@pytest.mark.parametrize("case", ACCEPTED)
def test_both_read_a_file_in_its_encoding(shared, client, tmp_path, case):
    spec = spec_for(tmp_path, *ACCEPTED[case])
    assert shared.json("plan", spec)["data"]["labels"] == client.plan(spec).data.labels == LABELS


@pytest.mark.parametrize("case", REFUSED)
def test_both_refuse_what_cannot_be_decoded(shared, client, tmp_path, case):
    content, encoding, complaint = REFUSED[case]
    spec = spec_for(tmp_path, content, encoding)
    with pytest.raises(rankfold.InputError) as caught:
        client.plan(spec)
    for message in (caught.value.message, shared.run("plan", spec, status=2).stderr):
        assert complaint in message and "data.encoding" in message


@pytest.mark.parametrize("table", ["train", "eval"])
def test_a_table_goes_with_a_file_in_another_encoding(client, tmp_path, table):
    spec = spec_for(tmp_path, *ACCEPTED["a named encoding"])
    plan = client.plan(spec, overrides={"data.eval": "rows.csv", f"data.{table}": ROWS})
    assert plan.data.labels == LABELS and plan.data.eval_rows == len(ROWS)
