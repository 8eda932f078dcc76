"""Which of a row's images its prompt shows, and in what order."""

import functools
import os
import re
from collections import defaultdict
from typing import Any

from cooper_jax.data import cells, chats, images, tasks
from cooper_jax.data.columns import Layout, Path, bare, value_at
from cooper_jax.data.fields import Fields
from cooper_jax.data.table import Cursor, Row, RowError
from cooper_jax.records import IMAGE_MARK, Image
from cooper_jax.text.chat import text_of

_WHERE_FROM = re.compile(r"(?:path|url|file|name)s?\d*$")  # Such a column may only say where an image came from.
_AN_ANSWER = re.compile("solution|answer|mask|label|target|annotation")


class Shown:
    def __init__(self, fields: Fields, cursor: Cursor) -> None:
        self._fields, self._cursor = fields, cursor
        self._at = functools.lru_cache(1024)(images.images_of)  # Many questions may ask about one image.

    def of(self, task: tasks.Task, row: Row, layout: Layout) -> tuple[Image, ...]:
        fields = layout.fields
        chat = (fields["messages"] or fields["question"])[:1]
        parts = list(images.parts_in(cell)) if task.messages and chats.is_chat(cell := value_at(row, chat[0])) else []
        if not (parts or fields["images"] or fields["maybe_images"] or fields["other_images"]):
            return ()
        own = self._fields.one("image", row, chat, lambda _: self._read([{"image": None} | part for part in parts]))
        shown = own or self._named(row, fields["images"])
        others = [path for path in fields["maybe_images"] if tasks.holds_image(value_at(row, path))]
        asking = [path for path in others if not _AN_ANSWER.search(bare(path[-1]))]
        if asking and not (shown or fields["images"]):
            shown, others = self._one_of(row, asking), [path for path in others if path not in asking]
        for path in dict.fromkeys([*others, *fields["other_images"]]):
            self._cursor.notes[f"rows whose {'.'.join(path)!r} is not shown, as it is not named image"] += 1
        said = [text_of(turn) for turn in task.messages or () if turn["role"] != "assistant"]
        marks = ("".join(said) or task.question).count(IMAGE_MARK)
        if marks != len(shown) and (marks or parts):
            raise RowError(f"the prompt has {marks} places for an image, and the row has {len(shown)} images.")
        return tuple(shown)

    def _named(self, row: Row, paths: list[Path]) -> list[Image]:
        by_number = defaultdict(list)
        for path in paths:
            by_number[int(re.sub(r"\D", "", path[-1]) or -1) if "base64" not in bare(path[-1]) else -1].append(path)
        return [image for number in sorted(by_number) for image in self._one_of(row, by_number[number])]

    def _one_of(self, row: Row, paths: list[Path]) -> list[Image]:
        """Of columns for the same image. Bytes come before a path, and a path before a mere name or address."""
        cell_of = {path: value_at(row, path) for path in paths}
        filled = [path for path, cell in cell_of.items() if not (cells.is_nothing(cell) or isinstance(cell, int))]
        held = [path for path in filled if images.without_content(cell_of[path]) != cell_of[path]]
        files = [path for path in filled if tasks.holds_image(cell_of[path]) and "://" not in str(cell_of[path])]
        plain = [path for path in files if not _WHERE_FROM.search(bare(path[-1]))]
        located = [path for path in files if not bare(path[-1]).endswith("name")]
        return self._fields.one("image", row, held or plain or located or filled[:1], self._read) or []

    def _read(self, value: Any) -> list[Image]:
        reader = self._at if isinstance(value, str) and len(value) < 1000 else images.images_of
        return reader(value, os.path.dirname(self._cursor.file))
