"""The maximum-likelihood fit of interval-censored values, which are known only to lie between two bounds."""
