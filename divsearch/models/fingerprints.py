"""What changes whenever a model's weights do."""

import uuid
from pathlib import Path


def folder_fingerprint(name: str | Path | None) -> list[object] | None:
    """None unless it is a folder here. Any write moves a file's change time, even `cp -p`'s, so
    gigabytes need not be read.
    """
    try:
        files = sorted(Path(name).iterdir()) if name else None
    except OSError:  # A server's name for a model need not be a path.
        return None
    if files is None:
        return None
    stats = [(file.name, file.stat()) for file in files if file.is_file()]
    return [[file, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino] for file, s in stats]


def model_fingerprint(location: str) -> object:
    """Of a folder, or of a hub id whose configuration has just been read."""
    if (files := folder_fingerprint(location)) is not None:
        return files
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(location, "config.json")
    # Its folder is named after the commit. Without one, nothing may be reused.
    return [location, Path(config).parent.name if isinstance(config, str) else uuid.uuid4().hex]
