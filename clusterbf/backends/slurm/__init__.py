"""SLURM: a job array whose tasks each walk a shard of the chunks, and a job that merges them."""
