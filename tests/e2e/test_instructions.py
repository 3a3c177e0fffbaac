"""`instruction_tuning`: the rows, the chat template, the loss and the answers."""

import json

import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rankfold
from rankfold._chat_template import ChatTemplate
from tests.support.harness import predictions, sets, write_spec
from tests.support.small_teacher import write_lines
from tests.support.task_rows import digest_after, instruction_rows, write_job

TASK = "instruction_tuning"
MARKED = """{% if messages[0]['role'] != 'system' %}{{ 'system: be brief\n' }}{% endif %}
{% for m in messages %}
  {% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
{{ m.role }}: {% generation %}{{ m.content.strip() + eos_token }}{% endgeneration %}{{ '\n' }}
{%- endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""
# As a model that thinks aloud leaves its earlier thoughts out.
FORGETFUL = MARKED.replace(".strip()", "[:3 if m.role == 'assistant' and not loop.last else 99]")


def turn(role, content):
    return {"role": role, "content": content}


def prompt_of(row):
    return "\n\n".join(filter(None, (row["instruction"], row["input"])))


def chat_of(row):
    return [turn("user", prompt_of(row)), turn("assistant", row["output"])]


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, TASK)


@pytest.fixture
def with_template(shared, job):
    """Makes a model with this template, and a job that starts from it."""

    def make(template):
        folder = job.parent
        shared.run("run", job, "--set=training.max_steps=30", "--out", folder / "base")
        for name in ("result.json", "chat_template.jinja", "generation_config.json"):
            (folder / "base" / name).unlink()
        path = folder / "base/tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": template}))
        files = {"train": "train.jsonl", "eval": "eval.jsonl"}
        keys = {"data": files, "method": "lora", "training": {"max_steps": 2}}
        return write_spec(folder, task=TASK, model={"pretrained": "base"}, **keys)

    return make


@pytest.mark.parametrize(
    "settings",
    [
        ("model.key_value_heads=1",),
        ("model.architecture=gpt2", "training.max_steps=600"),
        ("method={comera: {max_rank: 12, target_ratio: 1}}", "training.max_steps=400"),
    ],
)
def test_it_answers_as_transformers_does_with_the_export(shared, job, settings):
    out, exported, rows = job.parent / "out", job.parent / "exported", instruction_rows(60, 2)
    result = shared.json("run", job, *sets("training.max_steps=250", *settings), "--out", out)
    lines = predictions(shared, out, job.parent / "eval.jsonl")
    assert [line.pop("line") for line in lines] == list(range(1, 61))
    right = sum(line["completion"] == row["output"] for line, row in zip(lines, rows, strict=True))
    assert right > 50 and {line["finish_reason"] for line in lines} == {"stop"}
    loaded = rankfold.torch.load(out)
    assert loaded.predict(rows) == lines
    assert loaded.predict([prompt_of(rows[0]), chat_of(rows[1])]) == lines[:2]
    loss = loaded(**loaded.encode(rows)).loss.item()
    assert loss == pytest.approx(result["result"]["eval"]["loss"], abs=1e-4)

    shared.run("export", out, "--out", exported)
    tokenizer = AutoTokenizer.from_pretrained(exported)
    network = AutoModelForCausalLM.from_pretrained(exported)
    for row, line in list(zip(rows, lines, strict=True))[:8]:
        prompt = tokenizer.apply_chat_template(
            chat_of(row)[:1], add_generation_prompt=True, return_tensors="pt"
        )
        ids = network.generate(**prompt, max_new_tokens=20)[0, prompt["input_ids"].size(1) :]
        assert tokenizer.decode(ids[:-1]) == line["completion"]


def test_an_untrained_models_long_answers_end_at_a_limit(shared, job):
    """Such a model's answers depend on all of the cache."""
    out, prompts = job.parent / "out", [prompt_of(row) for row in instruction_rows(20, 2)]
    settings = sets("training.max_steps=1", "optimizer.learning_rate=1e-9", "model.positions=128")
    shared.run("run", job, *settings, "--out", out)
    prompts.append("☃" * 33)
    (job.parent / "new.txt").write_text("".join(p.replace("\n", " ") + "\n" for p in prompts))
    printed = shared.run("predict", out, job.parent / "new.txt", "--set=output.max_new_tokens=40")
    lines = [json.loads(line) for line in printed.stdout.splitlines()]
    loaded = rankfold.torch.load(out)
    loaded.network.generation_config.max_new_tokens = 40
    assert [line.pop("line") for line in lines] == list(range(1, 22))
    assert loaded.predict((job.parent / "new.txt").read_text().splitlines()) == lines
    assert (lines[0]["tokens"], lines[0]["finish_reason"]) == (40, "length")
    assert 0 < lines[-1]["tokens"] < 40

    (job.parent / "new.txt").write_text("a\n" + "☃" * 50)
    assert "the prompt has" in shared.run("predict", out, job.parent / "new.txt", status=2).stderr


@pytest.mark.parametrize("template", [MARKED, FORGETFUL], ids=["marked", "forgetful"])
def test_the_loss_is_that_of_each_answer_under_the_models_template(shared, with_template, template):
    job = with_template(template)
    rows = instruction_rows(12, 2)
    chats = [chat_of(a) + chat_of(b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    chats[0].insert(0, turn("system", "sing"))
    write_lines(job.parent / "chats.jsonl", [{"messages": chat} for chat in chats])
    base = job.parent / "base"
    tokenizer = AutoTokenizer.from_pretrained(base)
    network, losses = AutoModelForCausalLM.from_pretrained(base), []
    for chat in chats:
        for end in (len(chat) - 2, len(chat)):
            ids = torch.tensor(tokenizer.apply_chat_template(chat[:end])["input_ids"])
            prompt = tokenizer.apply_chat_template(chat[: end - 1], add_generation_prompt=True)
            start = next(
                (i for i, id in enumerate(prompt["input_ids"]) if id != ids[i]),
                len(prompt["input_ids"]),
            )
            logits = network(ids[None]).logits[0, start - 1 : -1]
            losses += torch.nn.functional.cross_entropy(logits, ids[start:], reduction="none")
    loss = shared.json("evaluate", base, job.parent / "chats.jsonl")["loss"]
    assert loss == pytest.approx(torch.stack(losses).mean().item(), abs=1e-4)
    shared.run("run", job, "--out", job.parent / "out")
    assert AutoTokenizer.from_pretrained(job.parent / "out").chat_template == template


def test_gpt2s_tokenizer_class_overrules_its_file_as_in_transformers(shared, with_template):
    job = with_template(MARKED)
    base = job.parent / "base"
    settings = json.loads((base / "tokenizer_config.json").read_text())
    settings["tokenizer_class"] = "GPT2Tokenizer"
    settings["unk_token"] = settings["eos_token"]
    (base / "tokenizer_config.json").write_text(json.dumps(settings))
    file = json.loads((base / "tokenizer.json").read_text())
    steps = [{"type": "Digits", "individual_digits": True}, file["pre_tokenizer"]]
    file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    (base / "tokenizer.json").write_text(json.dumps(file))
    shared.run("run", job, "--out", job.parent / "out")
    expected = json.loads(AutoTokenizer.from_pretrained(base).backend_tokenizer.to_str())
    stored = json.loads((job.parent / "out/tokenizer.json").read_text())
    assert stored["pre_tokenizer"] == expected["pre_tokenizer"]


def test_a_prompt_is_learnt_as_it_will_be_asked():
    """Mistral's templates put the system's message in the last turn, unless that has an answer."""
    source = (
        "{% for m in messages[1:] %}{% if m.role == 'assistant' %} {{ m.content }}</s>{% else %}"
        "[{{ messages[0].content if loop.last }}{{ m.content }}]{% endif %}{% endfor %}"
    )
    chat = [turn("system", "Sing. "), turn("user", "Why?"), turn("assistant", "La")]
    assert ChatTemplate(source, {}).render(chat) == [("[Sing. Why?] La</s>", [(12, 19)])]


def test_a_file_to_score_may_have_more_columns_than_the_training_file(shared, job):
    rows, folder = instruction_rows(60, 2), job.parent
    plain = [{"instruction": prompt_of(row), "output": row["output"]} for row in rows]
    write_lines(folder / "plain.jsonl", plain)
    digest_after(shared, job, "plain.jsonl")
    loaded = rankfold.torch.load(folder / "few")
    layouts = (
        [row | {"history": [["we met", "we left"]]} for row in rows],
        [{"messages": [turn("user", "we met"), turn("gpt", "we left"), *chat_of(r)]} for r in rows],
    )
    as_text = [{"messages": json.dumps(row["messages"])} for row in layouts[1]]
    losses = [loaded(**loaded.encode(own)).loss.item() for own in (layouts[0], as_text)]
    for layout in layouts:
        write_lines(folder / "new.jsonl", layout)
        losses.append(shared.json("evaluate", folder / "few", folder / "new.jsonl")["loss"])
    assert losses == pytest.approx([losses[0]] * 4, abs=1e-4)


def test_every_layout_trains_the_same_model(shared, job):
    rows, folder = instruction_rows(300, 1), job.parent
    roles = {"user": "human", "assistant": "gpt"}
    layouts = {
        "pairs": lambda row: {"Prompt": prompt_of(row), "Completion": row["output"]},
        "lists": lambda row: {"prompt": chat_of(row)[:1], "completion": chat_of(row)[1:]},
        "chat": lambda row: {"prompt": "?", "messages": [*chat_of(row), turn("user", "Thanks")]},
        "parts": lambda row: {
            "messages": [m | {"content": [{"text": m["content"]}]} for m in chat_of(row)]
        },
        "sharegpt": lambda row: {
            "conversations": [
                {"from": roles[m["role"]], "value": m["content"]} for m in chat_of(row)
            ]
        },
    }
    for name, layout in layouts.items():
        write_lines(folder / f"rows-{name}.jsonl", map(layout, rows))
    (folder / "rows-alpaca.json").write_text(json.dumps(rows, indent=4))
    pd.DataFrame(rows).to_csv(folder / "rows-alpaca.csv", sep=";")
    pd.DataFrame(map(layouts["chat"], rows)).to_parquet(folder / "rows-chat.parquet")
    clean = digest_after(shared, job, "train.jsonl")
    for path in folder.glob("rows-*"):
        assert digest_after(shared, job, path.name, f"data.eval={path.name}") == clean, path.name


def test_a_long_prompt_is_cut_and_its_answer_kept(shared, job):
    rows = [row | {"input": "we met " * 40} for row in instruction_rows(60, 2)]
    write_lines(job.parent / "eval.jsonl", rows)
    assert shared.json("plan", job)["data"]["truncated_rows"] == 0
    out = job.parent / "out"
    result = shared.json(
        "run", job, *sets("data.max_length=48", "training.max_steps=5"), "--out", out
    )
    loaded = rankfold.torch.load(out).train()
    loss = loaded(**loaded.encode(rows)).loss.item()
    assert loss == pytest.approx(result["result"]["eval"]["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a"}, "data.text_columns: cannot be detected"),
        ({"prompt": "a"}, "data.label_column: cannot be detected"),
        ({"prompt": "a", "answer": "b", "response": "c"}, 'any of "response", "answer"'),
        ({"prompt": str([turn("user", "a")]), "completion": "b"}, "is not a list of messages"),
        ({"messages": [turn("assistant", "a") | {"weight": 0}]}, "has the weight 0"),
        ({"messages": "a"}, 'line 1: "messages" is not a list of messages'),
        ({"messages": [turn("Ann", "a")]}, 'line 1: the role "ann" is unknown'),
        ({"messages": [turn("user", [{"image": "a.png"}])]}, "a part that is not text"),
        ({"messages": [turn("user", "a")] * 201}, "more than 200 messages"),
        ({"messages": [turn("user", "a")]}, "no row with both a prompt and an answer"),
    ],
)
def test_doubtful_rows_are_refused(shared, job, row, message):
    write_lines(job.parent / "train.jsonl", [row])
    assert message in shared.run("plan", job, status=2).stderr


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% if %}", "the chat template is not valid"),
        ("{{ ''.__class__.__mro__ }}", "is unsafe"),
        ("{{ 'a' * 2 ** 33 }}", "MemoryError"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "too much",
        ),
        (MARKED.replace("m.role == 'tool'", "'grass' in m.content"), "messages (no tools)"),
    ],
)
def test_a_broken_template_is_refused(shared, with_template, template, message):
    assert message in shared.run("plan", with_template(template), status=2).stderr


def test_a_server_without_jinja_says_what_to_install(start, job):
    service = start(environment={"RANKFOLD_PYTHON": "/bin/false"})
    error = service.json("plan", job, status=2)["error"]
    assert error["reason"] == "JINJA_UNAVAILABLE" and "python3-jinja2" in error["message"]
