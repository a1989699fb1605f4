"""One module for each command that acts on clusters. The command line and Python both call these."""
