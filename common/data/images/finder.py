"""Finding the image that a cell of a label table names."""

import unicodedata
from collections.abc import Sequence
from typing import Final

NOT_FOUND: Final = -1
AMBIGUOUS: Final = -2


class ImageFinder:
    """A look-up of images by their path or their name, with or without the extension."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images = images
        self._indices: dict[str, int] = {}
        whole_paths: dict[str, int] = {}
        for index, image in enumerate(images):
            suffixes = _path_suffixes(image)
            whole_paths[suffixes[0]] = AMBIGUOUS if suffixes[0] in whole_paths else index
            for suffix in suffixes:
                for key in {suffix, suffix.rpartition(".")[0]}:
                    self._indices[key] = AMBIGUOUS if key in self._indices else index
        # An image's whole path is never ambiguous, even if a longer path ends in it.
        self._indices |= whole_paths
        self._as_written = {image: index for index, image in enumerate(images)}

    def find(self, written: str) -> int:
        """Return the index of the image that a cell names, or NOT_FOUND or AMBIGUOUS.

        A path from another machine is matched by its longest suffix that is here.
        """
        if written in self._as_written:  # two names may differ only in their letter case
            return self._as_written[written]
        for suffix in _path_suffixes(written):
            if suffix in self._indices:
                return self._indices[suffix]
        return NOT_FOUND

    def folders_agree(self, written: str, index: int) -> bool | None:
        """Tell whether a cell names the folders that its image is in. None if either has none."""
        written_folders = [name for name in _parts(written)[:-1] if name.strip(".")]
        pairs = list(zip(written_folders[::-1], _parts(self._images[index])[-2::-1], strict=False))
        return all(ours == theirs for ours, theirs in pairs) if pairs else None


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).replace("\\", "/").casefold().split("/")


def _path_suffixes(path: str) -> list[str]:
    """Return the whole path, and then the path without its first folder, and so on."""
    parts = _parts(path)
    return ["/".join(parts[start:]) for start in range(len(parts))]
