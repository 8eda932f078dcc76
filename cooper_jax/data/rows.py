"""Rows to problems and attempts."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from cooper_jax.data import cells, chats, images, spreadsheets, tasks
from cooper_jax.data.answers import Answers
from cooper_jax.data.columns import NO_COLUMN, Columns, Layout, Path, bare, missing_column, recognise, value_at
from cooper_jax.data.fields import Fields, check_still_there, empty
from cooper_jax.data.shown import Shown
from cooper_jax.data.table import Cursor, Row, RowError
from cooper_jax.data.tasks import Task
from cooper_jax.records import Attempt, Image, Message, Problem

Kind = Literal["problems", "attempts"]
_NAMEABLE: dict[Kind, tuple[str, ...]] = {
    "problems": ("question", "reference_answer", "solution"),
    "attempts": ("question", "reference_answer", "completion", "label"),
}


class RowReader:
    """Makes the records of one source's rows. Its first row settles which columns every row must have."""

    def __init__(
        self,
        first: Row,
        columns: Columns,
        kind: Kind | None,
        cursor: Cursor,
        name: str,
        needs_reference: Callable[[str], bool],
    ) -> None:
        self._columns, self._cursor, self._name, self._needs_reference = columns, cursor, name, needs_reference
        self._source_column = next((column for column in first if bare(column) == "datasource"), "data_source")
        self._fields = Fields(columns)
        self._layouts: dict[tuple[object, ...], Layout] = {}
        self._names: dict[str, None] = {}
        self._seen: set[tuple[object, ...]] = set()
        self._shown = Shown(self._fields, cursor)
        self._first = recognise(first, columns)
        self._has_attempts = self._first.has_attempts
        self.kind: Kind = kind or ("attempts" if self._has_attempts or columns.completion else "problems")
        self._answers = Answers(columns, self._fields, cursor, of_problems=self.kind == "problems")
        self._required = {"question": self._first.fields["question"]}
        if self.kind == "attempts" and not self._first.nested_attempts:
            self._required["completion"] = self._first.fields["completion"]
        for field in _NAMEABLE[self.kind]:
            named = getattr(columns, field) not in ("", NO_COLUMN)
            if (named or field in self._required) and not self._first.fields[field]:
                raise missing_column(field, first, columns)

    def records(self, row: Row) -> Iterator[Problem | Attempt]:
        layout = self._layout(row)
        task = self._task(row, layout)
        if len(task.question) < 20 and spreadsheets.is_row_of_totals(row, task.question):
            self._cursor.notes["rows of totals skipped"] += 1
            return
        if not task.question or task.question.isspace():
            raise empty(RowError, "question", layout.fields["question"])
        if layout.has_companions:
            task = self._with_companions(task, row, layout)
        given = row.get(self._source_column)
        source = self._name if given is None else sys.intern(str(given).strip()) or self._name
        task, answers = self._answers.of(task, row, layout, self._needs_reference(source))
        if not answers:
            return
        shown = self._shown.of(task, row, layout) if layout.has_companions or task.messages else ()
        if self.kind == "attempts":
            yield from self._attempts(row, layout, task, answers, shown)
        elif self._has_attempts and self._was_seen(task, answers[0], shown):
            self._cursor.notes["rows merged with an earlier attempt at the same problem"] += 1
        else:
            fields, one = layout.fields, self._fields.one
            yield Problem(
                task.question,
                answers[0],
                task.messages,
                self._answers.solution(row, layout, answers[0]),
                one("tools", row, fields["tools"], chats.tools_of) if fields["tools"] else None,
                self._template_options(row, layout) if fields["template_options"] else None,
                answers[1:],
                source,
                images=shown,
            )

    def _task(self, row: Row, layout: Layout) -> Task:
        fields, one = layout.fields, self._fields.one
        source, as_typed = fields["messages"] or fields["question"], self._answers.are_as_typed
        if not (fields["messages"] or fields["bare_question"] or chats.is_chat(value_at(row, source[0]))):
            return Task(one("question", row, source, cells.text_of if as_typed else chats.plain_question) or "", None)
        question_of = chats.untrimmed_question if as_typed else chats.question_of
        messages = one("messages", row, source, chats.messages_of)
        question = one("question", row, fields["bare_question"], question_of) if fields["bare_question"] else ""
        if not question and messages and source == fields["question"]:
            question = chats.last_question(messages)
            self._fields.used["question"].update(dict.fromkeys(source))
        question = question or one("question", row, fields["question"], question_of) or ""
        if messages and messages[-1]["role"] == "assistant" and not self._is_prefill(row, layout, source, messages):
            messages = chats.without_reply(messages)
        return Task(question, messages or None)

    def _is_prefill(self, row: Row, layout: Layout, source: list[Path], messages: tuple[Message, ...]) -> bool:
        if bare(source[0][-1]) not in chats.WHOLE_CONVERSATIONS and source != layout.fields["reference_answer"]:
            return True
        given = self._template_options(row, layout) or {}
        return bool(messages[-1].get("prefix") or given.get("continue_final_message"))

    def _template_options(self, row: Row, layout: Layout) -> Mapping[str, Any] | None:
        paths = layout.fields["template_options"]
        return self._fields.one("chat_template_kwargs", row, paths, chats.template_options_of)

    def _with_companions(self, task: Task, row: Row, layout: Layout) -> Task:
        fields, each = layout.fields, self._fields.each
        each("recording", row, fields["recordings"], tasks.check_no_recording)

        def unless_restated(value: Any) -> str:
            text = "" if chats.is_chat(value) else cells.prose(value)
            return "" if text and tasks.restates(text, task.question) else text

        turns = [path for path in fields["history"] if not tasks.is_text(value_at(row, path))]
        before = each("instruction", row, fields["instruction"], unless_restated)
        before += each("context", row, [p for p in fields["history"] if p not in turns], tasks.passage_of)
        before += each("context", row, fields["context"], tasks.passage_of)
        after = each("input", row, fields["input"], unless_restated)
        after += each("example", row, fields["asserts"], lambda value: tasks.example_test(value, task.question))
        if any(before) or any(after):
            task = task.with_texts(list(filter(None, before)), list(filter(None, after)))
        for history in each("history", row, turns, chats.history_of):
            task = task.with_history(history)
        if not self._has_attempts:  # Beside a completion, "system" is as often the name of what wrote it.
            task = task.with_system(self._fields.one("system", row, fields["system"], tasks.passage_of) or "")
        return task

    def _was_seen(self, task: Task, reference: str, shown: tuple[Image, ...]) -> bool:
        known = len(self._seen)
        self._seen.add((task.question, reference, json.dumps(task.messages, sort_keys=True), shown))
        return len(self._seen) == known

    def _attempts(
        self, row: Row, layout: Layout, task: Task, answers: tuple[str, ...], shown: tuple[Image, ...]
    ) -> Iterator[Attempt]:
        one = self._fields.one

        def is_cut_off(fields: dict[str, list[Path]]) -> bool:
            by_reason = one("finish_reason", row, fields["finish_reason"], cells.is_cut_off)
            return bool(one("truncated", row, fields["truncated"], cells.label_of) or by_reason)

        extra = {name: cells.plain(images.without_content(row[name]) if shown else row[name]) for name in layout.unused}
        for name, fields in layout.nested_attempts or [("", layout.fields)]:
            if not fields["completion"]:
                raise missing_column("completion", row, self._columns)
            yield Attempt(
                task.question,
                answers[0],
                one("completion", row, fields["completion"], cells.text_of) or "",
                one("label", row, fields["label"], cells.label_of),
                is_cut_off(fields) or (bool(name) and is_cut_off(layout.fields)),
                extra | {"attempt": name} if name else extra,
                aliases=answers[1:],
                messages=task.messages,
                images=shown,
            )

    def _layout(self, row: Row) -> Layout:
        shape = (*row, *map(type, row.values()))
        if (layout := self._layouts.get(shape)) is None:
            layout = recognise(row, self._columns)
            for name, (first, *_) in self._required.items():
                check_still_there(first, layout.fields[name])
            self._answers.locate(row, layout)
            if len(self._layouts) < 1000:  # Rows that each have their own column names must not fill the memory.
                self._layouts[shape] = layout
                self._names.update(dict.fromkeys(row))
        return layout

    def finished(self, records: list[Any], rows: int) -> list[Any]:
        return self._answers.finished(records, rows)

    def columns_used(self) -> tuple[dict[str, str], list[str]]:
        used = {name: ", ".join(".".join(path) for path in paths) for name, paths in self._fields.used.items()}
        taken = {path[0] for paths in self._fields.used.values() for path in paths}
        return used, [name for name in self._names if name not in taken]
