"""This machine: skystack's home, its databases and locks, threads, signals and time."""
