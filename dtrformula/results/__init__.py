"""What users get back: estimates, regimes, reports and plots."""
