# Writes columns.rds and beside_a_fit.RData, with R 4 and haven.
table <- data.frame(x = c(1.5, 2.5, 4), f = addNA(factor(c("b", NA, "a"))))
table$clock <- strptime(c("2020-01-02 03:04:05", NA, "2021-06-07 00:00:00"), "%F %T", tz = "UTC")
table$day <- as.Date(c(18263, Inf, 3e6), origin = "1970-01-01")
table$moment <- as.POSIXct(c(0.5, -Inf, 86400), origin = "1970-01-01", tz = "UTC")
table$words <- matrix(c("a", NA, "c", "d", "e", "f"), 3, dimnames = list(NULL, c("p", "q")))
table$cube <- array(1:12, c(3, 2, 2))
table$inner <- data.frame(u = 1:3, v = c("k", "l", "k"))
table$calls <- list(function(x) x, 2, "z")
table$sex <- haven::labelled(c("m", "f", "m"), c(Male = "m", Female = "f"))
attr(table, "made by") <- function(x) x
saveRDS(table, "columns.rds")
table <- table["x"]
fit <- glm(x ~ 1, data = table)
save(table, fit, file = "beside_a_fit.RData")
