"""A map-reduce driver with checkpoints, which knows no statistics.

=============  ====================================================================
`job`          The interface of the work, and the vocabulary. Start here.
`driver`       The event loop of one round: dispatch tasks, merge results, save.
`rounds`       The loop over rounds, from a new or resumed job to its outcome.
`checkpoints`  The files from which a stopped run resumes.
`status`       How far a run has come, read from those files.
`timing`       The workers' measured speed, which calibrates the times that are shown.
`progress`     The share done and the time left, and when a `forecast` is printed.
`signals`      Deferred handling of Ctrl-C and of a scheduler's signals.
`cores`        How many cores this process may use.
=============  ====================================================================
"""
