"""Runs and tasks, from outside a step: submitting, following, listing, stopping, timers, schedules and retention."""
