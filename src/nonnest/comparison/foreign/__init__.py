"""The fits of statsmodels as candidates. Loaded only when one is passed."""
