import base64
import email.utils
import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter

import httpx2
import numpy as np
import pytest

from cooper_jax.assistants.address import Address, without_secrets
from cooper_jax.assistants.endpoint import Endpoint, EndpointLimits
from cooper_jax.errors import InputError, RunError
from cooper_jax.records import Attempt
from cooper_jax.rewards.judge import JudgeScorer


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


def connect(url, **limits):
    return Endpoint(url, EndpointLimits(**{"tries": 3, **limits}))


def ask(endpoint, *requests):
    return endpoint.reply(requests, temperature=0.7, max_new_tokens=9, seed=3)


def test_replies_keep_their_order_within_the_concurrency_bound(server):
    lock, open_requests, peak = threading.Lock(), Counter(), []

    def respond(text):
        with lock:
            open_requests["now"] += 1
            peak.append(open_requests["now"])
        time.sleep(0.08 if text.endswith("0") else 0.01)
        with lock:
            open_requests["now"] -= 1
        return text.upper()

    server.respond = respond
    assert ask(connect(server.url, concurrency=3), *(f"r{n}" for n in range(12))) == [f"R{n}" for n in range(12)]
    assert 2 <= max(peak) <= 3


def test_equal_requests_get_different_but_repeatable_seeds(server):
    endpoint = connect(server.url, concurrency=1)
    ask(endpoint, "a", "a")
    ask(endpoint, "a", "a")
    path, authorization, body = server.seen[0]
    seeds = [body["seed"] for _, _, body in server.seen]
    assert (path, authorization, body["temperature"], body["max_tokens"]) == ("/v1/chat/completions", None, 0.7, 9)
    assert seeds[0] != seeds[1] and seeds[:2] == seeds[2:]


def test_the_model_comes_from_the_fragment_or_the_servers_list(server):
    assert connect(server.url).model == "only-model"
    server.models = ["big", "small"]
    ask(connect(f"{server.url}#org/name"), "a")
    assert server.seen[0][2]["model"] == "org/name"
    with pytest.raises(InputError, match=r"big, small.*#NAME"):
        connect(server.url)


@pytest.mark.parametrize(
    "fault",
    [
        None,
        "",
        {"choices": []},
        {"choices": [{"message": {"content": None}}]},
        (200, {}, "<html>"),
        (200, {"Content-Length": 999}, '{"choi'),
        (429, {"Retry-After": "soon"}, ""),
        (503, {}, "loading"),
    ],
    ids=["dropped", "empty", "no choices", "null", "not json", "torn", "rate limit", "unavailable"],
)
def test_a_passing_fault_is_retried_and_a_lasting_one_costs_only_its_row(server, fault):
    tries = Counter()

    def respond(text):
        tries[text] += 1
        return fault if text == "always" or (text == "once" and tries[text] == 1) else text

    server.respond = respond
    assert ask(connect(server.url), "once", "always", "never") == ["once", None, "never"]
    assert (tries["once"], tries["never"]) == (2, 1) and tries["always"] == 3


def test_a_request_that_is_refused_for_itself_is_not_retried(server):
    server.respond = lambda text: (400, {}, "too long") if text == "long" else text
    assert ask(connect(server.url), "long", "short") == [None, "short"]
    assert len(server.seen) == 2


def test_a_reasoning_model_is_asked_as_it_wants(server):
    def respond(text):
        body = server.seen[-1][2]
        for name in {"max_tokens", "temperature"} & body.keys():
            return 400, {}, f"Unsupported parameter: '{name}'"
        parts = [{"type": "thinking", "thinking": "No"}, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]
        message = {"content": parts} if text == "parts" else {"content": None, "reasoning_content": "Hm"}
        return {"choices": [{"message": message, "finish_reason": "stop"}]}

    server.respond = respond
    assert ask(connect(server.url, concurrency=1, tries=1), "parts", "thought") == ["Yes", ""]
    assert len(server.seen) == 4 and server.seen[-1][2]["max_completion_tokens"] == 9


def test_an_endless_reply_is_dropped_and_an_unpaid_bill_stops_the_work(server):
    server.respond = lambda text: {"long": "x" * 20_000_000, "bill": (402, {}, "")}.get(text, text)
    endpoint = connect(server.url, tries=1)
    assert ask(endpoint, "long", "short") == [None, "short"]
    with pytest.raises(RunError, match="payment"):
        ask(endpoint, "bill")


def test_a_reply_that_drips_in_runs_out_of_time(monkeypatch):
    def drip():
        for _ in range(100):
            time.sleep(0.02)
            yield b" "
        yield b'{"choices": [{"message": {"content": "late"}}]}'

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *_: httpx2.Response(200, content=drip()))
    with pytest.raises(RunError, match="too slow"):
        ask(connect("http://127.0.0.1:9/v1#m", timeout_s=0.1, tries=1), "a")


def test_a_slow_reply_times_out(server):
    release = threading.Event()
    server.respond = lambda text: text if text == "quick" or release.wait(10) else None
    assert ask(connect(f"{server.url}#m", timeout_s=0.5, tries=1), "slow", "quick") == [None, "quick"]
    release.set()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(server, as_date):
    times = []

    def respond(text):
        times.append(time.monotonic())
        wait = email.utils.formatdate(time.time() + 1.3, usegmt=True) if as_date else "0.3"
        return (503, {"Retry-After": wait}, "") if len(times) == 1 else text

    server.respond = respond
    assert ask(connect(server.url), "a") == ["a"]
    assert times[1] - times[0] >= 0.29


def test_a_wait_of_hours_is_not_waited_for(server):
    server.respond = lambda text: (429, {"Retry-After": "7200"}, "")
    with pytest.raises(RunError, match="HTTP 429"):
        ask(connect(server.url), "a")
    assert len(server.seen) == 1


def test_ctrl_c_waits_neither_for_a_reply_nor_for_a_retry(server):
    asked, release = threading.Barrier(3), threading.Event()

    def respond(text):
        asked.wait(60)
        return (429, {"Retry-After": "60"}, "") if text == "limited" or release.wait(60) else None

    server.respond = respond
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"from cooper_jax.assistants.endpoint import Endpoint; Endpoint('{server.url}#m')"
        ".reply(['limited', 'slow'], temperature=1, max_new_tokens=1, seed=0)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            asked.wait(60)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == -signal.SIGINT
        finally:
            process.kill()
            release.set()


def test_the_client_library_loads_only_with_the_first_request():
    code = "import sys, cooper_jax.cli, cooper_jax.jobs.verifying, cooper_jax.jobs.labelling; print(*sys.modules)"
    assert "openai" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_server_that_is_not_there_is_an_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # Bound but not listening, so connections are refused.
        url = f"http://user:hunter2@127.0.0.1:{reserved.getsockname()[1]}/v1"
        with pytest.raises(RunError, match=r"127\.0\.0\.1.*ConnectError") as error:
            connect(url)
    assert "hunter2" not in str(error.value)


def test_a_server_that_dies_stops_the_batch_early(server):
    endpoint = connect(server.url, dead_after=4, concurrency=2)
    assert ask(endpoint, "a") == ["A"]
    server.respond = lambda text: (500, {}, "out of memory")
    with pytest.raises(RunError, match="out of memory"):
        ask(endpoint, *["a"] * 200)
    assert len(server.seen) < 30


def test_a_server_that_never_replied_is_an_error(server):
    server.respond = lambda text: (400, {}, "no chat template")
    with pytest.raises(RunError, match="no chat template"):
        ask(connect(server.url), "a")


def test_a_refused_key_is_named_by_its_variable_and_never_shown(server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other")
    monkeypatch.setenv("COOPER_API_KEY", "sk-secret\n")
    server.respond = lambda text: (401, {}, "bad key sk-secret")
    with caplog.at_level(logging.DEBUG), pytest.raises(InputError, match="COOPER_API_KEY") as error:
        ask(connect(server.url), "a")
    assert [authorization for _, authorization, _ in server.seen] == ["Bearer sk-secret"]
    assert "sk-secret" not in "".join(traceback.format_exception(error.value)) + caplog.text


def test_openais_key_goes_to_openai_alone(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mine")
    ask(connect(server.url), "a")
    assert [authorization for _, authorization, _ in server.seen] == [None]
    # With its model named, an endpoint sends nothing until it is asked.
    hosts = "https://api.openai.com", "http://api.openai.com", "https://api.openai.com.example", "https://a.example"
    keys = [Endpoint(f"{host}/v1#m")._headers.get("Authorization") for host in hosts]
    assert keys == ["Bearer sk-mine", None, None, None]


def test_nothing_else_of_openais_environment_is_sent_or_obeyed(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: private\nUser-Agent: private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/private")
    sent, send = [], httpx2.HTTPTransport.handle_request
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda *call: sent.append(call[1]) or send(*call))
    assert ask(connect(server.url), "a") == ["A"]
    assert len(sent) == 2 and "private" not in str([(each.url, each.headers.raw, each.content) for each in sent])


def test_loopback_is_reached_without_the_proxy(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    ask(connect(server.url), "a")
    assert server.seen[0][0] == "/v1/chat/completions"  # A proxy is sent the whole URL.


def test_half_a_character_in_a_request_is_sent(server):
    assert ask(connect(server.url), "é\ud83d") == ["É\ud83d"]


def test_credentials_in_the_url_are_sent_and_never_shown(server, caplog):
    server.respond = lambda text: (500, {}, "hunter2 and opensesame") if text == "bad" else text
    url = server.url.replace("://", "://user:hunter2@") + "?key=opensesame#m"
    with caplog.at_level(logging.DEBUG):
        assert ask(connect(url), "bad", "good") == [None, "good"]
    assert server.seen[0][:2] == (
        "/v1/chat/completions?key=opensesame",
        "Basic " + base64.b64encode(b"user:hunter2").decode(),
    )
    assert "HTTP 500" in caplog.text and "hunter2" not in caplog.text and "opensesame" not in caplog.text


@pytest.mark.parametrize("status", [307, 404])
def test_a_wrong_path_is_the_users_to_fix(server, status):
    server.respond = lambda text: (status, {"Location": f"{server.url}/elsewhere"}, "")
    with pytest.raises(InputError, match="Check the path"):
        ask(connect(server.url), "a")
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "url", ["http://", "http://u:hunter2@h:port/v1", "http://u:12/hunter2@h/v1", "http://u:hunter2#x@h"]
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="Cannot read the URL") as error:
        Address.parse(url)
    assert "hunter2" not in str(error.value)


def test_urls_are_completed_and_cleaned():
    assert Address.parse("http://h:1").base == Address.parse("http://h:1/v1/chat/completions/").base == "http://h:1/v1"
    assert without_secrets("judge:https://u:p@h/v1?key=k#m@2") == "judge:https://h/v1#m@2"
    assert without_secrets("https://h/v1#m@2") == "https://h/v1#m@2"


def test_choose_sums_the_spellings_of_each_word(server):
    tokens = {"Yes": 0.4, " yes": 0.2, "No": 0.1, "Not": 0.1, "May": 0.05}
    top = [{"token": token, "logprob": math.log(p)} for token, p in tokens.items()]
    answer = {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}
    server.respond = lambda text: answer if text == "a" else (400, {}, "")
    chosen = connect(server.url).choose(["a", "b"], ["Yes", "No", "Maybe", "Never"])
    np.testing.assert_allclose(chosen, [[0.6, 0.1, 0.05, 0.0], [np.nan] * 4])


def test_choose_says_when_the_server_has_no_log_probabilities(server):
    with pytest.raises(RunError, match="no log-probabilities"):
        connect(server.url).choose(["a"], ["Yes", "No"])


@pytest.mark.slow
@pytest.mark.skipif("COOPER_TEST_ENDPOINT" not in os.environ, reason="set COOPER_TEST_ENDPOINT to a server of yours")
def test_a_real_server():
    """Start one, as with `llama-server -m SmolLM2-135M-Instruct.gguf --host 127.0.0.1 --port 8080`.

    Then run this test with COOPER_TEST_ENDPOINT=http://127.0.0.1:8080/v1 and `-m slow`.
    """
    endpoint = Endpoint(os.environ["COOPER_TEST_ENDPOINT"])
    questions = ["What is the capital of France?", "What is the capital of Italy?"]
    france, italy = endpoint.reply(questions, temperature=0.0, max_new_tokens=24, seed=0)
    assert "Paris" in france and "Rome" in italy
    [[yes, zebra]] = endpoint.choose(["Is Paris in France? Say Yes or No."], ["Yes", "Zebra"])
    assert 0 <= zebra < yes <= 1
    [reply] = JudgeScorer(endpoint).replies([Attempt("What is 2 + 3?", "5", "The answer is 5.")])
    assert reply
