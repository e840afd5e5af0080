"""From files to a task's predictions."""
