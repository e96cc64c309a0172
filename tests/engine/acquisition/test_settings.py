import pytest

from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config.pipelines import engine_settings
from thalweg.workers.engine.engine import Engine

PRICED = "costs = { a = 1, b = 2 }\n"


def load(tmp_path, text):
    (tmp_path / "c.toml").write_text(f'[pipelines.p]\nmodel = "ufodt"\n{text}')
    return engine_settings(load_config(tmp_path / "c.toml").pipelines["p"])


def test_every_setting_reaches_the_model_and_survives_a_snapshot(tmp_path):
    settings = load(
        tmp_path,
        """policy = "ig"
        costs = { a = 0.1, b = { cost = "7.27", group = "A", cost_if_group_paid = 5.17 } }
        [pipelines.p.acquisition]
        confidence = 1
        max_cost = 7.3
        thresholds.a = [1, 2.5]
        priors = { a.ill = [1, 1, 9], b.well.yes = 4 }
        """,
    )
    engine = Engine.restore(Engine(settings).save(everything=True))
    catalogue = engine.labelled_program.model_set.new_model(None).catalogue
    assert (engine.settings, catalogue.labels) == (settings, ["ill", "well"])
    assert (catalogue.learner.settings.max_cost, catalogue.learner.shapes) == (7_300_000, [(1, 2.5), 1])
    assert catalogue.learner.model.columns["group_price"].tolist() == [100_000, 5_170_000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "give costs"),
        ("costs.a = -1", "cannot be negative"),
        ('costs.a = "1,50"', "decimal string"),
        ("costs.a = 0.0000001", "six decimal places"),
        ('costs."a " = 1', "retype it"),
        ("costs.a = { cost = 2, cost_if_group_paid = 1 }", "group"),
        ('costs.a = { cost = 2, group = "g", cost_if_group_paid = 3 }', "more than its cost"),
        (PRICED + "acquisition.max_cost = 0.5", "buys no feature"),
        (PRICED + "acquisition.confidence = 95", "confidence"),
        (PRICED + "acquisition.confidance = 0.9", "confidence"),
        (PRICED + "acquisition.discount = 0.99", "discount"),
        (PRICED + 'acquisition.answer_wait = "soon"', "answer_wait"),
        (PRICED + "acquisition.thresholds.a = [2, nan]", "1 to 99 rising numbers"),
        (PRICED + "acquisition.priors.a.ill = [1, 2]", "need its thresholds, or must be by category"),
        (PRICED + "acquisition.priors.a.ill.yes = 0", "0.001"),
        (PRICED + "acquisition = { priors.a.ill = [1], thresholds.a = [0] }", "list 2 counts"),
        (PRICED + 'drift = "off"\nacquisition.forget_on_drift = true', "needs performance_drift"),
        (PRICED + 'feature_types.a = "categorical"\nacquisition.thresholds.a = [0]', "has thresholds"),
        (PRICED + 'feature_types.a = "numeric"\nacquisition.priors.a.ill.yes = 2', "need its thresholds"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)
