import pytest

from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config.pipelines import by_group
from thalweg.schemas.section import milliseconds

TEXT = '[kafka]\nbrokers = "a:1, b"\n\n[pipelines.flights]\nkey_field = "größe"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.delenv("THALWEG_BROKERS", raising=False)

    def from_text(text):
        path = tmp_path / "thalweg.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return from_text


def test_a_name_is_all_that_a_pipeline_needs(load):
    config = load("[pipelines.flights]")
    assert (config.kafka.addresses, config.kafka.group) == (["localhost:9092"], "thalweg")
    assert (config.pipelines["flights"].model, config.pipelines["flights"].drift) == ("blend", "pca")
    assert config.topics("flights").dead_letters == "flights.dead-letters"


def test_topics_can_be_named(load):
    topics = load('[pipelines.p]\ntopics.features = "departures"').topics("p")
    assert (topics.features, topics.labels) == ("departures", "p.labels")


def test_the_environment_overrides_the_brokers(load, monkeypatch):
    assert load(TEXT).kafka.addresses == ["a:1", "b"]
    monkeypatch.setenv("THALWEG_BROKERS", "c:2")
    assert load(TEXT).kafka.addresses == ["c:2"]
    monkeypatch.setenv("THALWEG_BROKERS", "kafka://c:2")
    with pytest.raises(ConfigError, match="THALWEG_BROKERS: brokers holds 'kafka://c:2'"):
        load(TEXT)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(TEXT.replace("\n", "\r\n").encode(encoding)) == load(TEXT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no pipeline"),
        ("[pipeline.p]", "unknown key 'pipeline': did you mean 'pipelines'"),
        ("[pipelines]\nmodel = 'efdt'", "need a section with a name"),
        (
            "[pipelines.p]\nlabel_wiat = '1h'",
            "unknown key 'pipelines.p.label_wiat': did you mean 'label_wait'",
        ),
        ("[pipelines.p]\ntopics.label = 'x'", "did you mean 'labels'"),
        ("[pipelines.p]\nmodel = 'Plastic'", "pipelines.p.model cannot be 'Plastic': did you mean 'plastic'"),
        ("[pipelines.p]\nfeature_types.zip = 'category'", "did you mean 'categorical'"),
        ("[pipelines.p]\nlabel_wait = 60", "pipelines.p.label_wait: give a duration with its unit"),
        ("[pipelines.p]\nlabel_wait = '6 hours'", "pipelines.p: label_wait is '6 hours'"),
        ("[pipelines.p]\nmax_pending = 0", "pipelines.p.max_pending: Expected `int` >= 1"),
        ("[pipelines.p]\nshards = 2", "needs a key_field"),
        ("[pipelines.p]\nkey_field = 'id'", "key_field cannot be 'id'"),
        ("[pipelines.p]\nmodel = 'none'\ndrift = 'off'", "nothing to do"),
        ("[pipelines.p.drift_params]\nwindow = 10", "drift_params.window must be a whole number from 200"),
        ("[pipelines.p.drift_params]\nignor = []", "did you mean 'ignore'"),
        ("[pipelines.p.drift_params]\nfalse_alarms_per_million = nan", "false_alarms_per_million must be"),
        ("[pipelines.p]\ndrift = 'off'\ndrift_params.window = 500", "drift_params needs a detector"),
        ("[pipelines.p]\ndrift = 'kpca'\ndrift_params.encoder = 'autoencoder'", "are one setting"),
        ("[pipelines.p.drift_params]\nwindow = '1h'", "drift_params.window: Expected `int`"),
        ("[pipelines.p]\nbare_alarms = true", "unknown key"),
        ("[pipelines.p]\ndefault_label = nan", "default_label"),
        ("[pipelines.p]\njournal_retention = '1m'", "at least an hour"),
        ("[pipelines.p]\nquarantine = ['7']", "topic:partition:offset"),
        ("[pipelines.'my flights']", "cannot name a pipeline"),
        ("[pipelines.a]\n[pipelines.b]\ntopics.features = 'a.labels'", "'a.labels' has 2 uses"),
        ("[pipelines.a]\n[pipelines.b]\ntopics.control = 'a.control'", "'a.control' has 2 uses"),
        ("[pipelines.a]\n[pipelines.b]\ntopics.drift = 'a.drift'", "'a.drift' has 2 uses"),
        ("[pipelines.a]\n[pipelines.trainer]\ntopics.labels = 'a.labels'", "group of the training service"),
        ("[kafka]\nbrokers = 'host:99999'\n[pipelines.p]", "give host:port"),
        ("[pipelines.p]\nmodel = efdt", "not valid TOML: .* line 2"),
        (TEXT.encode("cp1252"), "line 5 is not UTF-8"),
        (b"\xef\xbb\xbf\n\n\xe9", "line 3 is not UTF-8"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=f"thalweg.toml: .*{message}"):
        load(text)


def test_durations():
    assert [milliseconds(text) for text in ("250ms", "1.5s", "1h 30m", "2d")] == [
        250,
        1500,
        5_400_000,
        172_800_000,
    ]
    for text in ("", "0s", "-5s", "1,5h", "5", "1M", "9999d"):
        with pytest.raises(ValueError, match="give a duration"):
            milliseconds(text)


def test_only_a_pipeline_that_shares_an_input_with_an_earlier_one_gets_a_group_of_its_own(load):
    config = load("[pipelines.a]\n[pipelines.b]\ntopics.labels = 'a.labels'\n[pipelines.trainer]")
    groups = {part.kafka.group: list(part.pipelines) for part in by_group(config)}
    assert groups == {"thalweg": ["a", "trainer"], "thalweg.b": ["b"]}
