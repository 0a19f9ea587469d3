"""Compresses each event by itself, against a dictionary of what events have in common."""

import threading

import zstandard

DICTIONARY = (
    b'{"seq":1,"time":1800000000.0,"type":"finding.opened","data":{"id":"f1","observer":"syntax",'
    b'"layer":"immediate","track":"main","sighting":{"rule":"failed","path":"tests/test_",'
    b'"symbol":"","gist":"","source":"","rank":1,"subject":"","line":1,'
    b'"message":"AssertionError: assert ","detail":"","severity":"high","related":[],"hung":false,'
    b'"check":"","score":null,"advice":false,"hides":[]},"state":"open","absent_at":1,"seen_at":2,'
    b'"closed_at":null,"opened":1800000000.0,"closed":null,"in_progress":false,"witnessed":true,'
    b'"replayed":true,"guess":null,"verdict":"confirmed","causes":[{"action":"a1",'
    b'"confidence":0.99,"mechanism":"changed ","chain":[""],"terms":{"recency":1.0,"scope":1,'
    b'"fit":0.2,"history":0.0}}],"experiments":[{"snapshot":2,"without":[],"only":[],'
    b'"presence":"present","runs":1,"note":""}],"note":"","accepted":"","advice":false}}'
    b'{"type":"signal.raised","data":{"id":"g1","causes":["a1"],"verdict":"estimated",'
    b'"findings":["f1"],"count":1,"urgency":"high","response":"undo","text":"","cleared":false,'
    b'"kind":"findings","subject":"","confidence":0.99,"layers":["short-term"],"advice":false,'
    b'"size":0,"misses":[]}}'
    b'{"type":"feedback.sent","data":{"session":"s1","action":"a1","findings":["f1"],'
    b'"blamed":["a1"],"signals":[],"text":"Knockon: "}}'
    b'{"type":"session.began","data":{"id":"s1","host":"claude","key":"","parent":null,"pid":null,'
    b'"track":"main","baseline":1,"first_action":1,"started":1800000000.0,"ended":null,'
    b'"intent":"","model":"","unattended":false,"fail_on":"low","outcome":null,"sent_back":0,'
    b'"conceded":[],"tolerated":0,"stopping":false,"prompt":null}}'
    b'{"type":"authorship.noted","data":{"snapshot":2,"actions":["a1"],"manner":"action",'
    b'"undoes":null,"also_undoes":[],"repository":"",'
    b'"folder":"","began":1800000000.0,"commit":"",'
    b'"commit_after":"","git_moved":false,"files":[{"path":"","before":"","after":"","length":1,'
    b'"splices":[{"start":1,"removed":1,"added":"","above":"","below":""}],"carries":[],'
    b'"repeated":""}]}}'
    b'{"type":"prediction.reviewed","data":{"id":"r1","action":"a1","chance":0.0,"harmed":false,'
    b'"features":["reads"],"kind":"","usage":{"duration_s":0.0,"cpu_s":null,"max_rss_mb":null},'
    b'"misses":[],"revised":false}}'
    b'{"type":"observer.finished","data":{"observer":"pytest","track":"main","origin":1,'
    b'"snapshot":2,"status":"complete","note":"","tool":"","measures":[["tests",1],["passed",1],'
    b'["failed",0],["duration_s",0.0]],"projections":[],"complete_at":2,"unchecked":[],'
    b'"withheld":0,"had_tests":false,"baseline":""}}'
    b'{"type":"snapshot.taken","data":{"id":2,"track":"main","parent":1,"actions":["a1"],'
    b'"arrival":null,"changes":[{"path":"src/","before":{"kind":"file","blob":"","mode":420,'
    b'"size":1,"reason":""},"after":{"kind":"file","blob":"","mode":420,"size":1,"reason":""}}],'
    b'"manifest":"","packages":[],"git":{"repository":"","commit":"","reflog":0,"merging":"",'
    b'"merged_tree":"","submodules":""},"lost":[]}}'
    b'{"type":"action.ended","data":{"tool":"external","paths":null,"after":2,"changed":[""],'
    b'"changed_count":1,"ambiguous_with":[],"arrival":null,"packages":[],"unprotected":"",'
    b'"result":"ok","exit_code":0,"undoes":null,"also_undoes":[],"prediction":null,"plan":null}}'
    b'{"seq":1,"time":1800000000.0,"type":"action.began","data":{"id":"a1","session":"s1",'
    b'"track":"main","call":"","agent":"","model":"","tool":"Bash",'
    b'"input":"{\\"file_path\\": \\"","input_blob":"","intent":"","paths":[],"pid":null,'
    b'"within":null,"background":false,"repository":"https://github.com/","commit":"","before":1,'
    b'"after":null,"changed":[],"changed_count":0,"ambiguous_with":[],"arrival":null,'
    b'"packages":[],"unprotected":"","result":"running","exit_code":null,"output":"",'
    b'"output_blob":"","started":1800000000.0,"duration_s":null,"cpu_s":null,"max_rss_mb":null,'
    b'"parents":[],"undoes":null,"also_undoes":[],'
    b'"prediction":{"decision":"allow","reason":"It changes ,'
    b' and nothing in it is seen to do lasting harm.","reversible":true,"chance":0.0,'
    b'"reasons":["No test imports what it changes."],"files":[],"exact":true,"dependents":[],'
    b'"dependent_count":0,"tests":[],"test_count":0,"findings":[],"usage":{"duration_s":null,'
    b'"cpu_s":null,"max_rss_mb":null},"kind":"edit","features":["writes","unseen-edit","path:",'
    b'"tests:0"]},"plan":null,"step":null,"merges":null,"tokens":null,"identity":"","answer":"",'
    b'"polls":false,"prompt":null,"head_moves":[]}}'
)
"""Part of format 2: with any other bytes here, stored events cannot be read."""


class _Codec(threading.local):
    """One thread's compressor and decompressor. Zstandard's contexts cannot be shared."""

    def __init__(self) -> None:
        dictionary = zstandard.ZstdCompressionDict(DICTIONARY, zstandard.DICT_TYPE_RAWCONTENT)
        self.compressor = zstandard.ZstdCompressor(dict_data=dictionary)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=dictionary)


_codec = _Codec()


def compress(content: bytes) -> bytes:
    return _codec.compressor.compress(content)


def is_compressed(stored: bytes) -> bool:
    """A fleet, and a log in format 1, hold plain JSON."""
    return stored.startswith(zstandard.FRAME_HEADER)


def decompress(stored: bytes) -> bytes:
    """An event's JSON, however it is stored. Raises `ValueError`."""
    try:
        return _codec.decompressor.decompress(stored) if is_compressed(stored) else stored
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
