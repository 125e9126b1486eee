"""Read a growing file, plain or made of zstd frames, as blocks of plain bytes."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import zstandard

from cvp_exporter.sources.problems import MAX_FRAME_BYTES, Problem, ProblemKind, Report

MAGIC = b"\x28\xb5\x2f\xfd"
SKIPPABLE_MAGIC = b"\x2a\x4d\x18"  # follows one byte from 0x50 to 0x5f; pzstd writes such frames
WINDOW_BYTES = 128 << 10  # read at once: one block then takes a few milliseconds to fold
PLAIN_WINDOWS = 4  # of a plain file hold about as much as one of a compressed file
BLOCK_BYTES = 4 << 20
ANCHOR_BYTES = 1024  # compared at a file's start, and just before the offset

# Bytes in a frame's header, by its descriptor byte (RFC 8878, section 3.1.1.1).
_HEADER_BYTES = [5 + (not d & 32) + (0, 1, 2, 4)[d & 3] + (d >> 5 & 1, 2, 4, 8)[d >> 6] for d in range(256)]
_SEAL = b"\0\xff end of the frames \xff\0"
_SEAL_FRAME = zstandard.ZstdCompressor(write_checksum=True).compress(_SEAL)


class _Workspace(threading.local):
    """Allocating these for each block would cost a fifth as much as decompressing it."""

    def __init__(self) -> None:
        self.zstd = zstandard.ZstdDecompressor()
        self.buffer = memoryview(bytearray(BLOCK_BYTES + 1))


_workspace = _Workspace()


class FileRewrittenError(Exception):
    """Bytes that were already read have changed, so the file must be read again from its start."""


def frame_ends(data: bytes, at: int = 0) -> list[int]:
    """Where each of the complete frames from `at` on ends, found by stepping over their block headers."""
    ends: list[int] = []
    size = len(data)
    with suppress(IndexError):
        while True:
            if data.startswith(MAGIC, at):
                descriptor = data[at + 4]
                at += _HEADER_BYTES[descriptor]
                block = 0
                while not block & 1:
                    block = data[at] | data[at + 1] << 8 | data[at + 2] << 16
                    at += 4 if block & 6 == 2 else 3 + (block >> 3)
                at += descriptor & 4
            elif data.startswith(SKIPPABLE_MAGIC, at + 1):
                at += 8 + int.from_bytes(data[at + 4 : at + 8], "little")
            else:
                break
            if at > size:
                break
            ends.append(at)
    return ends


def is_compressed(start: bytes) -> bool:
    return start.startswith(MAGIC) or start.startswith(SKIPPABLE_MAGIC, 1)


def inflate(frames: bytes) -> bytes | None:
    """The content of whole frames, or None if it is more than one block.

    zstandard takes many frames in one call, which is twice as fast as one by one, but then it does not say whether
    the last was cut short. A frame of our own behind them comes out only if it was not.
    """
    stream = _workspace.zstd.stream_reader(frames + _SEAL_FRAME, read_across_frames=True)
    buffer, size = _workspace.buffer, 0
    while count := stream.readinto(buffer[size : BLOCK_BYTES + 1]):
        if (size := size + count) > BLOCK_BYTES:
            return None
    if buffer[max(size - len(_SEAL), 0) : size] != _SEAL:
        raise zstandard.ZstdError("a frame is cut short")
    return buffer[: size - len(_SEAL)].tobytes()


class BlockReader:
    """Hands out each byte of content once. It holds no descriptor between calls, and never buffers a torn frame."""

    def __init__(self, path: str, report: Report, window_bytes: int = WINDOW_BYTES) -> None:
        self.offset = 0
        self.end = 1 << 62  # no block starts at or past this offset
        self._window_bytes = window_bytes
        self._path = path
        self._report = report
        self._head = b""  # to notice a header that was replaced
        self._anchor = b""  # the bytes just before the offset, to notice a truncation even after the file regrew
        self._expected: bytes | None = None  # the digest of both, after `seek`
        self._backlog: Iterator[bytes] | None = None

    def bookmark(self) -> tuple[int, bytes] | None:
        """What `seek` needs to go on after the last block; None in the middle of a backlog. It holds no text."""
        return None if self._backlog is not None else (self.offset, self._expected or _digest(self._head, self._anchor))

    def seek(self, offset: int, anchor: bytes) -> None:
        """The next `read` raises FileRewrittenError unless the file still holds what it held at the bookmark."""
        self.offset, self._expected, self._backlog = offset, anchor, None

    def read(self) -> bytes | None:
        """The next block, or None when nothing complete is left."""
        if self._backlog is not None:
            if (block := next(self._backlog, None)) is None:
                self._backlog = None
            return block or b""
        with open(self._path, "rb", buffering=0, opener=_open_without_waiting) as file:
            if self.offset:
                self._check(file)
            window_bytes = self._window_bytes * (PLAIN_WINDOWS if self.offset and not is_compressed(self._head) else 1)
            data = file.read(max(min(window_bytes, self.end - self.offset), 0)) or b""
            if not data or self.offset + len(data) < len(MAGIC):
                return None
            if is_compressed(self._head if self.offset else data):
                return self._unframe(data, file)
            return self._take(data, data.rfind(b"\n") + 1 or len(data))

    def _check(self, file: BinaryIO) -> None:
        """Leaves the file at the offset."""
        size = min(self.offset, ANCHOR_BYTES)
        head = file.read(size)
        file.seek(self.offset - size)
        anchor = file.read(size)
        if self._expected is not None and self._expected == _digest(head, anchor):
            self._head, self._anchor, self._expected = head, anchor, None
        elif self._expected is not None or head != self._head or anchor != self._anchor:
            raise FileRewrittenError

    def _take(self, data: bytes, size: int) -> bytes:
        if self.offset < ANCHOR_BYTES:
            self._head += data[: min(size, ANCHOR_BYTES - self.offset)]
        self.offset += size
        self._anchor = (self._anchor + data[max(0, size - ANCHOR_BYTES) : size])[-ANCHOR_BYTES:]
        return data[:size]

    def _unframe(self, data: bytes, file: BinaryIO) -> bytes | None:
        last = max(data.rfind(MAGIC), 0)
        end = max(frame_ends(data, last), default=last)
        with suppress(zstandard.ZstdError):
            if end and (block := inflate(frames := data[:end])) is not None:
                self._take(frames, end)
                return block
        # The next frame is torn, large or damaged.
        while not (ends := frame_ends(data)):
            if not is_compressed(data) or len(data) > MAX_FRAME_BYTES or not (more := file.read(len(data))):
                return self._skip_damage(data)
            data += more
        self._backlog = self._one_by_one(data, ends)
        return b""

    def _skip_damage(self, data: bytes) -> bytes | None:
        """No complete frame starts here. That is a torn tail, unless a good frame follows."""
        at = data.find(MAGIC, 1)
        while at > 0 and not frame_ends(data, at):
            at = data.find(MAGIC, at + 1)
        if at < 0:
            if is_compressed(data) or len(data) < len(MAGIC):
                return None
            # Stay put in a short tail of garbage: dsh cuts it off when the session is resumed.
            at = len(data) // 2 if len(data) >= WINDOW_BYTES else 0
        self._problem(ProblemKind.CORRUPT_FRAME, f"no zstd frame can be read at byte {self.offset}")
        self._take(data, at)
        return b"\n" if at else None

    def _one_by_one(self, frames: bytes, ends: list[int]) -> Iterator[bytes]:
        """Check each frame to its checksum before giving out any of it, so that damage costs only that frame."""
        offset = self.offset
        for start, end in zip([0, *ends], ends, strict=False):
            frame = frames[start:end]
            try:
                if (block := inflate(frame)) is not None:
                    self._take(frame, len(frame))
                    yield block
                    continue
                size = 0
                for block in _stream(frame):
                    if (size := size + len(block)) > MAX_FRAME_BYTES:
                        cause = f"the frame at byte {offset + start} is over the limit of {MAX_FRAME_BYTES >> 20} MiB"
                        self._problem(ProblemKind.FRAME_TOO_LARGE, cause)
                        break
                    yield b""  # the caller may have other sessions to serve
                else:
                    yield from _stream(frame)
            except zstandard.ZstdError as error:
                self._problem(ProblemKind.CORRUPT_FRAME, f"the frame at byte {offset + start} is corrupt ({error})")
                # A damaged length can make one frame swallow the good ones behind it.
                if (inner := frame.find(MAGIC, 1)) > 0:
                    self._take(frame, inner)
                    return
            self._take(frame, len(frame))

    def _problem(self, kind: ProblemKind, cause: str) -> None:
        self._report(Problem(self._path, kind, cause))


def bytes_before(path: str, end: int, count: int) -> bytes:
    """Up to `count` of them. Start-up does this for thousands of logs, and a file object would take twice as long."""
    descriptor = _open_without_waiting(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        return os.read(descriptor, end - os.lseek(descriptor, max(0, end - count), os.SEEK_SET))
    finally:
        os.close(descriptor)


def _digest(head: bytes, anchor: bytes) -> bytes:
    return hashlib.blake2b(head + anchor, digest_size=12).digest()


def _stream(frame: bytes) -> Iterator[bytes]:
    # Its own decompressor: other logs are read while this stream is under way.
    return zstandard.ZstdDecompressor().read_to_iter(frame, write_size=BLOCK_BYTES // 4)


def _open_without_waiting(path: str, flags: int) -> int:
    """A named pipe in a log's place must not hang the reader."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
