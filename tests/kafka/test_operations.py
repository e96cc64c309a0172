"""Recording, steering and watching a live pipeline on Apache Kafka."""

import json
import time
from functools import partial

from tests.support.apache_kafka import free_port
from tests.support.feed import threshold_rows
from tests.support.processes import probe, thalweg, thalweg_json, wait_until


def send_rows(deployment, prefix, count=600, flip=False):
    events = (
        {"id": f"{prefix}{n}", "site": f"s{n % 5}", "features": row, "label": label != flip}
        for n, (row, label) in enumerate(threshold_rows(count))
    )
    deployment.send("features", *events)


def test_a_recording_reproduces_the_outputs_and_answers_what_if(deployment, tmp_path):
    recording = tmp_path / "recording"
    deployment.configure(key_field="site", shards=2)
    deployment.start_worker()
    send_rows(deployment, "r", 3000)
    deployment.send("labels", b"{bad")
    deployment.wait_until_done()
    assert deployment.run("record", "--out", recording)["start_offsets"] == [0, 0]

    result = thalweg_json("replay", recording, "--verify", "--out", tmp_path / "out")
    outputs = sum(deployment.count(use) for use in ("predictions", "drift", "dead-letters"))
    assert (result["rows"], result["rejected"], result["verification"]["matched"]) == (3000, 1, outputs)
    replayed = (tmp_path / "out/predictions.jsonl").read_bytes().splitlines()
    assert sorted(replayed) == sorted(record.value() for record in deployment.records("predictions"))

    other = tmp_path / "other.toml"
    other.write_text('[pipelines.other]\nkey_field = "site"\nmodel = "hoeffding"\nleaves = "majority"')
    recorded, same, worse = thalweg_json("replay", recording, "-c", deployment.config_file, "-c", other)[
        "comparison"
    ]
    assert recorded["accuracy"] == same["accuracy"] == result["accuracy"] > worse["accuracy"]

    last = deployment.events("predictions")[-1]
    deployment.send("predictions", last | {"label": "forged"})
    deployment.send(
        "predictions", last | {"event_id": last["event_id"].replace("prediction", "input")[:-4] + "7"}
    )
    deployment.truncate("predictions", 2)
    failed = thalweg("replay", recording, "--verify", "-c", deployment.config_file)
    assert failed.returncode == 1
    assert "1 repeats, 2 missing, 1 different, 1 unexpected" in failed.stdout


def test_verification_sees_a_stray_output_beside_an_empty_shard_and_needs_no_committed_offsets(
    deployment, tmp_path
):
    deployment.configure(key_field="site", shards=2)
    worker = deployment.start_worker()
    deployment.send("features", *({"id": n // 2, "site": "only", "features": {}} for n in range(4)))
    deployment.wait_until_done()
    worker.stop()
    first = deployment.events("predictions")[0]
    deployment.send("predictions", first | {"event_id": first["event_id"][:-1] + "1"})
    deployment.truncate("predictions", 1)

    def verify():
        deployment.run("record", "--out", tmp_path / "recording")
        return thalweg("replay", tmp_path / "recording", "--verify").stdout

    assert "1 missing, 0 different, 1 unexpected" in verify()
    deployment.admin.delete_consumer_groups([deployment.name])[deployment.name].result()
    assert "FAILED: 1 matched, 0 repeats, 1 missing" in verify()


def test_a_recording_starts_from_a_snapshot_once_the_journal_has_lost_its_beginning(deployment, tmp_path):
    deployment.start_worker()
    send_rows(deployment, "before")
    deployment.wait_until_done()
    deployment.truncate("journal", deployment.committed("journal")[0])
    send_rows(deployment, "after", 100)
    deployment.wait_until_done()
    assert deployment.run("record", "--out", tmp_path / "recording")["start_offsets"] != [0]

    result = thalweg_json("replay", tmp_path / "recording", "--verify")
    assert (result["rows"], result["labelled"], result["verification"]["matched"]) == (100, 100, 100)
    what_if = thalweg("replay", tmp_path / "recording", "--model", "efdt")
    assert "starts empty" in what_if.stderr
    assert "100 rows" in what_if.stdout


def test_a_warm_start_then_wrong_labels_a_rollback_and_a_freeze(deployment, tmp_path):
    table = tmp_path / "history.csv"
    rows = (
        f"{row['a']},{row['b']},s{n % 5},{label}\n" for n, (row, label) in enumerate(threshold_rows(5000))
    )
    table.write_text("a,b,site,class\n" + "".join(rows))
    deployment.configure(key_field="site", shards=2)
    deployment.run("replay", table, "--save-state", tmp_path / "history.state")
    deployment.configure(key_field="site", shards=2, warm_start="history.state")
    worker = deployment.start_worker()

    def answers_to(name):
        before = deployment.count("predictions")
        deployment.send(
            "features", *({"id": name, "site": f"s{n}", "features": {"a": 0.9}} for n in range(5))
        )
        wait_until(lambda: deployment.count("predictions") >= before + 5, "the probe")
        answers = [event for event in deployment.events("predictions") if event["id"] == name]
        return {event["key"]: (event["label"], event["probabilities"]) for event in answers}

    warm = answers_to("warm")
    assert [label for label, _ in warm.values()] == ["true"] * 5
    deployment.run("model", "checkpoint", "good")
    send_rows(deployment, "wrong", 5000, flip=True)
    wait_until(lambda: deployment.count("predictions") == 5005, "the wrong labels")
    assert answers_to("spoiled") != warm
    worker.kill()
    (tmp_path / "history.state").unlink()
    deployment.start_worker()
    deployment.run("model", "rollback", "good")
    deployment.run("model", "freeze")
    send_rows(deployment, "frozen", flip=True)
    deployment.wait_until_done()
    assert answers_to("restored") == warm

    deployment.run("model", "resume")
    refused = thalweg("model", "rollback", "god", "-c", deployment.config_file)
    assert (refused.returncode, "there are: good" in refused.stderr) == (2, True)
    shown = deployment.run("model", "show")
    assert (shown["models"], shown["labels_learned"], shown["model_version"], shown["frozen"]) == (
        5,
        5000,
        2,
        False,
    )
    assert (shown["counters"]["labels_while_frozen"], shown["checkpoints"][0]["labels_learned"]) == (
        600,
        5000,
    )
    assert "Checkpoint good" in thalweg("model", "show", "-c", deployment.config_file).stdout
    assert deployment.run("model", "export", "--key", "s1")["nodes"][1]["condition"]["feature"] == "a"
    deployment.run("record", "--out", tmp_path / "recording")
    assert thalweg_json("replay", tmp_path / "recording", "--verify")["verification"]["matched"] >= 5615


def test_an_idle_worker_is_healthy_and_a_stalled_partition_is_named(deployment):
    port = free_port()

    ask = partial(probe, port)
    deployment.configure(kafka='stall_timeout = "3s"', partitions=2)
    deployment.start_worker(flags=["--metrics-port", port])
    time.sleep(5)
    assert ask("/healthz") == ask("/readyz") == (200, "ok\n")

    # An open transaction keeps readers from everything that follows it.
    stuck = deployment.producer(**{"transactional.id": deployment.name})
    stuck.init_transactions()
    stuck.begin_transaction()
    deployment.send("labels", {"id": "open", "label": 1}, producer=stuck, partition=1)
    others = deployment.producer()

    def unhealthy():
        for partition in (0, 1):
            label = json.dumps({"id": time.time_ns(), "label": 1}).encode()
            deployment.send("labels", label, producer=others, partition=partition)
        return ask("/healthz") == (503, f"partition 1 of {deployment.topic('labels')} is stalled\n")

    wait_until(unhealthy, "the stall to be noticed", 60)
    stuck.abort_transaction()
    wait_until(lambda: ask("/healthz")[0] == 200, "health", 60)


def test_one_worker_runs_several_pipelines(deployment):
    with deployment.config_file.open("a") as config:
        config.write(f'[pipelines."{deployment.name}.second"]\nmodel = "hoeffding"\n')
    deployment.start_worker()
    send_rows(deployment, "r", 30)
    deployment.send("second.features", {"id": "r0", "features": {}})
    deployment.wait_until_done(["features", "second.features"])
    assert (deployment.count("predictions"), deployment.count("second.predictions")) == (30, 1)
