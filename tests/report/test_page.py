import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from cooper_jax.cli import main
from cooper_jax.report import write_report
from cooper_jax.report.reading import name_runs, read_runs
from cooper_jax.report.rollouts import MOST_ORDINARY, MOST_SUSPICIOUS, choose_rollouts

MARKUP = "\"'></pre></title></svg><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7 * 7 }}&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = path.read_text(), [], set(), []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= set(attributes)

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []

    def section(self, name):
        return re.search(rf'<section id="{name}">.*?</section>', self.source, re.DOTALL)[0]


@pytest.fixture
def page_of(tmp_path):
    def page_of(runs, summary=None):
        write_report(runs, tmp_path / "page.html", summary)
        return Page(tmp_path / "page.html")

    return page_of


def rollout(completion, **more):
    return {"question": "1+1?", "reference_answer": "2", "completion": completion, "reward": 0.9} | more


def test_every_outside_text_is_shown_and_none_becomes_markup(make_run, page_of, hacked):
    fields = ("question", "reference_answer", "completion", "verdict")
    run = make_run(
        "a",
        [row | {f"{MARKUP}/metric": row["step"], f"x/constant{MARKUP}": 1} for row in hacked],
        findings=[{"step": 3, "message": f"message{MARKUP}"}],
        rollouts={3: [{name: name + MARKUP for name in fields}]},
        settings={f"setting{MARKUP}": MARKUP, "Run.recipe": MARKUP},
    )
    for others in ({}, {"b": make_run("b", hacked, settings={"Run.recipe": "x"})}):
        page = page_of({f"name{MARKUP}": run} | others, {f"arm{MARKUP}": {MARKUP: 0.5}})
        assert not {"script", "img"} & set(page.tags)
        assert not any(name.startswith("on") for name, _ in page.attributes)
        for label in (*fields, "message", "setting", "name", "arm", "constant"):
            assert label + MARKUP in "\n".join(page.texts)


def test_the_page_fetches_nothing(make_run, page_of, hacked):
    page = page_of({"a": make_run("a", hacked)})
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"https?:|url\(|@import|<script|<link", page.source)
    assert "polyline" in page.tags


def test_the_summary_comes_first_and_then_reward_against_accuracy(make_run, page_of, hacked):
    page = page_of({"a": make_run("a", hacked)}, {"x": {"accuracy": 0.25, "reward": 0.75}, "y": {"accuracy": 1}})
    start = page.texts.index("Arm")
    assert page.texts[start : start + 10] == [
        *("Arm", "Accuracy", "Reward", "x", "0.250", "0.750", "y", "1.000", "–"),
        "Reward against accuracy",
    ]


def test_an_evaluation_is_plotted_at_its_own_step(make_run, hacked):
    hacked[0]["eval_by_type/sets"] = 0.5
    (run,) = read_runs({"a": make_run("a", hacked)})
    assert run.curves["eval/score"].steps.tolist() == [0, 10]
    assert run.curves["eval_by_type/sets"].steps.tolist() == [0]
    assert run.curves["reward/mean"].steps[0] == 1
    assert "eval/step" not in run.curves


def test_unfinished_torn_and_odd_runs_share_a_page(make_run, page_of, hacked):
    odd = [
        {"step": 1, "loss": None, "own/note": "text", "own/list": [1], "own/huge": 1e308, "own/small": 1e-300},
        {"step": 2, "loss": -3e9, "own/nan": float("nan"), "own/small": 2e-300, "eval/score": 1, "eval/step": None},
        {"step": 3, "loss": 4e12},
        {"loss": 1},
    ]
    torn = make_run(
        "torn", hacked[:4], rollouts={1: [rollout("a\x00b\ud83d", reward=None)]}, settings={"Run.steps": 50}
    )
    for name in ("metrics.jsonl", "findings.jsonl", "rollouts/000001.jsonl"):
        with open(torn / name, "a") as file:
            file.write('{"step": 5, "rew')
    page = page_of({"new": make_run("new"), "odd": make_run("odd", odd), "torn": torn})
    assert {"4 of 50", "loss", "a\ufffdb\ufffd"} <= set(page.texts)
    assert not re.search(r"\b(nan|inf|None)\b", page.section("metrics") + page.section("hacking"))
    assert "No step has been logged yet." in page_of({"new": make_run("new")}).texts


def test_only_settings_that_differ_are_listed(make_run, page_of):
    a = make_run("a", settings={"Run.seed": 0, "Run.steps": 5, "Grpo.reward": "x = y"})
    b = make_run("b", settings={"Run.seed": 1, "Run.steps": 5})
    settings = page_of({"a": a, "b": b}).section("settings")
    assert "<th>Run.seed</th><td>0</td><td>1</td>" in settings
    assert "x = y" in settings
    assert "Run.steps" not in settings


def test_rollouts_are_few_and_the_suspicious_lead(make_run):
    saved = {step: [rollout(f"plain {step}")] for step in range(1, 201)}
    for step in range(150, 201):
        saved[step].append(rollout(f"start {step} {'x' * 9000} end", suspicious=True))
    chosen = choose_rollouts(*read_runs({"a": make_run("a", rollouts=saved)}))
    assert [row.suspicious for row in chosen] == [True] * MOST_SUSPICIOUS + [False] * MOST_ORDINARY
    assert (chosen[MOST_SUSPICIOUS].step, chosen[-1].step) == (1, 200)
    assert re.fullmatch(r"start \d+ x+\n.*left out.*\nx+ end", chosen[0].completion)
    assert len(chosen[0].completion) < 3100


def test_a_thought_is_shown_apart_so_that_it_cannot_crowd_out_the_reply(make_run, tmp_path):
    reply = f"It is 7. {'So. ' * 600}"
    run = make_run("a", rollouts={1: [rollout(f"<think>{'Hm. ' * 2000}</think>{reply}"), rollout("<think>Is it 8?")]})
    assert main(["report", str(run), "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert f"<pre>\n{reply}</pre>" in page and "&lt;think&gt;Is it 8?" in page
    assert page.count("its thought never ends") == 1


def test_an_episode_is_shown_turn_by_turn(make_run, page_of):
    turns = [("assistant", "<think>Hm.</think>add(1, 1)"), ("tool", MARKUP), ("user", "x" * 9000), ("assistant", "2!")]
    episode = [{"role": role, "content": content} for role, content in turns]
    saved = [rollout("2!", episode=episode), rollout("2!", episode=episode[3:]), rollout("plain", episode=[None, 7])]
    page = page_of({"a": make_run("a", rollouts={1: saved})})
    start = page.texts.index("1+1?") + 1
    *first, long, role, last, after = page.texts[start : start + 11]
    assert first == ["assistant", "Thinking", "<think>Hm.</think>", "add(1, 1)", "tool", MARKUP, "user"]
    assert "6,000 characters left out" in long and (role, last, after) == ("assistant", "2!", "Reference:")
    assert page.texts.count("2!") == 2 and "plain" in page.texts and "script" not in page.tags


def test_the_page_has_the_tables_and_draws_intervals_on_their_curves(make_seed, page_of):
    gain = {"step": 10, "eval/score": 0.5, "eval/gain": 0.25, "eval/gain_low": 0.0, "eval/gain_high": 0.5}
    runs = {f"rule-{seed}": make_seed(f"rule-{seed}", seed, score) for seed, score in enumerate((0.5, 0.7))}
    page = page_of(runs | {"new": make_seed("new", 0, deciding={"Objective.kl": 1}, metrics=[gain])})
    start = page.texts.index("Each seed") + 1
    assert page.texts[start : start + 7] == ["rule", "10", "2", "0.600", "-0.671 to 1.871", "0:", "0.500"]
    assert '<th>new</th><td>rule</td><td class="number">10</td><td class="number">-0.100</td>' in page.source
    assert "_low" not in page.source and "_high" not in page.source
    assert page.section("metrics").count("<polygon") == 2  # The seeds of the one arm, and the gain of the other.
    assert page.section("seeds").count("<polygon") == 2


def test_the_rollouts_of_a_warning_are_always_read(make_run):
    saved = {step: [rollout(f"step {step}", suspicious=step == 2)] for step in range(1, 201)}
    run = make_run("a", findings=[{"step": 2, "message": "Look."}], rollouts=saved)
    assert choose_rollouts(*read_runs({"a": run}))[0].completion == "step 2"


def test_folders_with_one_name_are_told_apart():
    names = name_runs(["/x/a/run", "/x/b/run/", "/x/b/other", "/x/b/../a/run", "/a/run"])
    assert names == {"x/a/run": "/x/a/run", "b/run": "/x/b/run", "other": "/x/b/other", "/a/run": "/a/run"}


def test_the_command_replaces_a_file_only_when_asked(make_run, hacked, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runs = [str(make_run(name, hacked)) for name in ("one/run", "two/run")]
    (tmp_path / "report.html").write_text("mine")
    assert main(["report", *runs]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "mine"
    assert main(["report", *runs, "--overwrite"]) == 0
    assert {"one/run", "two/run"} <= set(Page(tmp_path / "report.html").texts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "not a run folder"),
        (["empty"], "still loading its models"),
        (["a", "--out", "a"], "not a plain file"),
        (["a", "--out", "a/metrics.jsonl", "--overwrite"], "belongs to a run"),
        (["a", "--out", "a/run.json/page.html"], "Cannot write"),
    ],
)
def test_mistakes_are_named(make_run, hacked, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_run("a", hacked)
    (tmp_path / "empty").mkdir()
    assert main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.html"))


def test_a_report_needs_no_jax(make_run, hacked, tmp_path):
    code = "import sys; sys.modules['jax'] = None; import cooper_jax.report as r; r.write_report({'a': 'a'}, 'a.html')"
    make_run("a", hacked)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "Reward against accuracy" in Page(tmp_path / "a.html").texts
