"""A worker process: reads a slot's number, fills its part of that slot, and says so."""

import json
import os
from contextlib import suppress

from replay.compression.codec import Decoder
from replay.system.children import become_child, work_in_background
from replay.system.region import Region
from replay.workers.shard import DONE, Shard


def main() -> None:
    orders = json.loads(become_child())
    storage, slots = Region.attach(orders["storage"]), Region.attach(orders["slots"])
    shard = Shard(storage, slots, Decoder(storage), orders["number"], orders["count"])
    shard.map_pages()
    work_in_background()
    with suppress(BrokenPipeError):
        os.write(1, DONE)
        while request := os.read(0, 1):
            shard.fill(request[0])
            os.write(1, DONE)


if __name__ == "__main__":
    main()
