"""The state names things by digests: they are short, and hold no path."""

import os
from hashlib import blake2b


def digest(path: str) -> str:
    return blake2b(os.fsencode(path), digest_size=10).hexdigest()


def row_id(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)
