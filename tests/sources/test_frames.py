import os
from random import Random

import pytest
import zstandard

from cvp_exporter.sources.frames import BlockReader, FileRewrittenError

LINES = [b"%d SECRET %s\n" % (n, Random(n).randbytes(200).hex().encode()) for n in range(40)]
both_forms = pytest.mark.parametrize("pack", [bytes, zstandard.compress], ids=["plain", "zstd"])


def rest(reader):
    return b"".join(iter(reader.read, None))


def other(line):
    return line.replace(b"SECRET", b"secret")


@both_forms
@pytest.mark.parametrize(
    "rewritten",
    [LINES[:-1], [], [other(LINES[0]), *LINES[1:]], [*LINES[:-1], other(LINES[-1])], [*LINES[1:], *LINES]],
    ids=["cut back", "emptied", "other header", "other last line", "regrown"],
)
def test_a_rewrite_of_what_was_read_is_noticed_also_from_a_bookmark(tmp_path, pack, rewritten):
    (path := tmp_path / "log").write_bytes(b"".join(map(pack, LINES)))
    reader, later = BlockReader(str(path), pytest.fail), BlockReader(str(path), pytest.fail)
    assert rest(reader) == b"".join(LINES)
    later.seek(*reader.bookmark())
    path.write_bytes(b"".join(map(pack, rewritten)))
    for each in reader, later:
        with pytest.raises(FileRewrittenError):
            each.read()


@both_forms
@pytest.mark.parametrize("window_bytes", [100, 3000])
def test_reading_goes_on_from_any_bookmark_which_holds_no_text(tmp_path, pack, window_bytes):
    (path := tmp_path / "log").write_bytes(b"".join(map(pack, LINES)))
    reader, seen, taken = BlockReader(str(path), pytest.fail, window_bytes), b"", 0
    for block in iter(reader.read, None):
        seen += block
        if (bookmark := reader.bookmark()) is not None:
            (later := BlockReader(str(path), pytest.fail)).seek(*bookmark)
            assert seen + rest(later) == b"".join(LINES)
            assert len(bookmark[1]) == 12
            taken += 1
    assert taken > 2


@both_forms
def test_a_torn_tail_that_is_cut_off_and_a_file_that_is_replaced_by_a_longer_copy_repeat_nothing(tmp_path, pack):
    whole = b"".join(map(pack, LINES[:20]))
    (path := tmp_path / "log").write_bytes(whole + pack(other(LINES[20]))[:50])
    first = (reader := BlockReader(str(path), pytest.fail)).read()
    (copy := tmp_path / "copy").write_bytes(b"".join(map(pack, LINES)))
    os.replace(copy, path)
    assert first + rest(reader) == b"".join(LINES)
