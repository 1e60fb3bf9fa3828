"""Real Kubernetes, Slurm and Podman on one machine, each in namespaces of its own."""
