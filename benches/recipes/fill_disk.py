"""Writes distinct blocks until the disk holds ten times what it did, bypassing the page cache."""

import mmap
import os
import shutil

CHUNK = 1 << 20
BLOCK = 4096

chunk = mmap.mmap(-1, CHUNK)
chunk[::BLOCK] = bytes(range(CHUNK // BLOCK))
file = os.open("/filler", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
for number in range(1, 9 * shutil.disk_usage("/").used // CHUNK + 2):
    for position, byte in enumerate(number.to_bytes(4, "little"), start=1):
        chunk[position::BLOCK] = bytes([byte]) * (CHUNK // BLOCK)
    os.write(file, chunk)
