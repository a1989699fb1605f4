import sys
from os.path import dirname

# Not through PYTHONPATH, which belongs to the test and reaches all that an update starts.
sys.path.append(dirname(dirname(dirname(__file__))))

from support.fake_pulumi.cli import main

main()
