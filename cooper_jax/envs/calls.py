"""How a model calls a tool: the schema that it is shown, and the calls in its reply."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cooper_jax.nn.tokenizer import Prompt, Tokenizer
from cooper_jax.records import Problem
from cooper_jax.text.chat import text_of
from cooper_jax.text.thinking import reply_of

OPENING, CLOSING = "<tool_call>", "</tool_call>"
_BARE = re.compile(r'\s*(?:<\|python_tag\|>\s*)?(?=\{\s*"(?:name"|type"\s*:\s*"function"))')  # As Llama 3 writes one.
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_HOW_TO_CALL = f"""To use one of the tools below, write {OPENING}{{"name": "its name", "arguments": {{...}}}}{CLOSING} \
and end your turn. The next message will hold its result."""


class Call(NamedTuple):
    name: str = ""
    arguments: Mapping[str, Any] = {}
    fault: str = ""  # Why it cannot be made, for the model to read.


def schema_of(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    """From its docstring, and its parameters' names and annotations."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    kinds = {each.name: _TYPES.get(typing.get_origin(each.annotation) or each.annotation) for each in named}
    arguments = {
        "type": "object",
        "properties": {name: {"type": kind} if kind else {} for name, kind in kinds.items()},
        "required": [each.name for each in named if each.default is each.empty],
    }
    described = {"name": name, "description": inspect.getdoc(function) or "", "parameters": arguments}
    return {"type": "function", "function": described}


def as_shown(problem: Problem, tokenizer: Tokenizer, prompt: Prompt) -> Problem:
    """Where no chat template will show its tools, they are described before the first message's text."""
    if not problem.tools or tokenizer.takes_tools(problem, prompt):
        return problem
    lines = [_HOW_TO_CALL, *(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in problem.tools), ""]
    if not (prompt.chat or problem.messages):  # Messages would bring the template in.
        return replace(problem, tools=None, question="\n".join([*lines, problem.question]))
    first, *rest = prompt.turns(problem)
    return replace(problem, tools=None, messages=({**first, "content": "\n".join([*lines, text_of(first)])}, *rest))


def ends_in_call(text: str, marks: Sequence[str]) -> bool:
    return any(is_whole for _, is_whole in _between(reply_of(text), *marks))


def calls_in(reply: str) -> list[Call]:
    """Qwen's and Hermes' tagged calls, or one that is the whole reply."""
    if bare := _BARE.match(reply):
        is_an_answer = not re.search('"(?:arguments|parameters)"', reply) and reply.rstrip().endswith("}")
        return [] if is_an_answer else [_call(reply[bare.end() :])]
    return [_call(text) if is_whole else _UNFINISHED for text, is_whole in _between(reply, OPENING, CLOSING)]


def marked_calls(reply: str, marks: Sequence[str], name: str, parameter: str) -> list[Call]:
    """The text between the marks is the one argument."""
    return [Call(name, {parameter: text}) if is_whole else _UNFINISHED for text, is_whole in _between(reply, *marks)]


_UNFINISHED = Call(fault="the call is not finished")


def _between(text: str, opening: str, closing: str) -> Iterator[tuple[str, bool]]:
    while opening in text:
        inside, end, text = text.partition(opening)[2].partition(closing)
        yield inside, bool(end)


def _call(text: str) -> Call:
    try:
        call = json.loads(text, strict=False)  # Models leave line breaks in their strings.
        arguments = call.get("arguments", call.get("parameters", {})) if isinstance(call, dict) else None
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return Call(fault="the call is not valid JSON")
    if not (isinstance(arguments, dict) and isinstance(call.get("name"), str)):
        return Call(fault="a call needs a name, and its arguments as an object")
    return Call(call["name"], arguments)
