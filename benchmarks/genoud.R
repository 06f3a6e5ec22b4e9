# Maximises a table of contributions with rgenoud, population 3,000.
# Usage: Rscript genoud.R TABLE.csv BOXES.csv RULE... Prints the seconds, then the best value.
# The table has the covariates, each stage's treatment Ak and contribution Lk on first leaving
# it there, and the contribution F on never leaving. A rule is R code in the unknowns e.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
boxes <- 1.0 * as.matrix(read.csv(arguments[2]))
body <- "F"
for (k in rev(seq_along(arguments[-(1:2)]))) {
  body <- sprintf("(L%d + ((%s) == A%d) * (%s - L%d))", k, arguments[k + 2], k, body, k)
}
objective <- compiler::cmpfun(eval(str2lang(sprintf("function(e) mean(%s)", body)), list2env(data)))
set.seed(1)
start <- Sys.time()
found <- suppressWarnings(rgenoud::genoud(
  objective, nrow(boxes), max = TRUE, pop.size = 3000, Domains = boxes, boundary.enforcement = 2,
  BFGS = FALSE, gradient.check = FALSE, P9 = 0, solution.tolerance = 1e-9, print.level = 0
))
cat(sprintf("%.6f %.10f\n", as.numeric(Sys.time() - start, units = "secs"), found$value))
