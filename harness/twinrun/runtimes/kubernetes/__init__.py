"""Arms in the pod of a Kubernetes job."""
