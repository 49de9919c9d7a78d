import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, even if several processes write at once."""
    # Unlike a temporary file, one in a temporary folder gets the usual permissions, so other users can read it.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        draft.replace(path)
