"""Drafts the config of JSON Lines or plain text."""

import glob
import itertools
from pathlib import Path
from typing import Any

from legation_envoy.readers.decoding import WrongEncoding, open_text, refuse_wide_text
from legation_envoy.readers.text.reader import JSON_SUFFIXES, TEXT_SUFFIXES
from legation_envoy.setup.draft import Draft
from legation_envoy.setup.questions import Question, Questions

_LINES = 50


def _first_lines(file: Path, questions: Questions) -> list[str]:
    try:
        with open_text(file, questions.given.get("encoding", "utf-8")) as text:
            start = text.read(1 << 16)
        refuse_wide_text(file, questions.given.get("encoding", "utf-8"), start)
    except WrongEncoding as error:
        if "encoding" in questions.given:
            raise
        questions.given["encoding"] = questions.ask(Question("encoding", f"{error} Which is it?"))
        return _first_lines(file, questions)
    return list(itertools.islice(filter(str.strip, start.splitlines()), _LINES))


def is_delimited(file: Path, questions: Questions) -> bool:
    """Whether a .txt or .dat file is a table, as Excel's "Unicode text" is."""
    if not file.name.lower().endswith((".txt", ".dat", ".tab")):
        return False
    lines = _first_lines(file, questions)
    for separator in "\t;|,":
        counts = [_count_separators(line, separator) for line in lines]
        if len(lines) > 1 and counts[-1] and counts.count(counts[-1]) > max(1, 0.7 * len(lines)):
            return True
    return False


def _count_separators(line: str, separator: str) -> int:
    """A comma or a semicolon before a space is taken for prose, and does not count."""
    in_prose = line.count(f"{separator} ") if separator in ",;" else 0
    return line.count(separator) - in_prose


def draft_text(params: dict[str, Any], files: list[Path], questions: Questions) -> Draft:
    files = [file for file in files if file.name.lower().endswith(TEXT_SUFFIXES)]
    _first_lines(files[0], questions)
    if "encoding" in questions.given:
        params["encoding"] = questions.given["encoding"]
    if json_files := [file for file in files if file.name.lower().endswith(JSON_SUFFIXES)]:
        if len(json_files) < len(files):  # such as a README.txt
            params["path"] = _patterns(params["path"], "*", json_files)
        return Draft("Text", params, ["sample: text  # with target, makes samples pairs", "target: label"])
    if len(files) > 1 or "per" in questions.given:
        question = Question(
            "per", f"{files[0].parent} holds text files. Is a sample a line, or a file?", ("line", "file")
        )
        params["per"] = questions.ask(question)
    if len({file.parent for file in files}) > 1:
        params["path"] = _patterns(params["path"], "**/*", files)
    return Draft("Text", params)


def _patterns(path: str | dict[str, str], stem: str, files: list[Path]) -> Any:
    """Returns a pattern for each way in which these files' names end, such as .txt, .TXT and .txt.gz."""
    if isinstance(path, dict):
        return {name: _patterns(own, stem, files) for name, own in path.items()}
    endings = {file.name[-len(end) :] for file in files for end in TEXT_SUFFIXES if file.name.lower().endswith(end)}
    patterns = [f"{glob.escape(path)}/{stem}{ending}" for ending in sorted(endings)]
    matching = [pattern for pattern in patterns if any(glob.iglob(pattern, recursive=True))] or patterns
    return matching[0] if len(matching) == 1 else matching
