"""The SLURM backend: a map-reduce of batch jobs, which meet only in the checkpoint folder.

A *shard* is the set of chunks that one task of a job array computes and saves. A *merge job* starts
when the array has ended. It writes the result, or else submits the missing chunks or the next
round. An array with its merge job is one *submission*.

=============  ====================================================================
`submit`       Makes a submission, from `sharding` (who gets which chunks) and `scripts`.
`shard`        What an array task runs.
`merge`        What the merge job runs, with the rules for retries.
`submissions`  The record of each submission, in the folder RESULT.h5.slurm.
`queue`        What the queue and the `logs` say of a run, for `status` and `wait`.
`cancel`       Ends a run's jobs.
`commands`     The only module that calls SLURM's programs.
=============  ====================================================================
"""
