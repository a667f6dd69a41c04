"""A run in a process of its own, to be watched and interfered with."""

import signal
import subprocess
from contextlib import suppress

import psutil
import yaml
from conftest import TESTS, command, wait_for

import raytransfer as rt


class LiveRun:
    def __init__(self, config, out, scratch, *arguments, **options):
        self.out, self.output = out, scratch / "output"
        (scratch / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        self.command = command("run", scratch / "config.yaml", *arguments, "--out", out)
        self.options, self.seen = options, set()
        self.start()

    def start(self):
        with self.output.open("w") as file:
            self.process = psutil.Popen(
                self.command, cwd=TESTS, stdout=file, stderr=subprocess.STDOUT, **self.options
            )

    def children(self):
        with suppress(psutil.NoSuchProcess):
            self.seen.update(self.process.children(recursive=True))
        return [child for child in self.seen if is_alive(child)]

    def until(self, condition):
        def check():
            self.children()
            assert self.process.poll() is None, self.output.read_text()
            return condition()

        return wait_for(check)

    def until_saved(self, loop, step, trial=None):
        """Wait for a checkpoint at `step` or later, and give its metrics."""

        def saved():
            with suppress(rt.InputError):
                run = rt.load_run(self.out)
                table = (run if trial is None else run.trial(trial)).metrics(loop)
                return [table] if len(table) and table.iloc[-1, 0] >= step else None

        return self.until(saved)[0]

    def kill_one(self, title):
        self.until(lambda: titled(self.children(), title))[0].kill()

    def end(self, status=0):
        """Wait for this exit status, and for every process that the run started to go."""
        wait_for(lambda: (self.children(), self.process.poll())[1] is not None, 400)
        assert self.process.returncode == status, self.output.read_text()
        assert "Traceback" not in self.output.read_text()
        wait_for(lambda: not self.children(), 90)
        return self.output.read_text()

    def kill(self):
        """The driver first, then what it leaves, which would take a minute to go by itself."""
        self.children()
        self.process.kill()
        self.abandon()
        self.end(-signal.SIGKILL)

    def resume(self):
        self.start()
        self.end()
        return rt.load_run(self.out)

    def abandon(self):
        for process in (*self.children(), self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def titled(processes, title):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{title}")
    return found
