"""Tells of changes to the files that are served."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dbmcp.sources.change_feed import Change, ChangeFeed

_QUIET_MS = 50
_READY_SECONDS = 5
_GONE_SECONDS = 0.5

log = logging.getLogger(__name__)


def topics_of(*paths: Path) -> set[Hashable]:
    """A file changes by itself, and when a folder above it is moved."""
    return {*paths, *(("moved", folder) for path in paths for folder in path.parents)}


def watch(
    folders: Collection[Path],
    changes: ChangeFeed,
    *,
    recursive: bool,
    matters: Callable[[Path], bool],
    is_listed: Callable[[Path, bool], bool],
    until: threading.Event,
) -> None:
    """Returns once the folders are watched. `is_listed` is told whether the path came or went, or only changed."""
    watcher = _Watcher(folders, changes, recursive, matters, is_listed, until)
    threading.Thread(target=watcher.run, name="watch", daemon=True).start()
    watcher.ready.wait(_READY_SECONDS)


@dataclass
class _Watcher:
    folders: Collection[Path]
    changes: ChangeFeed
    recursive: bool
    matters: Callable[[Path], bool]
    is_listed: Callable[[Path, bool], bool]
    until: threading.Event
    ready: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        try:
            while not self.until.is_set():
                with suppress(FileNotFoundError):
                    if watched := self._present():
                        self._follow(watched)
                self.ready.set()
                time.sleep(_GONE_SECONDS)
        except Exception as error:
            log.warning("Files are no longer watched for changes: %s", error)
            self.ready.set()

    def _present(self) -> set[Path]:
        return {folder for folder in self.folders if folder.is_dir()}

    def _follow(self, watched: set[Path]) -> None:
        """Until one of the folders is itself removed or made anew, as a switch of branches can do."""
        import watchfiles

        missed = {(folder, True) for folder in watched} if self.ready.is_set() else set()
        for events in watchfiles.watch(
            *watched,
            watch_filter=None,
            recursive=self.recursive,
            stop_event=self.until,
            yield_on_timeout=True,
            debounce=1000,
            step=_QUIET_MS,
            rust_timeout=_QUIET_MS,
            ignore_permission_denied=True,
        ):
            self.ready.set()
            changed = {(Path(path), kind != watchfiles.Change.modified) for kind, path in events}
            self._publish(missed | {(path, moved) for path, moved in changed if self.matters(path)})
            missed = set()
            if self._is_outdated(watched, changed):
                return

    def _is_outdated(self, watched: set[Path], changed: set[tuple[Path, bool]]) -> bool:
        return watched != self._present() or any(moved and path in watched for path, moved in changed)

    def _publish(self, changed: set[tuple[Path, bool]]) -> None:
        topics: set[Hashable] = {path for path, _ in changed}
        topics |= {topic for path, moved in changed if moved for topic in (path.parent, ("moved", path))}
        if changed:
            self.changes.publish(Change(frozenset(topics), any(self.is_listed(*each) for each in changed)))
