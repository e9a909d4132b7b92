"""Finding the file that a row names for its image."""

import os
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path, PurePosixPath

from divsearch.core.errors import UsageError, describe
from divsearch.core.images import BadImage, check_bytes

Fetchers = Mapping[str, Callable[[], Path]]


class ImageFiles(ExitStack):
    """A name is sought beside its file of rows and in `images/` there, then one folder up, and
    then in any `images*.zip` of those two folders. An address is never fetched.

    `on_hub` has every file of a hub data set, whose rows can then name nothing on this machine.
    """

    def __init__(self, on_hub: Fetchers | None = None, folders: Sequence[str] = ()) -> None:
        super().__init__()
        self._on_hub, self._folders = on_hub, folders
        self._archives = cache(self._open_archives)

    def read(self, rows: Path, name: str) -> bytes | None:
        name = PurePosixPath(name.replace("\\", "/")).as_posix()
        vlmevalkits = f"images/{rows.stem.removesuffix('_local')}"
        names = [name, *(f"{start}/{name}" for start in ("images", vlmevalkits, *self._folders))]
        folder = rows.absolute().parent
        if path := self._loose(folder, names):
            try:
                check_bytes(path.stat().st_size)
                return path.read_bytes()
            except OSError as error:
                raise BadImage(f"cannot be read ({describe(error)})") from error
        for archive in self._archives(folder):
            if member := next(filter(None, map(archive.NameToInfo.get, names)), None):
                return _unzipped(archive, member)
        return None

    def _loose(self, folder: Path, names: list[str]) -> Path | None:
        if self._on_hub is not None:
            within = ("", f"{folder.name}/")
            found = (self._on_hub.get(start + name) for start in within for name in names)
            return fetch() if (fetch := next(filter(None, found), None)) else None
        paths = (start / name for start in (folder, folder.parent) for name in names)
        # Unlike Path.is_file, this takes a name that is too long for one.
        return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113

    def _open_archives(self, folder: Path) -> list[zipfile.ZipFile]:
        if self._on_hub is None:
            paths = [*sorted(folder.glob("images*.zip")), *folder.parent.glob("images*.zip")]
        else:
            names = [n for n in self._on_hub if PurePosixPath(n).match("images*.zip")]
            paths = [self._on_hub[name]() for name in names]
        return [self._open(path) for path in paths]

    def _open(self, path: Path) -> zipfile.ZipFile:
        try:
            return self.enter_context(zipfile.ZipFile(path))
        except (OSError, zipfile.BadZipFile) as error:
            raise UsageError(
                f"{path} cannot be read as a zip archive ({describe(error)}).",
                "Download or copy it again.",
            ) from error


def _unzipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    check_bytes(member.file_size)
    try:
        with archive.open(member) as file:
            return file.read(member.file_size)
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadImage(f"is damaged in {archive.filename} ({describe(error)})") from error
