"""Fitting, resuming, distributing and tuning."""
