# Fit a model of population_cases.py by nlmixr2's FOCEi: Rscript mixed.R NAME DATA.csv FITS
suppressMessages(library(nlmixr2))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[2])

pheno <- function() {
  ini({
    log_cl <- log(0.00469307); log_v <- log(1.00916); low_apgar <- c(-0.99, 0.1)
    eta_cl ~ 0.0309626; eta_v ~ 0.031128; cv <- 0.1144
  })
  model({
    cl <- exp(log_cl + eta_cl) * WGT
    v <- exp(log_v + eta_v) * WGT * (1 + low_apgar * (APGR < 5))
    d/dt(amount) <- -cl / v * amount
    level <- amount / v
    level ~ prop(cv)
  })
}
warfarin <- function() {
  ini({
    log_ka <- log(1); log_v <- log(8); log_cl <- log(0.135)
    eta_ka ~ 0.5; eta_v ~ 0.1; eta_cl ~ 0.1; additive <- 0.5; share <- 0.1
  })
  model({
    ka <- exp(log_ka + eta_ka)
    v <- exp(log_v + eta_v) * wt / 70
    cl <- exp(log_cl + eta_cl) * (wt / 70)^0.75
    d/dt(gut) <- -ka * gut
    d/dt(amount) <- ka * gut - cl / v * amount
    level <- amount / v
    level ~ add(additive) + prop(share)
  })
}
if (arguments[1] == "warfarin") data <- data[data$dvid == "cp", names(data) != "dvid"]

for (i in seq_len(as.integer(arguments[3]))) {
  seconds <- system.time(suppressMessages(suppressWarnings(
    fit <- nlmixr2(get(arguments[1]), data, "focei", foceiControl(print = 0, calcTables = FALSE))
  )))[["elapsed"]]
}
cat("\nRESULT", seconds, fit$objf, "\n")
