"""The MPI backend, through mpi4py: a manager-worker scheme in which rank 0 also computes.

`ranks` has the protocol, `channel` carries its messages, `binding` finds each rank's cores, and
`watchdog` puts a timeout on MPI's start and end.
"""
