# Writes the haven* files here (haven 2.5.1): Rscript haven.R
library(haven)
single <- function(x) readBin(writeBin(x, raw(), size = 4), "double", length(x), size = 4)
d <- data.frame(code = rep(c("NA", "008", "8", ""), 3), share = single(rep(1:3 / 10, 4)))
d$region <- labelled(rep(c(1, 2, 3, NA), 3), c(north = 1, south = 2, east = 3, refused = -9))
d$income <- labelled(c(1.5, tagged_na("a"), 3:12), c(unsure = tagged_na("a")))
d$age <- labelled(79:90, c("90 or older" = 90))
d$town <- factor(rep(c("Z\u00fcrich", "Bern", "Aarau"), 4), c("Z\u00fcrich", "Bern", "Aarau"))
d$day <- as.Date("2020-01-01") + 0:11
write_dta(d, "haven.dta")
saveRDS(d, "haven.rds")
d$income <- labelled_spss(c(1.5, 98, 3:12), c(unsure = 98), na_range = c(98, 99))
write_sav(d, "haven.sav")
saveRDS(read_sav("haven.sav", user_na = TRUE), "haven_user_na.rds")
