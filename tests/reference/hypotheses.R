# Expected values for test_hypotheses.py, test_anova.py and test_residual_tests.py, from R 4.5 with car 3.1,
# lmtest 0.9, sandwich 3.1 and tseries 0.10. To renew them:
#     Rscript tests/reference/hypotheses.R > tests/reference/hypotheses.json
#
# The output includes columns of three data sets:
#   Prestige    The 1971 Census of Canada and the Pineo-Porter survey, by way of Fox and Weisberg, An R
#               Companion to Applied Regression; in carData
#   mtcars      Motor Trend (1974), by way of Henderson and Velleman, Biometrics 37 (1981); in R
#   airquality  New York State Department of Conservation and the National Weather Service (1973), by way of
#               Chambers, Cleveland, Kleiner and Tukey, Graphical Methods for Data Analysis (1983); in R

suppressMessages({library(car); library(lmtest); library(sandwich); library(tseries)})

json <- function(x, pad = "") {
  if (is.list(x)) {
    inner <- paste0(pad, " ")
    entries <- paste0(inner, '"', names(x), '": ', sapply(x, json, inner), collapse = ",\n")
    return(paste0("{\n", entries, "\n", pad, "}"))
  }
  text <- if (is.numeric(x)) ifelse(is.na(x), "NaN", sprintf("%.15g", x)) else paste0('"', x, '"')
  if (length(x) == 1) text else paste0("[", paste(text, collapse = ","), "]")
}
each <- function(names, f) sapply(names, f, simplify = FALSE)

data <- list(
  prestige = na.omit(Prestige)[c("prestige", "education", "income", "women", "type")],
  cars = with(mtcars, data.frame(mpg, wt, hp, cyl = paste0("c", cyl), gear = paste0("g", gear), am)),
  air = airquality[c("Ozone", "Solar.R", "Wind", "Temp")]
)
data$prestige$income <- data$prestige$income / 1000
data$prestige$weight <- 1 + data$prestige$women / 25
data$prestige$block <- seq_len(nrow(data$prestige)) %/% 4

# The covariance, and the degrees of freedom that go with it. Tests by chi-squared ignore them.
covariance <- function(model, kind) switch(kind,
  classical = , weighted = list(V = vcov(model), df = model$df.residual),
  known = list(V = summary(model)$cov.unscaled, df = model$df.residual),
  HC3 = list(V = vcovHC(model, type = "HC3"), df = model$df.residual),
  cluster = list(V = vcovCL(model, data$prestige$block, type = "HC1"), df = max(data$prestige$block))
)
kinds <- c("classical", "weighted", "known", "HC3", "cluster")
regress <- function(formula, kind) {
  w <- switch(kind, weighted = data$prestige$weight, known = data$prestige$weight / 100)
  do.call(lm, list(as.formula(formula), data$prestige, weights = w))
}

columns <- function(table) {
  table <- table[rownames(table) != "Residuals", ]
  f <- if (is.null(table$Chisq)) table[[grep("^F", names(table))]] else table$Chisq / table$Df
  list(term = rownames(table), df = table$Df, f = f, pvalue = table[[grep("^Pr", names(table))]])
}
statistic <- function(kind) if (kind == "known") "Chisq" else "F"
anova <- each(
  c("prestige ~ education + income + type", "prestige ~ education * type + women",
    "prestige ~ education * income * type", "prestige ~ 0 + type + type:education + women"),
  function(formula) each(kinds, function(kind) {
    model <- regress(formula, kind)
    own <- covariance(model, kind)
    if (kind %in% c("classical", "weighted")) return(columns(Anova(model)))
    columns(car:::Anova.default(model, vcov. = own$V, test.statistic = statistic(kind), error.df = own$df))
  })
)
# No car has 8 cylinders and 4 gears, so a column of each of these is aliased.
aliased <- each(c("mpg ~ cyl * gear + wt", "mpg ~ cyl * gear + cyl * wt"), function(formula) {
  columns(suppressMessages(Anova(do.call(lm, list(as.formula(formula), data$cars)))))
})

# On the left is how anyols writes each hypothesis.
hypotheses <- list(
  "education = 2 * women" = "education = 2 * women",
  "type" = c("typeprof", "typewc"),
  "type[T.prof] - type[T.wc] = -1.5, I(income**2) = -1e-2" = c("typeprof - typewc = -1.5", "I(income^2) = -0.01"),
  "education + education : type[T.wc] = 3, Intercept / 2 = women" =
    c("education + education:typewc = 3", "0.5 * (Intercept) = women"),
  "education:type[T.prof] = education:type[T.wc] = 0" = c("education:typeprof", "education:typewc")
)
tests <- each(kinds, function(kind) {
  model <- regress("prestige ~ education * type + women + income + I(income^2)", kind)
  own <- covariance(model, kind)
  t_df <- if (kind == "known") Inf else own$df
  list(
    test = lapply(hypotheses, function(hypothesis) {
      found <- car:::linearHypothesis.default(
        model, hypothesis, vcov. = own$V, test = statistic(kind), error.df = own$df
      )
      with(columns(found[2, ]), list(f = f, df_num = df, pvalue = pvalue))
    }),
    education = coeftest(model, own$V, df = t_df)["education", ],
    interval = coefci(model, "education", 0.9, own$V, df = t_df)[1, ]
  )
})

pair <- function(test) list(statistic = test$statistic, pvalue = test$p.value)
residual_tests <- function(model) list(
  breusch_pagan = pair(bptest(model)), reset = pair(resettest(model)),
  jarque_bera = pair(jarque.bera.test(residuals(model))), durbin_watson = dwtest(model)$statistic
)
# lmtest has no tests of √weight · residual, so these are put together from the rescaled regression.
weighted_tests <- with(data$prestige, {
  model <- lm(prestige ~ education + income + women, weights = weight)
  scaled <- lm(I(sqrt(weight) * prestige) ~ 0 + I(sqrt(weight) * model.matrix(model)))
  line <- fitted(model)
  curve <- waldtest(model, lm(prestige ~ education + income + women + I(line^2) + I(line^3), weights = weight))
  modifyList(residual_tests(scaled), list(
    breusch_pagan = pair(bptest(scaled, ~ education + income + women, data = data.frame(education, income, women))),
    reset = list(statistic = curve$F[2], pvalue = curve$"Pr(>F)"[2])
  ))
})
copies <- data$prestige[rep(seq_len(nrow(data$prestige)), data$prestige$block %% 3), ]
residuals <- list(
  plain = residual_tests(lm(prestige ~ education + income + women, data$prestige)),
  origin = residual_tests(lm(prestige ~ 0 + education + income + women, data$prestige)),
  weighted = weighted_tests,
  counted = residual_tests(lm(prestige ~ education + income + women, copies)),
  formula = residual_tests(lm(log(prestige) ~ education * type, data$prestige)),
  Ozone = residual_tests(lm(Ozone ~ Wind + Temp, data$air)),
  Solar.R = residual_tests(lm(Solar.R ~ Wind + Temp, data$air))
)

# Upper tails of chi-squared: the statistic, its degrees of freedom, and the log of the probability.
tails <- expand.grid(statistic = c(1e-6, 3, 200, 2000, 1e5, 1e12), df = c(1, 2, 3))
tails$log_pvalue <- pchisq(tails$statistic, tails$df, lower.tail = FALSE, log.p = TRUE)

cat(json(list(
  data = data, anova = anova, aliased = aliased, tests = tests, residuals = residuals, tails = tails
)), "\n", sep = "")
