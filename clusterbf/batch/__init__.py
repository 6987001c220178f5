"""Many analyses as one map-reduce, in which a chunk is a whole analysis on one core.

analyses      the names and options, from a table, a dict or a list of responses
fingerprints  what identifies each analysis
shared_table  one reading, design and reduction for all the responses of a table
abridged      what a batch keeps of a result
worker        the map step
spool         finished analyses on disk, until the batch's file is written
job           the `Job`
pipeline      from options to that job, less what earlier runs have finished
"""
