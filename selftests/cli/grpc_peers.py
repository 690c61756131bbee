# SPDX-License-Identifier: GPL-2.0
"""A gRPC server, and clients for it. Messages are plain bytes, so nothing has to be generated.

    grpc_peers.py server [PEM]           prints its port
    grpc_peers.py CLIENT HOST:PORT [CA]  fails if what it expects does not happen
"""
import queue
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
METADATA = (("x-text", "a b"), ("x-bytes-bin", b"\0\xff\r\n"))
DETAILS = "no such thing: café, 100%"


def serve(pem=None):
    ended = queue.Queue()

    def echo(request, context):
        own = [pair for pair in context.invocation_metadata() if pair.key.startswith("x-")]
        context.send_initial_metadata(own)
        context.set_trailing_metadata(own)
        return request

    def fail(request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, DETAILS)

    def fail_later(request, context):
        yield request
        fail(request, context)

    def hang(request, context):
        over = threading.Event()
        if context.add_callback(over.set):
            over.wait()

    def hold(request, context):
        context.add_callback(lambda: ended.put(request))
        yield request
        hang(request, context)

    unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
    methods = {
        "Echo": unary(echo),
        "Fail": unary(fail),
        "Hang": unary(hang),
        "Ended": unary(lambda request, context: ended.get()),
        "Remaining": unary(lambda request, context: b"%f" % context.time_remaining()),
        "FailLater": streaming(fail_later),
        "Hold": streaming(hold),
        "Count": streaming(lambda request, context: (b"%d" % i for i in range(int(request)))),
        "Join": grpc.stream_unary_rpc_method_handler(lambda requests, context: b"".join(requests)),
        "FailEarly": grpc.stream_unary_rpc_method_handler(fail),
        "Converse": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("T", methods)], options=OPTIONS)
    if pem:
        key = Path(pem).read_bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, key)]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def expect_status(call, code, details=None):
    assert call.code() == code and details in (None, call.details()), (call.code(), call.details())


def unary(channel):
    reply, call = channel.unary_unary("/T/Echo").with_call(b"hello", metadata=METADATA)
    assert reply == b"hello"
    assert set(METADATA) <= set(call.initial_metadata()), call.initial_metadata()
    assert set(METADATA) <= set(call.trailing_metadata()), call.trailing_metadata()


def large(channel):
    message = random.Random(1).randbytes(12 << 20)
    assert channel.unary_unary("/T/Echo")(message) == message


def streams(channel):
    numbers = [b"%d" % i for i in range(300)]
    assert list(channel.unary_stream("/T/Count")(b"300")) == numbers
    assert channel.stream_unary("/T/Join")(iter(numbers)) == b"".join(numbers)


def conversation(channel):
    """Each message is sent only when the one before has come back."""
    requests = queue.Queue()
    replies = channel.stream_stream("/T/Converse")(iter(requests.get, None))
    for message in (b"one", b"", b"three" * 20000):
        requests.put(message)
        assert next(replies) == message
    requests.put(None)
    assert not list(replies)


def errors(channel):
    expect_status(channel.unary_unary("/T/Fail").future(b""), grpc.StatusCode.NOT_FOUND, DETAILS)
    expect_status(channel.unary_unary("/T/Absent").future(b""), grpc.StatusCode.UNIMPLEMENTED)
    replies = channel.unary_stream("/T/FailLater")(b"first")
    assert next(replies) == b"first"
    expect_status(replies, grpc.StatusCode.NOT_FOUND, DETAILS)


def early_error(channel):
    """The client never ends its side."""
    requests = queue.Queue()
    call = channel.stream_unary("/T/FailEarly").future(iter(requests.get, None))
    expect_status(call, grpc.StatusCode.NOT_FOUND, DETAILS)


def deadline(channel):
    assert 0 < float(channel.unary_unary("/T/Remaining")(b"", timeout=1000)) < 2000
    expect_status(channel.unary_unary("/T/Hang").future(b"", timeout=0.05), grpc.StatusCode.DEADLINE_EXCEEDED)
    unary(channel)


def cancel(channel):
    replies = channel.unary_stream("/T/Hold")(b"held")
    assert next(replies) == b"held"
    replies.cancel()
    assert channel.unary_unary("/T/Ended")(b"") == b"held"


def unavailable(channel):
    expect_status(channel.unary_unary("/T/Echo").future(b""), grpc.StatusCode.UNAVAILABLE)


def connect(address, ca=None):
    if ca:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(ca).read_bytes()), OPTIONS)
    return grpc.insecure_channel(address, OPTIONS)


if sys.argv[1] == "server":
    serve(*sys.argv[2:])
else:
    with connect(*sys.argv[2:]) as opened:
        globals()[sys.argv[1]](opened)
