"""The SGD block: learners, schedules, the loop over epochs, checkpoints and parallel workers."""
