"""Where an arm runs: in a container, as a process, or on a server that is already up."""
