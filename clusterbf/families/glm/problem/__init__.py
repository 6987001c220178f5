"""From a design with binomial or count outcomes to its null fit, dispersion and likelihood."""
