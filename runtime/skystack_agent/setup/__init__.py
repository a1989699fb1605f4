"""Observes a task's setup, and decides whether it must run again."""
