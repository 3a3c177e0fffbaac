"""The memory-saving methods, `compare`, memory limits and prompts, through the command."""

import json
import re

import pytest
import torch
import transformers

from tests.support.clicks import write_clicks
from tests.support.harness import ENDLESS, FROM_BASE, predictions, sets, write_spec
from tests.support.hugging_face import tiny_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "fair", "film", "it", "was"]
PROMPT = {"prompt": "<text> it was <mask>", "label_words": {"up": "good", "down": "bad"}}


@pytest.fixture
def plain(spec):
    """The usual job with no method or optimizer, beside its data."""
    job = json.loads(spec.read_text())
    del job["method"], job["optimizer"]
    path = spec.with_name("plain.json")
    path.write_text(json.dumps(job))
    return path


def test_compare_runs_each_method_and_each_streams_its_own_figures(service, plain, base):
    figures = {
        "dense": {"gradient_norm"},
        "bf16": {"gradient_norm", "descent"},
        "comera+collage_plus": {"gradient_norm", "descent"},
        "comera+training.activations=fp8": {"gradient_norm"},
        "adamw": {"gradient_norm"},
        "adalomo": set(),
        "fp8_moments+recompute+training.micro_batch_size=12": {"gradient_norm"},
        "low_rank_ipa+optimal": {"gradient_norm", "changes", "change_ratio"},
        "low_rank_lr+" + "+".join(FROM_BASE): {"changes", "change_ratio", "slope"},
        "galore+method.galore.update_in_backward=true": {"changes", "captured_ratio"},
        "lte": {"gradient_norm", "changes", "change_ratio"},
        "lora": {"gradient_norm", "changes", "change_ratio"},
    }
    runs = service.json("compare", plain, "--methods", ",".join(figures))["runs"]
    assert [run["method"] for run in runs] == list(figures)
    held = {}
    for run in runs:
        progress, result = run["job"]["progress"], run["job"]["result"]
        own = {"gradient_norm", "descent"} & set(progress) | set(progress.get("subspace", ()))
        assert own == figures[run["method"]]
        assert "low_rank_lr" in run["method"] or result["eval"]["accuracy"] > 0.6, run["method"]
        parts = (
            progress["memory"][f"{key}_bytes"] for key in ("weights", "gradients", "optimizer")
        )
        held[run["method"]] = sum(parts) / result["parameters"]
    assert (held["adamw"], held["bf16"]) == (16, 8)
    # Muon keeps one moment.
    assert 12 < held["dense"] < 16
    assert 4 < held["adalomo"] < 4.2


@pytest.mark.parametrize(
    "setting", ["precision=fp32", "precision=collage_plus", "optimizer.kind=sgd"]
)
def test_a_large_dense_table_stays_within_the_estimate(service, tmp_path, setting):
    write_clicks(tmp_path / "a.csv", 500, seed=1)
    data = {"train": "a.csv", "table_rows": [10, 1_000_000]}
    spec = write_spec(tmp_path, task="click_prediction", data=data, method="dense")
    arguments = ("--out", tmp_path / "out", *sets(setting, "training.max_steps=3"))
    result = service.json("run", spec, *arguments)["result"]
    assert 100 << 20 < result["peak_memory_bytes"] <= result["estimated_memory_bytes"]


def test_narrower_activations_take_less_memory_and_stay_within_the_estimate(service, plain):
    def saved_bytes(name, *settings):
        service.run("submit", plain, f"--id={name}", *sets("method=dense", *settings))
        job = service.json("wait", name)
        assert job["result"]["peak_memory_bytes"] <= job["result"]["estimated_memory_bytes"], name
        return job["progress"]["memory"]["activations_bytes"]

    deep = ("model.blocks=8", "training.batch_size=512", "training.max_steps=2")
    fp32, bf16, fp8 = (
        saved_bytes(name, *deep, f"training.activations={name}") for name in ("fp32", "bf16", "fp8")
    )
    assert fp32 > 1.6 * bf16 and bf16 > 1.3 * fp8
    # oneDNN compiles kernels for each size of batch.
    wide = ("model={width: 256, feed_forward: 1024, blocks: 4}", "precision=collage_plus")
    saved_bytes("uneven", *wide, "training.batch_size=16", "training.max_steps=60")


@pytest.mark.parametrize("setting", ["method=low_rank_lr", "resources.custom_kernels=false"])
def test_a_format_for_activations_that_would_do_nothing_is_refused(service, plain, setting):
    refusal = service.run("plan", plain, *sets(setting, "training.activations=fp8"), status=2)
    assert "training.activations" in refusal.stderr


def test_compare_prints_one_table_and_goes_on_after_a_failure(service, plain):
    exploding = "optimizer.learning_rate=1e+2+optimizer.weight_decay=100"
    methods = exploding + ",galore+method.galore.layers=['*.query','*.key']"
    done = service.run(
        "compare", plain, "--methods", methods, *sets("training.max_steps=19"), status=1
    )
    heading, failed, galore = done.stdout.splitlines()[:3]
    assert all(word in heading for word in ("METHOD", "QUALITY", "STEP", "PEAK MEMORY", "MODEL"))
    assert re.match(r"dense\+optimizer\S+ +- +failed +- ", failed)
    assert re.match(r"galore\S+ +\d\.\d+ .* ms .*iB .*iB", galore)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("dense,galor", 'did you mean "galore"'),
        ("dense,lora+resources.max_memory=1MB", "1MB: resources.max_memory:"),
        ("dense,lora+lte", "is a second method"),
        ("dense,gaussian", "write low_rank_ipa+gaussian"),
        ("dense,low_rank_lr+bf16", "--methods low_rank_lr+bf16: precision:"),
    ],
)
def test_compare_checks_every_method_before_it_starts_one(service, plain, methods, message):
    done = service.run("compare", plain, "--methods", methods, status=2)
    assert message in done.stderr
    assert service.json("list")["jobs"] == []


def test_what_cannot_work_is_refused_with_its_field(service, plain):
    inside = "method.galore.update_in_backward=true"
    for field, settings in [
        ("method.galore.rnak", ["method.galore.rnak=4"]),
        ("method.lora.rank", ["method.lora.rank=0"]),
        ("method.lora.layers", ["method.lora.layers=[nothing]"]),
        ("method.lora.layers", ["method.lora.layers=[classifier, '*.query']"]),
        ("method.lora.layers", ["method.lora.layers=['!*']"]),
        ("method.lte.heads", ["method.lte.heads=5"]),
        ("method.low_rank_lr.sampler", ["method.low_rank_lr.sampler=optimal"]),
        ("optimizer.max_gradient_norm", [inside, "optimizer.max_gradient_norm=1"]),
        ("training.micro_batch_size", [inside, "training.micro_batch_size=4"]),
        ("training.micro_batch_size", ["training.micro_batch_size=33"]),
        ("training.recompute", ["method=low_rank_lr", "training.recompute=true"]),
        ("optimizer.kind", ["method=lte", "optimizer.kind=adalomo"]),
        ("optimizer.kind", ["optimizer.kind=sgd"]),
        ("optimizer.beta2", ["method=dense", "optimizer.kind=adalomo", "optimizer.beta2=0.9"]),
        ("optimizer.fp8_moments", ["optimizer.fp8_moments=true"]),
        ("precision", ["method=dense", "optimizer.fp8_moments=true", "precision=collage_plus"]),
        ("resources.max_memory", ["resources.max_memory=3 cups"]),
    ]:
        assert field in service.run("submit", plain, *sets(*settings), status=2).stderr


def test_the_plan_says_what_fits_and_a_job_that_does_not_is_refused(service, plain):
    large = sets("method=dense", "model.width=512", "model.feed_forward=2048")
    needed = service.json("plan", plain, *large)["estimated_memory_bytes"]
    limited = [*large, *sets(f"resources.max_memory={needed - 1}")]
    fits = {a["method"]: a["fits"] for a in service.json("plan", plain, *limited)["alternatives"]}
    assert not fits["dense"]
    assert all(fits[method] for method in ("comera", "dense+adalomo", "dense+bf16"))
    assert "low_rank_lr" not in fits, "it would learn nothing from scratch"
    assert re.search(r"adalomo .*iB +yes", service.run("plan", plain, *limited).stdout)
    assert "use what fits: comera" in service.run("submit", plain, *limited, status=2).stderr
    plan = service.json("plan", plain, *large, *sets("resources.max_memory=2GiB"))
    assert plan["spec"]["resources"]["max_memory"] == 2 << 30

    # Too large for the machine too, with the savers on the job's own method.
    huge = sets("method=lte", "model.width=16384", "model.blocks=128", "model.feed_forward=65536")
    plan = service.json("plan", plain, *huge, *sets("resources.max_memory=2TiB"))
    others = {other["method"]: other for other in plan["alternatives"]}
    assert "lte+bf16" in others
    assert others["comera"]["estimated_memory_bytes"] < 2 << 40
    assert not others["dense+adalomo"]["fits"]


def test_prometheus_gets_only_the_figures_that_are_measured(service, plain):
    settings = sets("method.galore.update_in_backward=true", "precision=bf16")
    service.run("submit", plain, *settings, *ENDLESS, "--id", "g")
    service.await_training("g")
    metrics = {series: value for series, value in service.scrape().items() if '"g"' in series}
    names = {series.split("{")[0].removeprefix("rankfold_job_") for series in metrics}
    assert {"descent_quality_ratio", "lost_updates_ratio", "subspace_captured_ratio"} <= names
    assert "gradient_norm" not in names


@pytest.fixture
def prompted(tmp_path):
    """Writes a job for a saved masked language model."""
    tiny_model("bert masked").save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    (tmp_path / "rows.csv").write_text("text,label\n" + "fair film,up\nfilm it,down\n" * 20)

    def write(method="low_rank_lr", pretrained="bert", **data):
        return write_spec(
            tmp_path,
            task="text_classification",
            model={"pretrained": pretrained},
            data={"train": "rows.csv", "eval": "rows.csv", "max_length": 8} | PROMPT | data,
            method=method,
            optimizer={"learning_rate": 1e-3},
            training={"max_steps": 200, "batch_size": 8},
        )

    return write


@pytest.mark.parametrize("method", ["low_rank_lr", "low_rank_ipa"])
def test_a_prompt_tunes_a_masked_model_that_transformers_can_load(
    service, prompted, tmp_path, method
):
    result = service.json("run", prompted(method), "--out", tmp_path / "out")["result"]
    assert result["eval"]["loss"] < 0.95 * result["initial_eval"]["loss"]

    model, report = transformers.AutoModelForMaskedLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values()), report
    assert model.config.hidden_dropout_prob == 0.1
    again = sets("model.pretrained=out", "data.prompt=", "data.label_words=")
    inherited = service.json("plan", tmp_path / "job.json", *again)["spec"]["data"]
    assert {key: inherited[key] for key in PROMPT} == PROMPT
    # The text is cut, and not the prompt; and a mask in it is not the prompt's.
    (tmp_path / "new.txt").write_text("fair film\n[MASK] film fair bad bad bad\n")
    lines = predictions(service, tmp_path / "out", tmp_path / "new.txt")
    for line, text in zip(lines, ([7, 8], [4, 8, 7]), strict=True):
        logits = model(torch.tensor([[2, *text, 9, 10, 4, 3]])).logits[0, -2, [5, 6]]
        expected = dict(zip(("up", "down"), logits.softmax(0).tolist(), strict=True))
        assert line["probabilities"] == pytest.approx(expected, abs=1e-4)


def test_a_prompt_that_cannot_work_is_refused(service, prompted, tmp_path):
    tiny_model("bert").save_pretrained(tmp_path / "headless")
    (tmp_path / "headless" / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    for message, changes in [
        ("data.prompt", {"prompt": "<text> it was"}),
        ("data.prompt", {"prompt": "<mask> <text> <mask>"}),
        ("data.prompt", {"prompt": "it was <mask>"}),
        ("data.prompt", {"prompt": "<text> <mask> <text>"}),
        ("data.prompt", {"prompt": "<text></s> <mask>"}),
        ("data.prompt", {"pretrained": "headless"}),
        ('"txet"', {"prompt": "<txet> <mask>"}),
        ("raise data.max_length", {"prompt": "<text> it was it was it was <mask>"}),
        ('no word for the label "down"', {"label_words": {"up": "good", "other": "bad"}}),
        ("not a single token", {"label_words": {"up": "good film", "down": "bad"}}),
        ("not a single token", {"label_words": {"up": "superb", "down": "bad"}}),
        ("stands for two labels", {"label_words": {"up": "bad", "down": "Bad"}}),
    ]:
        assert message in service.run("plan", prompted(**changes), status=2).stderr
