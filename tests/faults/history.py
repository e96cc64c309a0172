"""Keeps the journal's frames through its losses, so that one replay covers the run from its first record.

That engine never sees a snapshot or a backup, and must still give what the workers published.
"""

import pickle
from itertools import count

from thalweg.schemas import load_config
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.stored import StoredPipeline
from thalweg.workers.replay import recording


class History:
    def __init__(self, deployment, folder, shards):
        self._deployment = deployment
        self._config = load_config(deployment.config_file)
        self._files = [folder / f"journal-{shard}" for shard in range(shards)]
        self._kept = [0] * shards

    def keep(self, is_last_of_topic=False):
        topic = self._deployment.topic("journal")
        with TopicReader(self._config.kafka) as reader:
            for shard, path in enumerate(self._files):
                unread = range(self._kept[shard], reader.held(topic, shard).stop)
                with path.open("ab") as file:
                    for message in reader.read(topic, shard, unread):
                        pickle.dump(message.value(), file)
                self._kept[shard] = 0 if is_last_of_topic else unread.stop

    def write_recording(self, path):
        self.keep()
        with path.open("wb") as file:
            recording.write_recording(file, self._entries())

    def _entries(self):
        stored = StoredPipeline(self._config, self._deployment.name)
        yield next(stored.recording_entries())  # the header
        for shard, path in enumerate(self._files):
            yield recording.ShardStart(shard, 0, published_before=2**62)
            with path.open("rb") as file:
                for offset in count():
                    if not file.peek():
                        break
                    yield recording.JournalFrame(offset, pickle.load(file))
        yield from map(recording.Published, stored.published_digests())
