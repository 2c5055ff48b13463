"""Works out which of the host's files a task sees.

A folder that holds something hidden is not shown with that thing covered, since a cover falls off when the file is
saved anew. It is built again from its other entries.
"""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from legation_envoy.sandbox import software
from legation_shared.errors import ConfigError

MAX_MOUNTS = 2000
_MAX_LINKS = 40  # in one path, as in Linux


@dataclass
class View:
    """All paths but those of `links` are free of links."""

    shown: set[Path] = field(default_factory=set)
    """Each with all that it holds."""
    rebuilt: set[Path] = field(default_factory=set)
    links: dict[Path, str] = field(default_factory=dict)

    def add(self, path: Path, hidden: Collection[Path]) -> None:
        """Shows a path under the name given, but for the hidden paths in it."""
        self._add_links(path)
        real = path.resolve()
        if real.exists():
            self._add_without(real, [other for other in hidden if other.is_relative_to(real)])

    def _add_links(self, path: Path, left: int = _MAX_LINKS) -> None:
        for at, part in enumerate([*reversed(path.parents), path], 1):
            if part.is_symlink() and left:
                self.links[part] = os.readlink(part)
                self._add_links(Path(os.path.normpath(part.parent / self.links[part]), *path.parts[at:]), left - 1)
                return

    def _add_without(self, path: Path, hidden: list[Path]) -> None:
        if not hidden:
            self.shown.add(path)
        elif path not in hidden:
            self.rebuilt.add(path)
            # Backups and journals hold the same data: site.yaml~, .site.yaml.swp, records.db-wal.
            names = tuple(other.name for other in hidden if other.parent == path and other.suffix)
            for entry in path.iterdir():
                if entry.name.lstrip(".#~$_").startswith(names) or entry.name.startswith(names):
                    continue
                if entry.is_symlink():
                    self.links[entry] = os.readlink(entry)
                else:
                    self._add_without(entry, [other for other in hidden if other.is_relative_to(entry)])
                if len(self.shown) + len(self.links) > MAX_MOUNTS:
                    raise ConfigError(
                        f"{hidden[0]} must be hidden from tasks, but lies among over {MAX_MOUNTS:,} things that they "
                        f"see, in {path}. Move it out of that folder, or expose less."
                    )

    def simplified(self) -> "View":
        """Without what another entry already shows."""

        def is_within_shown(path: Path) -> bool:
            return not self.shown.isdisjoint(path.parents)

        rebuilt = {path for path in self.rebuilt - self.shown if not is_within_shown(path)}
        return View(
            {path for path in self.shown if not is_within_shown(path)},
            {path for path in rebuilt if rebuilt.isdisjoint(path.parents)},
            {path: target for path, target in self.links.items() if not is_within_shown(path)},
        )


def view_of(exposed: Iterable[Path], hidden: Collection[Path], temporary: Path) -> View:
    """The software and the `exposed` paths, without the `hidden` ones, which must be free of links.

    Software stays in view where it lies in a hidden folder. The `temporary` folder holds other tasks' sockets.
    """
    view = View()
    for path in (*software.installed(), *software.libraries()):
        real = path.resolve()
        view.add(path, [other for other in hidden if other != real])
    for folder in (*software.importable(), *software.redirected()):
        real = folder.resolve()
        if temporary.is_relative_to(real):
            continue
        is_whole = real.is_file() or (real / "__init__.py").exists()
        inside = {other for other in hidden if other != real}
        modules = [real] if is_whole else software.modules_in(real, inside)
        if modules and modules != [real]:
            view.rebuilt.add(real)
        for module in modules:
            view.add(folder / module.relative_to(real), inside)
    for path in exposed:
        if not concealing(path, hidden):
            view.add(path, hidden)
    return view.simplified()


def concealing(path: Path, hidden: Collection[Path]) -> Path | None:
    """The hidden path that this one is, or lies in."""
    return next(filter(path.resolve().is_relative_to, hidden), None)
