"""pixvox beside each peer that is installed, in one process and on the same inputs."""
