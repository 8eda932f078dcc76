import json
import os
import socket
import subprocess
import sys

import pytest

from cooper_jax.cli import main
from cooper_jax.nn import kernels
from cooper_jax.sampling import decode

pytestmark = pytest.mark.slow
SMALL = ["--model", "random:1x32", "-b", "Hardware.decode_rows = 16", "--json"]


def test_eight_devices_pass_and_no_file_is_left(tmp_path, capsys):
    assert main(["doctor", *SMALL, "--out", str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] and len(report["checks"]) == 5 and report["machine"]["mesh"]["fsdp"] == 8
    assert min(report["figures"].values()) > 0 and not list(tmp_path.iterdir())


def test_wrong_kernels_are_named(monkeypatch, capsys):
    """One reads a token too many, and the other a page that is not its own."""
    tiled, paged = kernels.tiled_attention, decode.decode_attention
    monkeypatch.setattr(
        kernels, "tiled_attention", lambda *a, **k: tiled(*a[:3], (a[3] + 1).clip(0, a[3].shape[1]), *a[4:], **k)
    )
    monkeypatch.setattr(
        decode, "decode_attention", lambda q, pages, *a: paged(q, pages._replace(keys=pages.keys[:, ::-1]), *a)
    )
    assert main(["doctor", *SMALL, "--model", "random:1x64", "-b", "Hardware.fsdp = 1"]) == 1
    output = capsys.readouterr()
    report = json.loads(output.out)
    assert not report["ok"] and [c["name"] for c in report["checks"] if not c["ok"]] == ["training kernel", "sampler"]
    assert "training kernel: xla disagrees" in output.err


def test_two_hosts_pass(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--num-processes", "2", "--process-id"]
    command = [sys.executable, "-m", "cooper_jax", "doctor", *SMALL, "--out", tmp_path, *cluster]
    settings = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=1"}
    hosts = [subprocess.Popen([*command, index], env=settings, stdout=subprocess.PIPE, text=True) for index in "01"]
    try:
        reports = [json.loads(host.communicate(timeout=400)[0].splitlines()[-1]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert all(report["ok"] and report["machine"]["hosts"] == 2 for report in reports), reports
