# CPU seconds of a warm bas.lm: under the g-prior, under the default prior, and the first with coef.
# The argument is a CSV file with a column y.
if (requireNamespace("BAS", quietly = TRUE)) {
  data <- read.csv(commandArgs(trailingOnly = TRUE)[1])
  fit <- function(...) BAS::bas.lm(y ~ ., data, n.models = 2^(ncol(data) - 1), ...)
  under_g <- function() fit(prior = "g-prior", alpha = nrow(data))
  cpu <- function(call, times) sum(system.time(for (i in 1:times) call())[1:2]) / times
  # R's clock counts milliseconds, so a quick call is timed in runs of about 0.1 s.
  best <- function(call) {
    first <- cpu(call, 1)
    if (first > 0.5) first else min(replicate(3, cpu(call, ceiling(0.1 / max(first, 0.002)))))
  }
  cat(best(under_g), best(fit), best(function() coef(under_g())))
}
