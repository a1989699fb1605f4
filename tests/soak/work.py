"""A user's day on one real local node, whose disk is small: edits, launches, waiting jobs, kills and a full disk.

After each step, no line that a job wrote may be missing, and a command that succeeded must have left the node as
declared.
"""

import json
import math
import random
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from skystack_agent import processes
from soak import files
from soak.files import Files
from support.small_disk import on_small_disk
from support.user import User

SEEN = "echo $(cat train.py) $(cat ~/installed) $(cat ~/data/input)"
WRITES = """\
for file in results.csv ~/data/cache lib/checkpoint; do
  mkdir -p "$(dirname "$file")" && echo "$WORD $file" >> "$file" && echo "wrote $WORD $file"
done
rm -f ~/data/scratch
"""


class Work:
    def __init__(self, base, seed):
        self.random, self.user = random.Random(seed), User(base, has_real_pulumi=False, is_quick=True)
        self.counts, self.story, self.written = Counter(), [], []
        # The seconds of the shortest launch so far.
        self.files, self.length = Files(), math.inf

    def run(self, steps):
        return on_small_disk(self.user.own / "local/regions/small.z", lambda: self._run(steps))

    def _run(self, count):
        steps = [self._launch, self._exec, self._queue_up, self._kill_a_launch, self._fill_the_disk]
        try:
            self._launch()
            # Each kind comes at least once.
            for step in [*steps, *self.random.choices(steps, [4, 3, 1, 2, 1], k=count)][:count]:
                self.story.append(step.__name__)
                step()
                self._read_jobs()
                assert not (lost := files.missing(self.user.node_home(), self.written)), f"lost work: {lost}"
                self.counts.update(["work", step.__name__.strip("_").replace("_", " ")])
            self.user.sky("down", "dev", "-y")
        except AssertionError as error:
            error.add_note("\n".join(self.story[-20:]))
            raise
        finally:
            processes.end(self.user.processes, grace=0)
        return self.counts + Counter({"lines that jobs wrote": len(self.written)})

    def _edit(self, fields=("code", "code", "code", "requirements", "data")):
        self.files = replace(self.files, **{self.random.choice(fields): self.random.randint(1, 3)})
        self.files.write(self.user.cwd)
        self.story.append(str(self.files))

    def _task(self, script, **resources):
        self.user.task(
            resources={"infra": "local/small/z", **resources},
            workdir="sky_workdir",
            file_mounts={"~/data": "data"},
            setup="cp requirements.txt ~/installed",
            run=f"WORD={self.random.randbytes(6).hex()}\n{script}",
        )

    def _expected(self):
        return f"code {self.files.code} requirements {self.files.requirements} data {self.files.data}"

    def _launch(self):
        self._edit()
        self._check_launch(code=0)
        self._task(WRITES)
        self.user.sky("exec", "dev", "task.yaml")

    def _check_launch(self, code):
        self._task(SEEN)
        began, done = time.monotonic(), self.user.launch(code=code)
        self.length = min(self.length, time.monotonic() - began)
        if done.returncode:
            assert "no space left" in done.text.lower(), done.text
            self.counts["launches that a full disk refused"] += 1
            return
        assert done.stdout.splitlines()[-1] == self._expected(), f"false success: {done.text}"
        wrong = files.differences(self.user.node_home(), self.files.declared())
        assert not wrong, f"false success: the node has {wrong}"

    def _exec(self):
        self._edit(["code"])
        self._task(f"cat train.py; echo\n{WRITES}")
        assert f"code {self.files.code}" in self.user.sky("exec", "dev", "task.yaml").stdout.splitlines()

    def _queue_up(self):
        gate = self.user.base / "gate"
        gate.unlink(missing_ok=True)
        cpus = self.user.run("nproc").stdout.strip()
        self.user.sky("exec", "dev", "-d", "--cpus", cpus, f"until test -e {gate}; do sleep 0.05; done")
        # Behind a job that has not started, no launch waits in the client.
        self.user.sky("exec", "dev", "-d", "true")
        expected = {}
        for _ in range(3):
            self._edit()
            self._task(f"{SEEN}\n{WRITES}")
            expected[json.loads(self.user.launch("-d", "--json").stdout)["job"]["id"]] = self._expected()
        gate.touch()
        for job, line in expected.items():
            assert line in (said := self.user.sky("logs", "dev", job).stdout).splitlines(), f"other files: {said}"

    def _kill_a_launch(self):
        self._edit(["code", "requirements"])
        self._task(WRITES)
        with self.user.start_launch() as launch:
            with suppress(subprocess.TimeoutExpired):
                launch.wait(self.length * self.random.uniform(0.4, 1.5))
            self.counts["kills"] += launch.poll() is None
            launch.kill()
        while any(status in ("PENDING", "INIT", "SETTING_UP", "RUNNING") for status in self.user.jobs()):
            time.sleep(0.1)
        self._check_launch(code=0)

    def _fill_the_disk(self):
        filler = self.user.json("exec", "dev", "cat /dev/zero > ~/big; seq 100000; exit 3", code=100)["job"]
        assert (filler["status"], filler["exit_code"]) == ("FAILED", 3)
        self._edit()
        self._check_launch(code=None)
        assert not (lost := files.missing(self.user.node_home(), self.written)), f"lost work: {lost}"
        self.user.sky("exec", "dev", "rm ~/big")
        self._check_launch(code=0)

    def _read_jobs(self):
        """Notes the lines that the jobs say they have written."""
        for log in self.user.node_home().glob(".skystack-node/jobs/*/log"):
            said = (line for line in log.read_text().splitlines() if line.startswith("wrote "))
            self.written = [*{*self.written, *(line.removeprefix("wrote ") + "\n" for line in said)}]
