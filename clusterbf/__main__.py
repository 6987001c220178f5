"""`python -m clusterbf`, by which SLURM's batch scripts call the command line."""

from clusterbf.cli import main

if __name__ == "__main__":
    main()
