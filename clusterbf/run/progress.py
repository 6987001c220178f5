"""What a run tells of its progress: the share that is done, and the time left at measured speed."""

import numpy as np

from clusterbf._util.messages import Say, counted, duration, say_nothing
from clusterbf._util.progress import Progress, ignoring_stderr_errors
from clusterbf.run.forecast import LONG_RUN_SECONDS, forecast
from clusterbf.run.job import FinishedChunks, Round, share_done
from clusterbf.run.timing import Stopwatch, makespan, pooled

FORECAST_AFTER_SECONDS = 2.0
"""The time left is first told after so long, and a forecast is made only of more than that."""
TIMED_SECONDS = 1.0
"""The timed tasks must by then add up to so many seconds."""
UNTIMED_AFTER_SECONDS = 10.0
"""After so long, nominal work stands in for tasks that have not ended."""
REVISION_FACTOR = 1.5
"""A forecast is made again once the run's expected length has moved by this factor."""


class ShardProgress(Progress):
    """The progress of some chunks of one round, in nominal work."""

    scope = " of this shard"

    def __init__(self, say: Say) -> None:
        super().__init__(0.0, say)
        self.stopwatch, self.later = Stopwatch(), 0.0

    def begin(self, round: Round, done: FinishedChunks, todo: np.ndarray, cores: int) -> None:
        """Starts on the chunks `todo`, after those that are `done`."""
        self.done = float(round.work[done.chunks].sum())
        self.total = self.done + float(round.work[todo].sum())
        self.stopwatch.prior = pooled([round.timing, done.timing]).slowdown()

    @property
    def share(self) -> float:
        return share_done(self.done, self.total - self.done)

    def seconds_left(self) -> float:
        return self.stopwatch.seconds_left(self.total - self.done - self.later, self.later)

    def calibrated(self, elapsed: float) -> bool:
        timed = self.stopwatch.timing.seconds >= TIMED_SECONDS
        return elapsed >= (FORECAST_AFTER_SECONDS if timed else UNTIMED_AFTER_SECONDS)

    def time_left(self, elapsed: float) -> str:
        if not self.calibrated(elapsed):
            return "timing the first chunks"
        return f"about {duration(self.seconds_left())} left"

    def report_stop(self) -> None:
        if self.done:
            with ignoring_stderr_errors():
                self.say(
                    f"Stopped with {self.share:.1%}{self.scope} done and saved. "
                    "The same command resumes."
                )


class RunProgress(ShardProgress):
    """The progress of all the rounds of a run, with forecasts. `saved`: it has checkpoints.

    A long run gets its forecast at once. Any other gets it when its first tasks have been timed,
    unless it is then nearly over.
    """

    scope = ""

    def __init__(self, say: Say, saved: bool) -> None:
        super().__init__(say)
        self.saved, self.begun = saved, False
        self.expected_length, self.next_forecast = 0.0, 0.0
        self.advised: set[str] = set()

    def begin(self, round: Round, done: FinishedChunks, todo: np.ndarray, cores: int) -> None:
        super().begin(round, done, todo, cores)
        self.round, self.chunks = round, len(todo)
        earlier, self.later = round.other_rounds
        self.done += earlier
        self.total += earlier + self.later
        if not self.begun and self.say is not say_nothing:
            self.begun = True
            self.restart_clock()
            with ignoring_stderr_errors():
                self._introduce(round.work[todo], max(cores, 1))

    def _introduce(self, work: np.ndarray, cores: int) -> None:
        if self.done:
            self.say(f"Resuming from a checkpoint: {self.share:.1%} done.")
        nominal = makespan(work.sum(), work.max(initial=0), cores) + self.later / cores
        if (seconds := self.stopwatch.slowdown * nominal) > LONG_RUN_SECONDS:
            self._forecast(0.0, seconds, cores)
        elif len(work) > 1:
            self.say(f"{self.round.job.aim(self.round.before)}, on {counted(cores, 'core')}.")

    def show(self, elapsed: float) -> None:
        if elapsed >= self.next_forecast and self.calibrated(elapsed):
            self.next_forecast = 1.1 * elapsed
            left = self.seconds_left()
            shorter, longer = sorted([elapsed + left, self.expected_length])
            if left > FORECAST_AFTER_SECONDS and longer > REVISION_FACTOR * shorter:
                self._forecast(elapsed, left, self.stopwatch.cores)
        super().show(elapsed)

    def _forecast(self, elapsed: float, left: float, cores: int) -> None:
        """Each piece of advice is given only once."""
        self.expected_length = elapsed + left
        self.clear_line()
        estimate, *advice = forecast(self.round, left, self.chunks, cores, self.saved)
        for line in estimate, *(each for each in advice if each not in self.advised):
            self.say(line)
        self.advised.update(advice)
