"""The client's job, which asks the server for its page."""

import os
import time
from urllib.request import urlopen

for seconds_left in reversed(range(300)):
    try:
        page = urlopen(f"http://{os.environ['SERVER']}").read().decode().strip()
        break
    except OSError:
        if not seconds_left:
            raise
        time.sleep(1)
print(f"The server says {page}. Results go to {os.environ['BUCKET']}.")
