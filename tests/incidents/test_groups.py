"""Offsets that are lost or moved, and workers whose configurations or groups conflict, on Apache Kafka."""

from tests.incidents.scenes import (
    QUICK,
    SHARDED,
    assert_learned_once,
    delete_group,
    last_words,
    metric,
    move_offset,
    predicted_ids,
    send_rows,
    start_watched,
    wait_for_answer,
    wait_for_ids,
    work_off,
)
from tests.support.broker_proxy import BrokerProxy
from tests.support.processes import thalweg, wait_until


def second_pipeline(deployment):
    """A section for a pipeline that reads the same inputs."""
    topics = ", ".join(f'{use} = "{deployment.topic(use)}"' for use in ("features", "labels"))
    return f'[pipelines."{deployment.name}.b"]\nmodel = "efdt"\ndrift = "off"\ntopics = {{ {topics} }}\n'


def test_a_newcomer_with_another_pipeline_on_the_same_inputs_is_refused(deployment):
    """Row 37."""
    deployment.configure(session="3s", **QUICK)
    older = start_watched(deployment)
    kafka_section = deployment.config_file.read_text().partition("[pipelines")[0]
    deployment.config_file.write_text(kafka_section + second_pipeline(deployment))
    refusal = last_words(deployment.start_worker(wait=False), 2)
    assert f"pipeline {deployment.name} reads topic {deployment.topic('')}" in refusal
    assert "one configuration" in refusal

    work_off(deployment, 0, 50)
    wait_for_answer(older, "/readyz", 200)
    assert deployment.count("b.predictions") == 0


def test_two_pipelines_read_the_same_inputs_and_each_goes_on_without_the_other(deployment):
    """Row 37. The second has a group of its own, and moves to the first one's once that is free."""
    deployment.configure(**QUICK)
    kafka_section = deployment.config_file.read_text().partition("[pipelines")[0]
    with deployment.config_file.open("a") as config:
        config.write(second_pipeline(deployment))
    worker = start_watched(deployment)
    send_rows(deployment, 0, 100)
    for use in ("predictions", "b.predictions"):
        wait_for_ids(deployment, range(100), use)
    wait_for_answer(worker, "/readyz", 200)
    assert deployment.run("model", "freeze", "--pipeline", f"{deployment.name}.b")["command"] == "freeze"
    worker.stop()
    event_ids = [
        {event["event_id"] for event in deployment.events(use)} for use in ("predictions", "b.predictions")
    ]
    assert event_ids[0].isdisjoint(event_ids[1])

    send_rows(deployment, 100, 150)
    deployment.config_file.write_text(kafka_section + second_pipeline(deployment))
    deployment.start_worker()
    wait_for_ids(deployment, range(150), "b.predictions")
    assert (deployment.count("predictions"), deployment.count("b.predictions")) == (100, 150)
    assert deployment.events("b.predictions")[-1]["labels_learned"] == 100


def test_workers_with_different_settings_say_so_until_one_leaves(deployment):
    deployment.configure(**QUICK)
    older = start_watched(deployment)
    assert metric(older, "configuration_conflict") == 0
    deployment.configure(label_wait="1h", **QUICK)
    newer = deployment.start_worker()
    for worker in (older, newer):
        worker.wait_for_log(f"other settings for {deployment.name} (label_wait)")
    assert metric(older, "configuration_conflict") == 1
    newer.stop()
    wait_until(lambda: metric(older, "configuration_conflict") == 0, "the conflict to end", 30)


def test_without_its_group_a_pipeline_resumes_from_its_own_state_and_reports_the_loss(deployment, tmp_path):
    """Row 38."""
    table = tmp_path / "history.csv"
    table.write_text("a,site,class\n" + "".join(f"{n % 10},s{n % 12},{n % 10 > 4}\n" for n in range(100)))
    deployment.configure(**SHARDED)
    deployment.run("replay", table, "--save-state", tmp_path / "history.state")
    deployment.configure(warm_start="history.state", **SHARDED)
    worker = deployment.start_worker()
    send_rows(deployment, 0, 100)
    wait_for_ids(deployment, range(100))
    worker.stop()
    (tmp_path / "history.state").unlink()
    delete_group(deployment)
    send_rows(deployment, 100, 200)
    deployment.truncate("features", 150)

    worker = start_watched(deployment)
    work_off(deployment, 200, 210)
    assert predicted_ids(deployment) == [*range(100), *range(150, 210)]
    assert_learned_once(deployment, 160, shards=2)
    assert "the group has no offset of this pipeline" in worker.log
    assert f"50 offsets of partition 0 of {deployment.topic('features')} (100 to 149)" in worker.log
    assert metric(worker, "sequencer_events_total", "offsets_lost") == 50


def test_offsets_that_are_reset_to_the_latest_are_obeyed_and_reported(deployment):
    """Row 42."""
    deployment.configure(**QUICK)
    worker = deployment.start_worker()
    send_rows(deployment, 0, 100)
    deployment.send("labels", {"id": "early", "label": True})
    wait_for_ids(deployment, range(100))
    worker.stop()
    send_rows(deployment, 100, 140)
    move_offset(deployment, "features", 140)
    move_offset(deployment, "labels", 0)

    worker = start_watched(deployment)
    work_off(deployment, 140, 150)
    assert predicted_ids(deployment) == [*range(100), *range(140, 150)]
    assert "skips 40 offsets (100 to 139)" in worker.log
    assert metric(worker, "sequencer_events_total", "offsets_skipped") == 40
    assert "went back to 0, but a record counts once" in worker.log
    assert deployment.saved_engine().counts()["labels_repeated"] == 0


def test_a_second_group_is_refused_while_the_first_runs(deployment):
    """Row 42. Its name would win a tie."""
    deployment.configure(**QUICK)
    first = deployment.start_worker()
    deployment.configure(group=f"a-{deployment.name}", **QUICK)
    second = deployment.start_worker(wait=False)
    checked = thalweg("check", "-c", deployment.config_file)
    for text in (checked.stdout, last_words(second, 2)):
        assert f"is being run by group {deployment.name}" in text
    assert first.process.poll() is None


def test_a_worker_that_cannot_reach_the_brokers_is_not_ready(deployment):
    """Row 42."""
    with BrokerProxy(deployment.brokers) as proxy:
        deployment.configure('stall_timeout = "3s"', session="10s", brokers=proxy.address, **QUICK)
        worker = start_watched(deployment)
        wait_for_answer(worker, "/readyz", 200)
        with proxy.cut():
            wait_for_answer(worker, "/readyz", 503, "the brokers do not answer")
        wait_for_answer(worker, "/readyz", 200)
        send_rows(deployment, 0, 10)
        wait_for_ids(deployment, range(10))
