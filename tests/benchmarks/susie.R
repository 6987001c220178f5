# Writes susieR's N3finemapping genotypes, or prints "CPU seconds,inclusion probabilities…" for each
# trait.   Rscript susie.R GENOTYPES.csv [TRAITS.csv]
given <- commandArgs(trailingOnly = TRUE)
data(N3finemapping, package = "susieR")
X <- N3finemapping$X

if (length(given) == 1) {
  write.table(X, given[1], sep = ",", row.names = FALSE, col.names = FALSE)
} else {
  traits <- read.csv(given[2], header = FALSE)
  invisible(susieR::susie(X, traits[[1]]))
  for (y in traits) {
    seconds <- system.time(fit <- susieR::susie(X, y))
    cat(seconds[["user.self"]] + seconds[["sys.self"]], fit$pip, sep = ",")
    cat("\n")
  }
}
