"""What a process needs to carry out runs beside other processes: a lease, a node and its GPUs."""
