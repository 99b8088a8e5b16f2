"""Does one kind of work in a guest, and prints how many milliseconds each part of it took."""

import mmap
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

MIB = 1 << 20
PAGE = 4096


def timed(work: Callable[[], object]) -> None:
    start = time.monotonic()
    work()
    print((time.monotonic() - start) * 1000)


def touch() -> None:
    with mmap.mmap(-1, 256 * MIB, mmap.MAP_PRIVATE) as memory:
        memory[::PAGE] = b"x" * (len(memory) // PAGE)


def memory() -> None:
    timed(touch)
    timed(touch)


def files() -> None:
    Path("/proc/sys/vm/drop_caches").write_text("3")
    timed(lambda: subprocess.run("find /usr -type f -exec cat {} + >/dev/null", shell=True, check=True))


def random_reads() -> None:
    """Reads 2,000 blocks of the large files under /usr, one at a time and past the page cache."""
    paths = subprocess.check_output("find /usr/bin /usr/lib/x86_64-linux-gnu -maxdepth 1 -type f -size +1M", shell=True)
    large = [os.open(path, os.O_RDONLY | os.O_DIRECT) for path in sorted(paths.split())]
    blocks = [(file, offset) for file in large for offset in range(0, os.fstat(file).st_size, PAGE)]
    chosen = random.Random(1).sample(blocks, 2000)
    buffer = mmap.mmap(-1, PAGE)
    timed(lambda: [os.preadv(file, [buffer], offset) for file, offset in chosen])


def synced_writes() -> None:
    """Appends 300 blocks to a file, and syncs each."""
    file = os.open("/var/tmp/synced", os.O_WRONLY | os.O_CREAT | os.O_DSYNC)
    block = os.urandom(PAGE)
    timed(lambda: [os.write(file, block) for _ in range(300)])


def pytest() -> None:
    for _ in range(2):
        timed(lambda: subprocess.run(["python3", "-m", "pytest", "-q"], stdout=subprocess.DEVNULL, check=True))


def tcp() -> None:
    """Sends 128 MiB to the server in the arguments, which then sends as much back."""
    buffer = bytearray(os.urandom(MIB))
    with socket.create_connection((sys.argv[2], int(sys.argv[3]))) as server:

        def upload() -> None:
            for _ in range(128):
                server.sendall(buffer)
            server.shutdown(socket.SHUT_WR)
            server.recv(1)

        def download() -> None:
            received = 1
            while count := server.recv_into(buffer):
                received += count
            assert received == 128 * MIB

        timed(upload)
        timed(download)


{work.__name__: work for work in [memory, files, random_reads, synced_writes, pytest, tcp]}[sys.argv[1]]()
