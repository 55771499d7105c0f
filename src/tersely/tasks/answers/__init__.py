"""Find a response's one committed claim, and compare it with a gold answer. docs/grading.md has the rules."""

from tersely.tasks.answers.marks import marked_answers, unmarked_answers

__all__ = ["marked_answers", "unmarked_answers"]
