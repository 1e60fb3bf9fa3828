"""Arms as steps of a Slurm job."""
