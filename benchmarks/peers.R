# Times one job in DynTxRegime or DTRreg on a table from Zhang's third scenario.
# Usage: Rscript peers.R JOB TABLE.csv REPEATS. Prints the least seconds, then one estimate.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2])
free <- list(~X1, ~ X1 * A1 + X2, ~ X1 * A1 + X2 * A2 + X3)
tailoring <- list(~X1, ~X2, ~X3)
treatments <- c("A1", "A2", "A3")

linear <- function(formula) modelObj::buildModelObj(model = formula, solver.method = "lm")
logistic <- function(formula) {
  modelObj::buildModelObj(
    model = formula, solver.method = "glm", solver.args = list(family = "binomial"),
    predict.method = "predict.glm", predict.args = list(type = "response")
  )
}
g_estimation <- function(...) {
  DTRreg::DTRreg(
    data$Y, tailoring, list(A1 ~ X1, A2 ~ X2, A3 ~ X3), free, data = data, method = "gest", ...
  )$psi[[3]][1]
}
jobs <- list(
  qlearning = function() {
    response <- data$Y
    for (k in 3:1) {
      response <- DynTxRegime::qLearn(
        moMain = linear(free[[k]]), moCont = linear(tailoring[[k]]), data = data,
        response = response, txName = treatments[k], verbose = FALSE
      )
    }
    DynTxRegime::estimator(response)
  },
  alearning = function() g_estimation(var.estim = "sandwich"),
  bootstrap = function() g_estimation(var.estim = "bootstrap", bootstrap.controls = list(B = 1000)),
  aipwe = function() {
    rules <- list(
      function(a, data) as.integer(data$X1 < a),
      function(b, data) as.integer(data$X2 < b),
      function(c, data) as.integer(data$X3 < c)
    )
    DynTxRegime::estimator(DynTxRegime::optimalSeq(
      moPropen = lapply(tailoring, logistic), moMain = lapply(free, linear),
      moCont = lapply(tailoring, linear), data = data, response = data$Y, txName = treatments,
      regimes = rules, Domains = t(sapply(data[c("X1", "X2", "X3")], range)), pop.size = 500,
      starting.values = c(400, 400, 400), verbose = FALSE
    ))
  }
)
suppressMessages(library(if (arguments[1] %in% c("qlearning", "aipwe")) "DynTxRegime" else "DTRreg", character.only = TRUE))
set.seed(1)
seconds <- Inf
for (turn in seq_len(as.integer(arguments[3]))) {
  start <- Sys.time()
  invisible(capture.output(estimate <- suppressMessages(jobs[[arguments[1]]]())))
  seconds <- min(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.6f %.10f\n", seconds, estimate))
