"""Assistants and models from their names."""

from typing import Any

from cooper_jax.assistants.address import Address, is_url, without_secrets
from cooper_jax.assistants.endpoint import Endpoint, EndpointLimits
from cooper_jax.assistants.function import FunctionAssistant
from cooper_jax.cluster import has_joined
from cooper_jax.errors import require
from cooper_jax.nn import hub
from cooper_jax.records import Assistant
from cooper_jax.storage.naming import folder_of
from cooper_jax.user_code import function_named, import_function


def load_assistant(source: str, placement: Any = None, limits: EndpointLimits | None = None) -> Assistant:
    """An endpoint if `source` is a URL, a function if it is python:FILE:NAME, or else a local model."""
    check_assistant(source)
    address = function_named(source)
    if not (address or is_url(source)):
        from cooper_jax.roles import Policy

        return Policy.load(source, placement)

    def opened(limits: EndpointLimits | None) -> Assistant:
        return FunctionAssistant(import_function(*address), source) if address else Endpoint(source, limits)

    if placement is None and not has_joined():
        return opened(limits)
    from cooper_jax.assistants.divided_assistant import DividedAssistant
    from cooper_jax.roles.engine import current_engine

    engine = current_engine()
    return engine.stand_in or DividedAssistant(opened(limits or engine.endpoint_limits))


def check_assistant(source: str) -> None:
    if is_url(source):
        Address.parse(source)
    elif address := function_named(source):
        import_function(*address)
    else:
        check_model(source)


def check_model(source: str) -> None:
    """Refuses what cannot be a local model, without loading JAX or asking the hub."""
    require(
        may_be_model(source),
        f"{without_secrets(source)!r} is not a model. Give a hub name (owner/name), or a folder that exists.",
    )


def may_be_model(source: str) -> bool:
    if not source or is_url(source):
        return False
    return (
        source.startswith("gs://") or is_hub_name(source) or ("://" not in source and folder_of(source).path.is_dir())
    )


def is_hub_name(source: str) -> bool:
    """With its owner, since a bare word is more likely a misspelt scorer or folder."""
    return bool(hub.NAME.fullmatch(source)) and "/" in source.partition("@")[0]
