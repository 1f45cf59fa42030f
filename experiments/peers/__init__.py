"""Other programs and classical methods, each at its best, to put beside our results."""
