"""A config as `legation envoy init` has drafted it, and its text."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

TARGETS = ("label", "target", "class", "y", "labels", "outcome", "diagnosis")


@dataclass
class Draft:
    reader: str
    params: dict[str, Any]
    advice: list[str] = field(default_factory=list)
    """Comments below the params. One that starts with a param that is set is left out."""
    notes: dict[str, str] = field(default_factory=dict)
    """A comment beside a param, or beside a column as "columns.NAME"."""
    split_by: str | None = None
    """What a split would keep together."""

    def text(self) -> str:
        lines = []
        for key, value in self.params.items():
            if key == "columns" and isinstance(value, dict):
                lines.append(self._line("columns:", key))
                lines += [self._line(f"  {_flow(name)}: {_flow(value[name])}", f"columns.{name}") for name in value]
            else:
                lines.append(self._line(f"{key}: {_flow(value)}", key))
        lines += [f"# {line}" for line in self.advice if line.partition(":")[0] not in self.params]
        text = f"template: legation.readers.{self.reader}\nparams:\n" + "".join(f"  {line}\n" for line in lines)
        if isinstance(self.params["path"], dict) and len(self.params["path"]) > 1:
            return text
        by = f", by: {_flow(self.split_by)}" if self.split_by else ""
        return f"{text}# split: {{val: 0.2{by}}}  # holds out a dataset to validate on\n"

    def _line(self, line: str, key: str) -> str:
        return f"{line}  # {self.notes[key]}" if self.notes.get(key) else line


def _flow(value: Any) -> str:
    """YAML on one line. Text is quoted unless it is a plain word, and never holds a character that YAML acts on."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[^\W\d]\w*", value) and value.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)


def named_target(names: Iterable[str]) -> dict[str, str]:
    """The param `target`, if just one of the names is a usual one for that."""
    found = [name for name in names if name.lower().rpartition("/")[2] in TARGETS]
    return {"target": found[0]} if len(found) == 1 else {}
