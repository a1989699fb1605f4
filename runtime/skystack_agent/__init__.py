"""The agent that runs on each node. Standard library only, Python 3.8 and later.

A client starts a session for the length of one command, and each job has a runner. Whoever changes the queue
also starts the jobs that then fit. A single node has daemons only for autostop and for mounted buckets.
A node among several also runs Ray, and the modules that import Ray run on its own Python.
"""

# Raise VERSION with every released change, so that clients replace older agents and keep newer ones.
VERSION = 4
# Raise PROTOCOL only when an older client could no longer drive this agent.
PROTOCOL = 1
