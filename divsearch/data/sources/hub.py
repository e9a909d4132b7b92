"""A data set's files on the Hugging Face hub.

They are fetched by `huggingface_hub`, into the cache that `datasets` shares. `datasets` itself
refuses a repository that has a loading script beside its files, as LiveCodeBench does, and on any
error serves whichever revision it has cached. The list of files is kept here for use offline, since
`huggingface_hub` keeps one only for `snapshot_download`.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from divsearch.core.console import warn
from divsearch.core.environment import cache_folder, quiet_hub
from divsearch.core.errors import UsageError, as_fault, describe
from divsearch.core.seeds import content_hash
from divsearch.store.atomic import write_whole

SCHEME = "hf://datasets/"
ID = r"(?P<id>\w[\w.-]*/\w[\w.-]*)"
REVISION = r"(?P<revision>refs/(?:pr|convert)/\w+|[^/]+)"
ADDRESS = re.compile(rf"(?:{SCHEME})?{ID}(?:@{REVISION})?(?:/(?P<path>.*))?", re.ASCII)
PAGE = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/datasets/{ID}"
    rf"(?:/(?:tree|blob|resolve|raw)/{REVISION}(?:/(?P<path>.*))?"
    r"|/viewer(?:/(?P<subset>[^/]+).*)?)?",
    re.ASCII,
)


class Unreachable(UsageError):
    """The hub gave no answer, or offline mode is on."""


@dataclass(frozen=True)
class HubData:
    id: str
    revision: str | None = None
    path: str = ""
    """A folder or a file within it."""
    subset: str | None = None
    """The one that a pasted page was showing."""

    @staticmethod
    def parse(address: str) -> "HubData | None":
        """From `[hf://datasets/]OWNER/NAME[@REVISION][/PATH]`, or the address of its page."""
        page = PAGE.fullmatch(unquote(re.split("[?#]", address)[0]).rstrip("/"))
        if not (found := page or ADDRESS.fullmatch(address)):
            return None
        path = (found["path"] or "").strip("/")
        return HubData(found["id"], found["revision"], path, page["subset"] if page else None)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{SCHEME}{self.id}{revision}/{self.path}".rstrip("/")

    def listed(self) -> tuple["HubData", list[str]]:
        """At one commit, so that its files agree, and their names. Kept for use offline."""
        try:
            with self._asking():
                from huggingface_hub import HfApi

                commit = HfApi().dataset_info(self.id, revision=self.revision).sha
                names = HfApi().list_repo_files(self.id, repo_type="dataset", revision=commit)
        except Unreachable:
            if not self._listing(self.revision).is_file():
                raise
            commit, names = json.loads(self._listing(self.revision).read_text(encoding="utf-8"))
            warn(f"The hub is out of reach, so {self} is read as last fetched, at {commit}.")
        else:
            with suppress(OSError):
                for record in map(self._listing, (self.revision, commit)):
                    write_whole(record, json.dumps([commit, names]))
        return replace(self, revision=commit), names

    def download(self, name: str) -> Path:
        with self._asking():
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.id, name, repo_type="dataset", revision=self.revision))

    def _listing(self, revision: str | None) -> Path:
        from huggingface_hub import constants

        key = content_hash([constants.HF_HUB_CACHE, self.id, revision or "main"])
        return cache_folder() / "hub" / f"{key}.json"

    @contextmanager
    def _asking(self) -> Iterator[None]:
        quiet_hub()
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError as error:
            raise UsageError(
                f"The data set '{self.id}' is gated.",
                "Accept its terms on the hub, then run `hf auth login`.",
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise UsageError(
                f"'{self.id}' is not a file or folder here, nor a data set on the hub.",
                "Check the name. For a private data set, run `hf auth login`.",
            ) from error
        except errors.RevisionNotFoundError as error:
            raise UsageError(
                f"The data set '{self.id}' has no revision '{self.revision}'.",
                f"Name another, as in --source {self.id}@main.",
            ) from error
        except Exception as error:  # The client's HTTP library differs between its versions.
            kind = UsageError if isinstance(error, errors.HfHubHTTPError) else Unreachable
            raise as_fault(error) or kind(
                f"The data set '{self.id}' could not be fetched from the hub ({describe(error)}).",
                "Try again, or give --source a folder or a file on this machine.",
            ) from error
