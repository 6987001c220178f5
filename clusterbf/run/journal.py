"""One writer's checkpoints of a round: it takes up what was saved, and adds to it."""

from clusterbf._util.files import drop
from clusterbf._util.messages import Say
from clusterbf.run.checkpoints import Checkpoints, gather
from clusterbf.run.job import Done, Round


class Journal:
    """A new file absorbs the latest ones until they are over twice its size.

    Of N chunks, each is then written O(log N) times, and there are O(log N) files.
    """

    def __init__(
        self, store: Checkpoints, round: Round, say: Say, shard: str | None = None
    ) -> None:
        self.store, self.round, self.writer = store, round, shard or "run"
        survey = store.survey(round, shard or "*")
        self.restored = gather(round, survey.parts)
        survey.tidy(say)
        self.saved = [(self.restored, [part.path for part in survey.parts])]
        self.unsaved = round.merge([])

    def add(self, part: Done) -> None:
        self.unsaved = self.round.merge([self.unsaved, part])

    def save(self) -> None:
        size, keep = len(self.unsaved.chunks), len(self.saved)
        if not size:
            return
        while keep and len(self.saved[keep - 1][0].chunks) < 2 * size:
            keep -= 1
            size += len(self.saved[keep][0].chunks)
        absorbed = self.saved[keep:]
        whole = self.round.merge([*(part for part, _ in absorbed), self.unsaved])
        self.saved[keep:] = [(whole, [self.store.write_part(self.writer, self.round, whole)])]
        self.unsaved = self.round.merge([])
        for _, paths in absorbed:
            for path in paths:
                drop(path)
