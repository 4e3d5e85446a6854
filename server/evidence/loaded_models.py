"""Models to judge that are read only when a message needs them, which bounds the memory."""

from collections.abc import Callable, Iterator, Mapping

from fedtally.common.util.arrays import Arrays
from fedtally.server.evidence.judgements import Subject

Loaders = Mapping[Subject, Callable[[], Arrays]]
"""For each subject, the function that reads its model."""


class LoadedModels(Mapping[Subject, Arrays]):
    """A mapping that reads a subject's model each time that it is asked for."""

    def __init__(self, loaders: Loaders) -> None:
        self._loaders = loaders

    def __getitem__(self, subject: Subject) -> Arrays:
        return self._loaders[subject]()

    def __iter__(self) -> Iterator[Subject]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)
