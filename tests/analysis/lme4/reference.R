# Writes table.csv, and lme4's variances for it to variances.csv. Run it in this folder: Rscript reference.R
library(lme4)
set.seed(1)
rows <- expand.grid(language = factor(1:6), fold = factor(1:3), head = factor(1:24))
rows$group <- factor(c(1, 1, 2, 2, 3, 4)[rows$language])
rows$grouped <- as.numeric(rows$group %in% 1:2)
rows$lone <- 1 - rows$grouped
draw <- function(sd, ...) {
  level <- interaction(rows$head, ...)
  rnorm(nlevels(level), sd = sd)[level]
}
rows$effect <- with(rows, round(
  as.numeric(language) / 4 + draw(1) + draw(0.5, fold) + rnorm(nrow(rows), sd = 0.7) +
    lone * (draw(0.9, language) + draw(0.8, fold, language)) +
    grouped * (draw(0.8, group) + draw(0.5, language) + draw(0.4, fold, group)), 3))
rows$universal_only <- round(draw(1) + rnorm(nrow(rows), sd = 0.4 + 0.4 * rows$grouped), 3)
write.csv(rows[c("head", "fold", "language", "group", "effect", "universal_only")], "table.csv",
          row.names = FALSE, quote = FALSE)

terms <- c("head" = "head", "head:group" = "group", "head:language" = "language", "language:head" = "lone_language",
           "head:fold" = "fold", "head:fold:group" = "fold_group", "head:fold:language" = "noise", "Residual" = "residual")
variances <- function(name, noisier) {
  rows$y <- rows[[name]]
  rows$noisy <- rows[[noisier]]
  fit <- lmer(
    y ~ language + (1 | head) + (0 + grouped | head:group) + (0 + grouped | head:language) +
      (0 + lone | language:head) + (1 | head:fold) + (0 + grouped | head:fold:group) + (0 + noisy | head:fold:language),
    rows, control = lmerControl(optimizer = "bobyqa", check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore"))
  found <- as.data.frame(VarCorr(fit))
  data.frame(column = name, term = sub("noise", paste0(noisier, "_noise"), terms[found$grp]),
             variance = round(found$vcov, 7), lme4 = format(packageVersion("lme4")))
}
write.csv(rbind(variances("effect", "lone"), variances("universal_only", "grouped")), "variances.csv",
          row.names = FALSE, quote = FALSE)
