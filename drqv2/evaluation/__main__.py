"""The program of an evaluation process. `Worker` starts it, and exchanges pickles with it over a socket."""

import logging
import os
import pickle
import socket
import traceback
from contextlib import suppress
from logging.handlers import BufferingHandler

from drqv2.errors import UserError
from drqv2.evaluation.player import Player
from replay.system.children import become_child


def main() -> None:
    connection = socket.socket(fileno=int(become_child()))
    connection.set_inheritable(False)
    os.dup2(2, 1)  # nobody reads the pipe on standard output, so an agent that prints would fill it
    records = BufferingHandler(capacity=1000)
    logging.getLogger("drqv2").addHandler(records)
    logging.getLogger("drqv2").propagate = False

    messages = connection.makefile("rb")
    device, force_device, pickled_setup = pickle.load(messages)
    player, setup = Player(device, force_device), None
    with suppress(Exception):  # the first episode will try again, and report the error
        player.prepare(setup := pickle.loads(pickled_setup))

    while True:
        new_setup, evaluation, request, number = pickle.load(messages)
        if new_setup:
            pickled_setup, setup = new_setup, None
        episode, error = None, None
        try:
            player.prepare(setup := setup or pickle.loads(pickled_setup))
            episode = player.play(evaluation, request, number, check=lambda: None)
        except Exception as raised:
            error = _picklable(raised)
        connection.sendall(pickle.dumps((episode, error, [record.getMessage() for record in records.buffer])))
        records.flush()


def _picklable(error: Exception) -> Exception:
    """Return a copy of `error` that the pool can raise. A bug carries its traceback as a note."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = UserError(str(error)) if isinstance(error, UserError) else RuntimeError(repr(error))
    if not isinstance(error, UserError):
        copy.add_note(f"In the evaluation process:\n{''.join(traceback.format_exception(error))}")
    return copy


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the pool has gone
        main()
