"""From a user's options to a Problem, a Job and a Result. `pipeline` has the order of the steps."""
