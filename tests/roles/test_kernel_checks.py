import dataclasses

import pytest

from cooper_jax.nn import kernels as training_kernels
from cooper_jax.nn.families import architecture_of
from cooper_jax.nn.tiny import tiny_config
from cooper_jax.parallel import Hardware
from cooper_jax.roles import Policy
from cooper_jax.roles.kernel_checks import with_working_kernels
from cooper_jax.sampling import kernels as decoding_kernels

SIZES = architecture_of(tiny_config(1, 128) | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64})
check = with_working_kernels.__wrapped__


def asking_for(kernel):
    return Hardware(fsdp=1, attention=kernel, dtype="bfloat16").place()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("kernel", ["splash", "triton"])
def test_sound_kernels_are_kept(kernel, caplog):
    placement = asking_for(kernel)
    assert placement.paged_attention and check(placement, SIZES) == placement and not caplog.records


@pytest.mark.slow
@pytest.mark.ci
def test_kernels_that_are_wrong_by_one_token_give_way_with_a_warning(monkeypatch, caplog):
    """cuDNN is next in line, and cannot run on a CPU."""
    packed, paged = training_kernels.triton_attention, decoding_kernels.fused_attention
    monkeypatch.setattr(training_kernels, "triton_attention", lambda *a: packed(*a[:3], (a[3] + 1).clip(0, 1536), a[4]))
    monkeypatch.setattr(decoding_kernels, "fused_attention", lambda *a: paged(*a[:3], a[3] + 1, a[4]))
    checked = check(asking_for("triton"), SIZES)
    assert (checked.attention, checked.paged_attention) == ("xla", "")
    starts = (
        "The triton attention kernel disagrees",
        "The cudnn attention kernel does not run",
        "The paged attention kernel dis",
    )
    assert all(map(str.startswith, caplog.messages, starts)) and len(caplog.messages) == 3


def test_a_model_does_not_get_a_kernel_that_its_device_refuses(tiny_policy_folder, caplog):
    placement = dataclasses.replace(asking_for("xla"), paged_attention="gpu", interprets=False)
    if placement.platform != "cpu":
        pytest.skip("this device may take it")
    assert Policy.load(tiny_policy_folder, placement).network.placement.paged_attention == ""
    assert "does not run here" in caplog.text
