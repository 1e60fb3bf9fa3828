"""Any lm-eval task, as a suite."""
