# Writes r_formulas.json: what lm makes of each formula. Run from this folder with Rscript.
library(splines)
icuSetCollate(locale = "en")
data <- read.csv("formulas.csv")
data$T3 <- c("low", "mid", "top")[1 + (seq_len(nrow(data)) * 7 + data$k) %% 3]
new <- head(data, 6)
new$x <- c(-4, -1, 0, 0.5, 2, 5)
modifiers <- c(
  "ns(x, 4)", "ns(x, knots = c(-1, 0.5))", "ns(x, df = 3, Boundary.knots = c(-1, 1))",
  "bs(x, df = 6)", "bs(x, degree = 2, knots = 0)", "bs(x)", "poly(x, 3)", "poly(x, degree = 2):h",
  "scale(x, center = FALSE)", "scale(x, center = 1, scale = 2)", "g:h", "g + g:h", "x:g", "(x + g + h)^2", "(g + h):x",
  "z * x - z", "x %in% (g + h)", "g / (x + z)", "(g + h) / x", "b * x", "z:x + x + z",
  "ordered(k)", "factor(k, levels = c(3, 1, 2, 4, 5, 6, 0))", "factor(B, labels = c('no', 'yes'))",
  "relevel(factor(k), ref = '3')", "relevel(factor(g), 2)", "as.factor(k > 2)",
  "as.integer(x)", "as.character(B)", "as.logical(B)", "cut(k, 0:3 * 2, include.lowest = TRUE)",
  "cut(k, c(0, 3, 9), right = FALSE, labels = c('few', 'many'))", "cut(k, c(-1, 2, 4, 9), labels = FALSE)",
  "I(k %in% 2:4)", "I(-k %/% 2)", "I(-k %% 4)", "I(2^-k)", "I(!x > 0)", "I(-2^k)", "I(k %in% -1:2 + x)",
  "I(xn > 0 | TRUE & B == 1 | is.na(xn))", "ifelse(is.na(xn), 0, xn)", "ifelse(x > 0, 'up', 'down')",
  "round(x, 1)", "round(k / 2)", "log(w, 2) + log1p(w)", "pmin(x, z, 0.5)", "xor(b, x > 0)",
  "I(g == 'a') + I(k != '2')", "plogis(x) + pnorm(z)", "I(x * pi) + I(b == T)", "drug:x", "`w.size`"
)
whole <- c(
  paste0("Y ~ A * (", modifiers, ")"), paste0("Y ~ (", c("g", "x * h", "g:x"), ") * T3"),
  "Y ~ T3 * g", "Y ~ x + T3:x", "Y ~ T3:x", "Y ~ 0 + T3 + x", "Y ~ T3 / x", "Y ~ 0 + g + A:g", "Y ~ A:x - 1",
  "Y ~ x + A + I(A * x)", "Y ~ x + ifelse(A == 1, z, 0)", "Y ~ x * factor(A)", "Y ~ I(T3 == 'top') * x",
  "Y ~ z + I(A == 1 & z > 0)", "log(Y + 20) ~ x * A", "Y ~ x + I(2 * x) + A * z"
)
answer <- function(formula) {
  treatment <- if (grepl("T3", formula)) "T3" else "A"
  arms <- sort(unique(data[[treatment]]))
  fit <- lm(as.formula(formula), data)
  at <- function(arm) suppressWarnings(predict(fit, replace(new, treatment, arm)))
  kept <- coef(fit)[!is.na(coef(fit))]
  list(
    formula = formula, treatment = treatment, contrast = unname(at(tail(arms, 1)) - at(arms[1])),
    adjusted = summary(fit)$adj.r.squared, params = I(unname(kept[grepl("\\bA\\b|T3", names(kept))]))
  )
}
lines <- vapply(whole, function(f) jsonlite::toJSON(answer(f), digits = 12, auto_unbox = TRUE), "")
writeLines(c("[", paste0(lines, c(rep(",", length(lines) - 1), "")), "]"), "r_formulas.json")
