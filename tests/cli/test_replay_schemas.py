import json
from unittest.mock import Mock

from tests.engine.test_foreign_events import avro, record_type
from tests.support.feed import FEATURES, SOURCES, Feed
from thalweg.schemas.wire.registered import RegisteredSchema
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import encode_frame
from thalweg.workers.replay import recording
from thalweg.workers.replay.from_recording import RecordingReplay
from thalweg.workers.replay.variant import Variant


def test_another_model_keeps_the_schemas_of_the_snapshot(tmp_path):
    feed, schema = Feed(drift="off"), record_type(id="int", features=record_type("Cells", a="double"))
    framer = Framer(feed.engine.settings, SOURCES)
    feed.process(framer.schema_frame(RegisteredSchema(7, "AVRO", [json.dumps(schema)])))
    entries = [recording.Header("p", "0", 1, [], {}), recording.ShardStart(0, 5, 5)]
    entries += [recording.Part(name, data) for name, data in feed.engine.save(everything=True).items()]
    feed.process = lambda frame: entries.append(recording.JournalFrame(5, encode_frame(frame)))
    feed.send(FEATURES, avro(schema, {"id": 1, "features": {"a": 0.5}}))
    with (tmp_path / "recording").open("wb") as file:
        recording.write_recording(file, entries)
    summary = RecordingReplay(tmp_path / "recording", Variant("efdt", {"model": "efdt"}), False, Mock()).run(
        None
    )
    assert (summary["rows"], summary["rejected"]) == (1, 0)
