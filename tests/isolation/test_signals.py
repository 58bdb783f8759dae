import signal
import subprocess
import sys

# The interrupt comes from the new thread, before its event loop has started.
PROGRAM = """
import os, signal, time
import anyio.from_thread
from crawler.isolation.signals import loop_in_thread

run = anyio.from_thread.run_eventloop

def interrupted(*arguments, **options):
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.05)
    return run(*arguments, **options)

anyio.from_thread.run_eventloop = interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
with loop_in_thread():
    time.sleep(60)
"""


def test_an_interrupt_while_a_loop_starts_in_its_thread_ends_the_program():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=30)
    assert done.returncode == -signal.SIGINT
