"""What users get back: frozen values that hold a solution, and derive each statistic when asked for it."""
