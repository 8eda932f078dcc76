"""The files of a Hugging Face data set's split.

They are then read like any others. Going through the `datasets` library would guess types, turning 007 into 7.
"""

import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from cooper_jax.data.table import RowError
from cooper_jax.errors import suggest

PREFIX = "hf:"
_DATA_FILE = re.compile(r"\.(parquet|arrow|jsonl|json|csv|tsv|xlsx)(\.(gz|bz2|xz))?$")
_METADATA_FILE = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-.*\.arrow")


def files_of(source: str) -> list[Path]:
    """Local copies of the files of `hf:NAME[:CONFIG]:SPLIT`, where NAME is on the Hub or is a folder."""
    parts = source.removeprefix(PREFIX).split(":")
    if len(parts) not in (2, 3) or not all(parts):
        raise RowError("write a data set as hf:NAME:SPLIT or hf:NAME:CONFIG:SPLIT, such as hf:openai/gsm8k:main:test.")
    name, config, split = parts[0], "".join(parts[1:-1]), parts[-1]
    declared = _declared_patterns(_folder(name, ["README.md"]) / "README.md", config, split)
    patterns = declared or [f"{config}/*{split}*" if config else f"*{split}*"]
    folder = _folder(name, patterns)
    everything = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    data = [
        file
        for file in everything
        if _DATA_FILE.search(file) and not _METADATA_FILE.fullmatch(Path(file).name) and not file.startswith(".")
    ]
    files = [file for file in data if any(fnmatch(file, pattern) for pattern in patterns)]
    if not declared:
        files = [file for file in files if re.search(rf"(?<![a-z]){re.escape(split)}(?![a-z])", file)]
        if len(folders := {Path(file).parent.as_posix() for file in files}) > 1:
            raise RowError(f"split {split!r} is in several folders: {', '.join(sorted(folders))}. Name one as CONFIG.")
    if not files:
        found = f" It has {', '.join(data[:10])}." if data else " A data set that is only a script is never run."
        raise RowError(f"the data set has no files for split {split!r}.{found}")
    return [folder / file for file in files]


def _folder(name: str, patterns: list[str]) -> Path:
    if (local := Path(name).expanduser()).is_dir():
        return local
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # Its errors have no common base, and come from its HTTP library too.
        cause = str(error).strip().partition("\n")[0]
        raise RowError(
            f"{name!r} is not a folder, and could not be had from the Hub ({cause}). Check the name and the "
            "network; for a private data set, run `hf auth login`."
        ) from None


def _declared_patterns(card: Path, config: str, split: str) -> list[str]:
    """The split's files according to the `configs` of the data set's card, or [] if it has none."""
    from huggingface_hub import metadata_load

    try:
        entries = (metadata_load(card) or {}).get("configs") if card.is_file() else None
        configs = {str(entry.get("config_name", "default")): entry for entry in entries or []}
        splits = {name: _splits(entry.get("data_files")) for name, entry in configs.items()}
    except Exception as error:  # Bad YAML, or YAML of another shape.
        raise RowError(f"the `configs` in {card} cannot be read ({error}). Name a data file directly.") from None
    if not configs:
        return []
    defaults = [name for name, entry in configs.items() if entry.get("default") or name == "default"] or list(configs)
    if not config and len(defaults) > 1:
        raise RowError(f"the data set has several configs: {', '.join(configs)}. Write hf:NAME:CONFIG:SPLIT.")
    config = config or defaults[0]
    if config not in configs:
        raise RowError(f"the data set has no config {config!r}. {suggest(config, configs)}")
    if splits[config] and split not in splits[config]:
        raise RowError(f"the data set has no split {split!r}. {suggest(split, splits[config])}")
    # In fnmatch, * already crosses folders.
    return [pattern.removeprefix("./").replace("**/", "*") for pattern in splits[config].get(split, [])]


def _splits(data_files: Any) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for entry in [data_files] if isinstance(data_files, str) else data_files or []:
        split, paths = ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        splits.setdefault(str(split), []).extend([paths] if isinstance(paths, str) else map(str, paths))
    return splits
