# Solve the model of regimens.py by rxode2: Rscript regimens.R TABLE.csv
suppressMessages(library(rxode2))
model <- rxode2({
  d/dt(gut) <- -1.1 * gut
  d/dt(blood) <- 1.1 * gut - 0.4 * blood + 0.15 * tissue - 60 * blood / (200 + blood)
  d/dt(tissue) <- 0.4 * blood - 0.15 * tissue
  dur(blood) <- 0.75
})
events <- read.csv(commandArgs(TRUE)[1], na.strings = ".")
events <- events[!names(events) %in% c("DV", "MDV", "DVID", "CENS")]
solved <- rxSolve(model, events, rtol = 1e-11, atol = 1e-11, ssRtol = 1e-10, ssAtol = 1e-10, maxSS = 1e5, addDosing = FALSE)
cat(format(solved$blood, digits = 12), "\n")
