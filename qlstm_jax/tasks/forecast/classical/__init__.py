"""The classical methods, on arrays: the seasonal adjustment, ridge regression and Theta."""
