# CPU seconds for one call of coxph.fit, over evenly spaced subsets of the columns.
# Arguments: a CSV file with the time and the status first, and the number of subsets.
given <- commandArgs(trailingOnly = TRUE)
data <- as.matrix(read.csv(given[1]))
y <- survival::Surv(data[, 1], data[, 2])
x <- data[, -(1:2)]
control <- survival::coxph.control()
models <- round(seq(1, 2^ncol(x) - 1, length.out = as.numeric(given[2])))
subsets <- lapply(models, function(m) which(bitwAnd(m, 2^(seq_len(ncol(x)) - 1)) > 0))
time <- system.time(for (columns in subsets) {
  survival::coxph.fit(x[, columns, drop = FALSE], y, NULL, NULL, NULL, control, NULL, "efron", NULL)
})
cat((time[["user.self"]] + time[["sys.self"]]) / length(subsets))
