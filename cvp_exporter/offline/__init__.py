"""Work on stored logs: replay, evaluation, training examples, history and checks."""
