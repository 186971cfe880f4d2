"""Perform a recorded scenario's steps, each on the thread or process that it names."""

import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import multiprocess

import forkmeter
from tests.conformance.compare import compare
from tests.support.metrics import client
from tests.support.processes import DEADLINE

# Shared by all threads. A process has its own copy, and uses only its own entries.
entries = {}
contexts = {}
stacks = defaultdict(set)
asleep = multiprocess.get_context("fork").Semaphore(0)


def _begin(step):
    return forkmeter.entry(
        step["resource"],
        inbound=step.get("type") == "in",
        count=step.get("batch", 1),
        detached=step.get("async", False),
    )


def _enter(step, thread):
    # Sentinel ignores this while a context is active, as the default one is under an open entry.
    if thread not in contexts and not stacks[thread]:
        contexts[thread] = forkmeter.context(step["context"], origin=step.get("origin"))
        contexts[thread].__enter__()


def _leave(step, thread):
    if thread in contexts and not stacks[thread]:
        contexts.pop(thread).__exit__(None, None, None)


def _entry(step, thread):
    try:
        if "under" in step:
            with entries[step["under"]].as_parent():
                entries[step["id"]] = _begin(step)
        else:
            entries[step["id"]] = _begin(step)
            if not step.get("async"):
                stacks[thread].add(step["id"])
    except forkmeter.Blocked as blocked:
        return blocked.kind
    return "pass"


def _error(step, thread):
    entries[step["id"]].fail()


def _exit(step, thread):
    entries[step["id"]].exit()
    for stack in stacks.values():
        stack.discard(step["id"])


def _call(step):
    try:
        with _begin(step) as call:
            if step.get("error"):
                call.fail()
    except forkmeter.Blocked as blocked:
        return blocked.kind
    return "pass"


def _calls(step, thread):
    return [[outcome, len(list(run))] for outcome, run in groupby(_call(step) for _ in range(step["n"]))]


def perform(step):
    operations = {
        "enter": _enter,
        "leave": _leave,
        "entry": _entry,
        "error": _error,
        "exit": _exit,
        "calls": _calls,
    }
    return operations[step["op"]](step, step.get("thread", "main"))


def perform_and_say_when_asleep(step):
    def watch(frame, event, callee):
        if event == "c_call" and callee is time.sleep:
            sys.setprofile(None)
            asleep.release()

    sys.setprofile(watch)
    return perform(step)


class Thread:
    """Has the interface of a child process."""

    def __init__(self, stack):
        self._pool = stack.enter_context(ThreadPoolExecutor(1))

    def begin(self, function, *args):
        self._future = self._pool.submit(function, *args)
        return self

    def has_result(self):
        return self._future.done()

    def result(self):
        return self._future.result(DEADLINE)


def replay(steps, app, new_actor):
    actors, web = defaultdict(new_actor), client(app.name)
    sleepers = []  # when each wakes, its actor and its step

    def advance(until):
        for _, actor, step in sorted(
            (each for each in sleepers if each[0] <= until), key=lambda each: each[0]
        ):
            assert not actor.has_result() or step["wakes"] == app.now_ms, f"{step['id']} was admitted early"
            app.advance(ms=step["wakes"] - app.now_ms)
            assert actor.result() == step["expect"], step["id"]
        sleepers[:] = [each for each in sleepers if each[0] > until]
        app.advance(ms=until - app.now_ms)

    try:
        for number, step in enumerate(steps):
            where = f"step {number}: {step['op']} {step.get('resource') or step.get('path') or ''}"
            if step.get("expect") == "out_of_order":
                return
            if step["op"] == "advance":
                advance(app.now_ms + step["ms"])
            elif step["op"] == "read":
                compare(step, web.get(step["path"]), where)
            elif step["op"] == "rules":
                forkmeter.load_rules(step["type"], step["rules"])
            elif step.get("wait_ms"):
                actor = actors[step.get("thread", "main")]
                actor.begin(perform_and_say_when_asleep, step)
                assert asleep.acquire(timeout=DEADLINE), f"{where} did not queue"
                wakes = app.now_ms + step["wait_ms"]
                sleepers.append((wakes, actor, step | {"wakes": wakes}))
            else:
                outcome = actors[step.get("thread", "main")].begin(perform, step).result()
                assert outcome == step.get("expect"), where
    finally:
        app.advance(seconds=3600)  # lets any sleeper's thread end
        for state in (entries, contexts, stacks):
            state.clear()
