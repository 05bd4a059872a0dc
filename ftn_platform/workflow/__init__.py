"""A sweep without Ray or MLflow: its plan, its scheduler, one job's work, and the records of it."""
