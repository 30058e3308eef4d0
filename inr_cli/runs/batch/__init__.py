"""Many runs at once: in this process, in several, or on Slurm."""
