"""Lists what a project runs, reads and exposes, so that its growth can be seen."""
