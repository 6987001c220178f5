# Prints "row,variant,variant…" for each credible set of each row of a batch table, and last "seconds,"
# with the time that all took, reading included. A row has a FINEMAP .z file and an LD matrix as text
# or as doubles, or else a file of a trait on N3finemapping.   Rscript susie_sets.R TABLE.csv CORES
given <- commandArgs(trailingOnly = TRUE)
table <- read.csv(given[1])
setwd(dirname(given[1]))
data(N3finemapping, package = "susieR")
loadNamespace("data.table") -> loaded
data.table::setDTthreads(1)

sets_of <- function(row) {
  if (is.null(table$ld)) {
    fit <- susieR::susie(N3finemapping$X, scan(table$data[row], quiet = TRUE))
  } else {
    z <- with(data.table::fread(table$data[row]), beta / se)
    if (endsWith(table$ld[row], ".bin")) {
      R <- matrix(readBin(table$ld[row], "double", length(z)^2), length(z))
    } else {
      R <- unname(as.matrix(data.table::fread(table$ld[row])))
    }
    fit <- susieR::susie_rss(z, R, n = table$n[row])
  }
  vapply(fit$sets$cs, function(set) paste(c(row, set) - 1, collapse = ","), "")
}

tried <- function(row) tryCatch(suppressWarnings(sets_of(row)), error = function(e) character())
seconds <- system.time(sets <- parallel::mclapply(seq_len(nrow(table)), tried, mc.cores = given[2]))
writeLines(c(unlist(sets), paste0("seconds,", seconds[["elapsed"]])))
