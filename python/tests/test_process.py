"""How a program begins and ends."""

import datetime
import math
import signal
import sys
import threading
import types

import numpy as np
import pytest

import antiphon

JOIN = """
import sys, numpy as np, antiphon
def join(rank):
    port = int(sys.argv[1])
    return antiphon.launch(rank=rank, world_size=2, master_address="127.0.0.1", master_port=port)
"""


def test_the_package_does_not_import_torch(start):
    program = start("import sys, antiphon; antiphon.launch(); print('torch' in sys.modules)")
    assert program.communicate() == ("False\n", "")


@pytest.mark.parametrize(
    "wait",
    [
        "join(0)",
        "join(1)",
        "antiphon.launch(rank=0, world_size=2, store=Store())",
        "world.recv_message(0).result()",
        "world.recv_message(0).then(print).wait()",
        "asyncio.run(asyncio.wait_for(world.recv_message(0), 100))",
    ],
)
def test_ctrl_c_ends_any_wait(start, free_port, wait):
    program = start(
        JOIN
        + f"""
import asyncio, signal, threading, warnings
signal.signal(signal.SIGINT, signal.default_int_handler)
# This warning would follow the traceback if the signal came before asyncio had started its task.
warnings.filterwarnings("ignore", "coroutine 'wait_for' was never awaited")
class Store(dict):
    def insert(self, key, value):
        return self.setdefault(key, value) is value
world = antiphon.launch().world
threading.Timer(0.1, print, ["waiting"]).start()
{wait}
""",
        free_port,
    )
    assert program.stdout.readline() == "waiting\n"
    program.send_signal(signal.SIGINT)
    assert program.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert program.returncode == -signal.SIGINT


def test_a_program_that_closes_nothing_exits_cleanly_and_delivers(start, free_port):
    sender = start(
        JOIN
        + """
import threading
world = join(1).world
alone, stuck = world.subgroup([1]).result(), lambda bucket: world.recv_message(1, 8)
reducer = antiphon.GradientReducer.create(alone, {"w": np.ones(9)}, hook=stuck).result()
reducer.mark_ready("w")
step = reducer.finish_step()
pending = world.recv(np.ones(5), 0).then_result(lambda _: print("continued"))
def keep_waiting():
    while True:
        try:
            world.recv_message(1, 9).wait(0.001)
        except antiphon.Error:
            pass
threading.Thread(target=keep_waiting, daemon=True).start()
world.send(np.arange(1_000_000), 0)
""",
        free_port,
    )
    with antiphon.launch(
        rank=0, world_size=2, master_address="127.0.0.1", master_port=free_port
    ) as runtime:
        assert runtime.world.recv_message(1).result().data[-1] == 999_999
        assert sender.communicate(timeout=60) == ("continued\n", "")
        assert sender.returncode == 0
        with pytest.raises(antiphon.PeerLeftError):
            runtime.world.barrier().wait()
    with pytest.raises(antiphon.ShutdownError):
        runtime.world.barrier().wait()


@pytest.mark.parametrize(
    ("ending", "has_failed"),
    [
        ("raise KeyError", True),
        ("with runtime: sys.exit(3)", True),
        ("try: raise KeyError\nfinally: runtime.shutdown()", True),
        ("runtime.shutdown(failed=True)", True),
        ("with runtime: sys.exit(0)", False),
        ("try: raise KeyError\nexcept KeyError: pass", False),
    ],
)
def test_a_stream_fails_after_the_last_message_of_a_failed_rank(
    start, free_port, ending, has_failed
):
    start(JOIN + "runtime = join(1)\nruntime.world.send(b'last', 0).wait()\n" + ending, free_port)
    with antiphon.launch(
        rank=0, world_size=2, master_address="127.0.0.1", master_port=free_port
    ) as runtime:
        stream = runtime.world.recv_stream(1)
        assert bytes(stream.next().result().data) == b"last"
        if has_failed:
            with pytest.raises(antiphon.PeerLostError, match="rank 1 has failed"):
                stream.next().result()
        else:
            assert stream.next().result() is None


def test_a_killed_rank_is_named_and_the_rest_shrinks(start, free_port):
    victim = start(
        JOIN + "world = join(1).world; world.barrier().wait(); world.recv_message(0).wait()",
        free_port,
    )
    with antiphon.launch(
        rank=0, world_size=2, master_address="127.0.0.1", master_port=free_port
    ) as runtime:
        world = runtime.world
        world.barrier().wait()
        victim.kill()
        with pytest.raises(antiphon.PeerLostError) as caught:
            world.all_reduce(np.ones(1)).wait()
        assert caught.value.ranks == (1,)
        lost = world.next_lost_rank().result()
        assert (lost.rank, lost.exited) == (1, True)
        assert world.shrink().result().size == 1


def test_a_forked_child_can_launch_and_leaves_its_parents_runtime_alone(start):
    program = start("""
        import os, sys, warnings, numpy as np, antiphon
        warnings.simplefilter("ignore", DeprecationWarning)
        world = antiphon.launch().world
        if os.fork() == 0:
            sys.exit(antiphon.launch().world.barrier().then(lambda _: 7).result())
        print(os.waitstatus_to_exitcode(os.wait()[1]), world.barrier().then(str).result())
    """)
    assert program.communicate(timeout=60) == ("7 None\n", "")


def test_ranks_can_meet_at_a_store_whose_exceptions_come_through():
    class Store(dict):
        def insert(self, key, value):
            return self.setdefault(key, value) is value

    def run(rank):
        with antiphon.launch(rank=rank, world_size=2, store=store) as runtime:
            sums.append(runtime.world.all_reduce(np.ones(1)).result())

    store, sums = Store(), []
    other = threading.Thread(target=run, args=(1,))
    other.start()
    run(0)
    other.join()
    assert sums == [2, 2]
    with pytest.raises(AttributeError, match="insert"):
        antiphon.launch(rank=0, world_size=2, store={})


@pytest.mark.parametrize(
    "option",
    [
        {"transport": "pigeon"},
        {"log_level": 1},
        {"inline_bytes": -1},
        {"backlog_bytes": 1.5},
        {"rank": 0},
        {"master_port": "29500"},
        {"timeout": math.nan},
        {"timeout": -1},
        {"launch_timeout": 0},
        {"shutdown_timeout": -1},
        {"heartbeat_timeout": "5"},
        {"tls": "no"},
        {"trace_directory": "a\0b"},
        {"trace_directory": False},
        {"job_name": "\ud800"},
        {"secret": 1234},
        {"comm": "world"},
    ],
    ids=ascii,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(antiphon.Error, match=next(iter(option))) as caught:
        antiphon.launch(**option)
    assert isinstance(caught.value, antiphon.InvalidArgumentError) or "comm" in option


def test_options_are_taken_in_any_plain_form(tmp_path):
    folder = tmp_path / "traces\udcff"
    with antiphon.launch(
        transport=" TCP",
        log_level="Off",
        timeout=datetime.timedelta(minutes=1),
        heartbeat_timeout=math.inf,
        inline_bytes=np.int64(1024),
        tls=0,
        trace_directory=folder,
    ) as runtime:
        runtime.world.barrier().wait()
    assert len(list(folder.iterdir())) == 1


def test_a_communicator_of_another_mpi_is_refused_with_both_names(monkeypatch):
    own = antiphon.build_info()["MPI"]
    if not own.startswith("Open MPI"):
        pytest.skip("it needs a build with Open MPI")

    class Intracomm:
        def py2f(self):
            return 0x44000000

    for other in "MPICH Version:\t5.0.0\nMPICH Release date", "Open MPI v9.9.9, package":
        mpi4py = types.SimpleNamespace(
            Get_library_version=lambda other=other: other,
            Is_initialized=lambda: True,
            Is_finalized=lambda: False,
        )
        monkeypatch.setitem(sys.modules, "mpi4py.MPI", mpi4py)
        with pytest.raises(antiphon.Error, match=r"(MPICH Version: 5.0.0|v9.9.9), .*Open MPI \d"):
            antiphon.launch(comm=Intracomm())


def test_the_interpreter_exits_quietly_while_daemon_threads_wait(start):
    text = """
        import asyncio, threading, numpy as np, antiphon
        world = antiphon.launch().world
        def keep_sending():
            while True:
                world.send(np.ones((3, 2)).T, 0, 1).wait()
                world.recv_message(0, 1).wait()
        waits = [
            lambda: world.recv(np.ones(1), 0).wait(),
            lambda: world.recv_message(0).then(print).result(),
            lambda: list(world.recv_stream(0)),
            lambda: asyncio.run(asyncio.wait_for(world.recv_message(0), 100)),
            keep_sending,
        ]
        for wait in waits * 4:
            threading.Thread(target=wait, daemon=True).start()
    """
    for _ in range(2):
        for program in [start(text) for _ in range(3)]:
            assert program.communicate(timeout=60) == ("", "")
            assert program.returncode == 0


def test_a_daemon_threads_send_during_the_exit_gives_no_warning(start):
    text = """
        import threading, antiphon
        world = antiphon.launch().world
        has_shut_down, has_sent = threading.Event(), threading.Event()
        def send_late():
            has_shut_down.wait()
            sent = world.send(b"late", 0)
            has_sent.set()
            threading.Event().wait()  # As if the exit came before this thread's `sent.wait()`.
        threading.Thread(target=send_late, daemon=True).start()
        # The exit waits for this continuation, which runs when the shutdown fails the receive.
        kept = world.recv_message(0).then_result(lambda _: (has_shut_down.set(), has_sent.wait()))
    """
    assert start(text).communicate(timeout=60) == ("", "")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_an_exception_in_a_multiprocessing_child_fails_the_stream(start, free_port, method):
    child = JOIN + "join(1).world.send(b'last', 0).wait(); raise ValueError"
    program = start(
        JOIN
        + f"""
import multiprocessing
multiprocessing.get_context({method!r}).Process(target=exec, args=({child!r}, {{}})).start()
try:
    for message in join(0).world.recv_stream(1):
        print(bytes(message.data))
except antiphon.PeerLostError as error:
    print("rank 1 has failed" in str(error))
""",
        free_port,
    )
    assert program.communicate(timeout=60)[0] == "b'last'\nTrue\n"
