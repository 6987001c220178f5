"""The Dask backend. The driver is a Dask client, and each task is a Dask task.

The workers get the job over the network, and need neither the data file nor a shared disk.
"""
