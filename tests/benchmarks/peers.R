# Prints "name,models a second" for each peer that is installed. Start-up is taken out by timing
# two sizes and dividing the differences.   Rscript peers.R DATA.csv
data <- read.csv(commandArgs(trailingOnly = TRUE)[1])

rate <- function(run, small, large) {
  seconds <- function(p) min(replicate(2, system.time(run(data[, 1:(p + 1)], p))[["elapsed"]]))
  (2^large - 2^small) / (seconds(large) - seconds(small))
}

if (requireNamespace("BMS", quietly = TRUE)) {
  run <- function(table, p) {
    capture.output(BMS::bms(table, mcmc = "enumerate", nmodel = 1000, user.int = FALSE))
  }
  cat("BMS,", rate(run, 12, 16), "\n", sep = "")
}

if (requireNamespace("BAS", quietly = TRUE)) {
  settings <- list("hyper-g-n" = 3, "hyper-g-laplace" = 3, "g-prior" = nrow(data), "BIC" = NULL)
  rates <- sapply(names(settings), function(prior) {
    rate(function(table, p) {
      BAS::bas.lm(y ~ ., table, prior = prior, alpha = settings[[prior]], n.models = 2^p,
                  method = "deterministic", modelprior = BAS::uniform())
    }, 12, 18)
  })
  cat("BAS (", names(which.max(rates)), "),", max(rates), "\n", sep = "")
}
