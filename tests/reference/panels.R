# Expected values for test_absorb.py, from fixest 0.14 at its defaults. To renew them:
#     Rscript tests/reference/panels.R > tests/reference/panels.json
#
# The output includes columns of two data sets, both from the package plm:
#   EmplUK  Arellano and Bond, Review of Economic Studies 58 (1991)
#   Males   Vella and Verbeek, Journal of Applied Econometrics 13 (1998)

library(fixest)
setFixest_notes(FALSE)
data(EmplUK, Males, package = "plm")

firms <- EmplUK[c("firm", "year", "sector", "emp", "wage", "capital")]
men <- with(Males[1:800, ], data.frame(
  nr, year, school, wage, hours = exper^2, union = as.integer(union == "yes"),
  industry = as.integer(industry), occupation = as.integer(occupation)
))
data <- list(
  firms = firms,
  thinned = firms[(seq_len(nrow(firms)) * 7) %% 31 < 8, ],  # many firms keep one row
  men = men
)
case <- function(data, absorb, clusters, weights = NULL, slopes = "wage + capital", target = "emp") {
  list(data = data, formula = paste(target, "~", slopes, "|", absorb), clusters = clusters, weights = weights)
}
cases <- list(
  case("firms", "firm", list("firm", "sector", "year", c("firm", "year"))),
  case("firms", "firm + year", list("firm", "year", c("firm", "year")), "capital"),
  case("firms", "sector^year", list("firm", "sector")),
  case("thinned", "firm", list("firm", "year")),
  case("thinned", "firm + year", list("firm", "sector"), "capital"),
  case("men", "nr + year + industry", list("nr", "industry"), NULL, "hours + union", "wage"),
  case("men", "nr + occupation + industry", list("nr", "year"), NULL, "hours + union", "wage")
)
results <- lapply(cases, function(one) {
  rows <- data[[one$data]]
  weights <- if (is.null(one$weights)) rep(1, nrow(rows)) else rows[[one$weights]]
  fit <- feols(as.formula(one$formula), rows, weights = weights, fixef.tol = 1e-11)
  tests <- function(vcov) unname(coeftable(summary(fit, vcov = vcov))[, c(2, 4)])
  clustered <- lapply(one$clusters, function(ways) tests(reformulate(ways)))
  c(one, list(
    coef = unname(coef(fit)), r2_within = unname(r2(fit, "wr2")),
    classical = tests("iid"), HC1 = tests("hetero"), clustered = clustered
  ))
})
data <- lapply(data, as.list)
cat(jsonlite::toJSON(list(data = data, cases = results), digits = NA, auto_unbox = TRUE, null = "null"), "\n")
