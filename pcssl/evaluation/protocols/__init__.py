"""Ways to score a checkpoint. A config's `evaluation` names one."""
