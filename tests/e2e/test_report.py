"""`rankfold report`, read back against the jobs' own events."""

import re
from html.parser import HTMLParser

from tests.support import faults
from tests.support.harness import ENDLESS, EXPLODING, all_of, sets


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts, self.figures = set(), set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()
        if tag == "svg":
            self.figures.append((dict(attributes)["aria-label"], []))

    def handle_data(self, data):
        self.texts.append(data)
        if self.figures:
            self.figures[-1][1].append(data)

    def figure(self, title):
        return next(texts for name, texts in self.figures if name.startswith(title))

    def points(self, title):
        found = (re.fullmatch(r"step (\d+): (.*)", text) for text in self.figure(title))
        return [(int(match[1]), float(match[2])) for match in found if match]


def test_a_report_shows_the_job_without_the_work_that_it_lost(start, spec, tmp_path):
    service = start(environment=faults.with_faults(tmp_path))
    faults.stop_in_save(tmp_path, 60)
    often = sets("training.checkpoint_every_steps=30", "training.eval_every_steps=20")
    markup = '"><script>&amp;'
    service.run("submit", spec, "--id=a", *often, "--label", f"note={markup}")
    faults.await_stop(service)
    faults.kill_worker(service, "a")
    result = service.json("wait", "a")["result"]
    assert service.run("report", "a", cwd=tmp_path).stdout == "a.html\n"

    page = Page(tmp_path / "a.html")
    assert markup in page.texts
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}
    evaluations = all_of("evaluation", service.events("a"))
    latest = {one["step"]: 100 * one["accuracy"] for one in evaluations}
    assert len(evaluations) > len(latest)
    assert page.points("Accuracy") == [(s, float(f"{v:.4g}")) for s, v in latest.items()]
    assert page.points("Compression")[-1][1] == float(f"{result['compression_ratio']:.4g}")
    assert {"early", "late"} <= set(page.figure("Loss"))
    assert {"weights", "gradients", "optimizer", "activations"} <= set(page.figure("Memory"))
    assert {text for text in page.figure("Ranks") if text.endswith("at the end")} == {
        f"{layer}, bond {bond}: rank {rank} at the end"
        for layer, ranks in result["ranks"].items()
        for bond, rank in enumerate(ranks, 1)
    }


def test_a_report_has_the_data_the_classes_and_a_plot_of_sizes(service, spec, tmp_path):
    for name, method in (("a", "comera"), ("b", "dense")):
        settings = sets(f"method={method}", "training.max_steps=3")
        service.run("submit", spec, "--id", name, *settings)
    result = service.json("wait", "a")["result"]
    service.run("wait", "b")
    service.run("report", "a", cwd=tmp_path)
    page = Page(tmp_path / "a.html")
    assert all(warning in "".join(page.texts) for warning in result["warnings"])
    assert {own["label"] for own in result["eval"]["classes"]} <= set(page.texts)
    assert all(f"{own['line']:,}" in page.texts for own in result["eval"]["mistakes"])
    assert any("linear" in text for text in page.texts)
    assert not [text for text in page.texts if re.search(r"\.\d{9}", text)]
    first = all_of("ranks", service.events("a"))[0]["layers"]
    assert str(max(map(max, first.values()))) in page.figure("Ranks")
    service.run("report", "a", "b", cwd=tmp_path)
    assert {" a", " b"} <= set(
        Page(tmp_path / "comparison.html").figure("Accuracy, %, against size")
    )


def test_a_comparison_takes_jobs_in_any_state(service, spec, tmp_path):
    service.run("submit", spec, "--id=dense", *sets("method=dense", "training.max_steps=1"))
    service.run("submit", spec, "--id=failed", *sets(*EXPLODING))
    service.run("submit", spec, "--id=running", *ENDLESS)
    service.run("submit", spec, "--id=pending")
    service.await_training("running")
    service.run("report", "dense", "failed", "running", "pending", cwd=tmp_path)
    page = Page(tmp_path / "comparison.html")
    assert {"dense", "running"} <= set(page.figure("Training loss"))
    assert any(text.startswith("failed: ") for text in page.texts)
    # Once for each job, and once more only where they differ.
    assert (page.texts.count("training.max_steps"), page.texts.count("task")) == (5, 4)
    assert not re.search(r"[\"> ,]-?(nan|inf)\b", (tmp_path / "comparison.html").read_text())

    assert "no job" in service.run("report", "dense", "other", status=2).stderr
    assert "--out" in service.run("report", "dense", "--out", tmp_path, status=2).stderr


def test_a_report_replaces_no_other_content_unless_told_to(service, spec, tmp_path):
    for name in "ab":
        service.run("submit", spec, "--id", name, *sets("method=dense", "training.max_steps=1"))
        service.run("wait", name)
    (rows := tmp_path / "rows.csv").write_text("text,label\n")
    error = service.json("report", "a", "--out", rows, status=2)["error"]
    assert (error["reason"], rows.read_text()) == ("OUTPUT_EXISTS", "text,label\n")
    assert "--overwrite" in error["message"]

    for _ in range(2):
        service.run("report", "a", cwd=tmp_path)
    whole = (page := tmp_path / "a.html").read_text()
    assert service.run("report", "a", "--out=/dev/stdout").stdout.startswith(whole)
    service.run("report", "b", "--out", page, status=2)
    page.write_text(whole + "my notes")
    service.run("report", "a", cwd=tmp_path, status=2)
    assert page.read_text() == whole + "my notes"
    # As an interrupted write leaves it.
    page.write_text(whole[:100])
    service.run("report", "a", cwd=tmp_path)
    service.run("report", "a", "--out", rows, "--overwrite")
    assert page.read_text() == rows.read_text() == whole
