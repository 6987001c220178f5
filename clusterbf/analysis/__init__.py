"""From options to a Problem, a Job and a Result."""
