"""Where tokens come from, and that neither they nor the secrets behind them reach a message."""

import base64
import json
import os
import re
import shutil
import sys
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.apache_kafka import free_port
from tests.support.data import ROOT
from tests.support.secured_kafka import make_certificates
from tests.support.token_endpoint import CLIENT_ID, CLIENT_SECRET, TokenEndpoint
from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config.kafka import KafkaConfig, SaslConfig
from thalweg.workers.errors import RemediableError
from thalweg.workers.kafka.clients import tokens
from thalweg.workers.kafka.clients.publisher import compression_of
from thalweg.workers.kafka.clients.security import token_source

OAUTH = '[kafka.sasl]\nmechanism = "OAUTHBEARER"\nclient_id = "me"\nclient_secret_env = "S"\n'
URL = 'token_url = "https://127.0.0.1/token"\n'


@pytest.fixture
def provider():
    with TokenEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def source(tmp_path):
    (tmp_path / "secret").write_text(CLIENT_SECRET)
    account = {"client_id": CLIENT_ID, "client_secret_file": str(tmp_path / "secret")}
    return lambda url, **more: token_source(
        SaslConfig(mechanism="OAUTHBEARER", token_url=url, **account | more)
    )


def decoded(text):
    return base64.urlsafe_b64decode(text + "==").decode()


def load(folder, text):
    (folder / "thalweg.toml").write_text(f"{text}\n[pipelines.p]\n")
    return load_config(folder / "thalweg.toml")


def test_a_token_is_shared_renewed_at_half_its_life_and_bridges_an_outage(
    provider, source, monkeypatch, caplog
):
    start = time.time()

    def token_at(seconds):
        monkeypatch.setattr(time, "time", lambda: start + seconds)
        return source(provider.url, scope="read write", audience="cluster").current().text

    first = token_at(0)
    claims = json.loads(decoded(first.split(".")[1]))
    assert (claims["scope"], claims["aud"]) == ("read write", "cluster")
    assert token_at(29) == first != token_at(31)
    provider.fault = 503, "away"
    assert token_at(90) == provider.issued[1]
    assert "could not be renewed" in caplog.text
    with pytest.raises(RemediableError, match="HTTP 503"):
        token_at(92)
    provider.fault = None
    assert token_at(94) == provider.issued[2]


@pytest.mark.parametrize(
    "fault",
    [
        (500, CLIENT_SECRET),
        (200, f"<html>{CLIENT_SECRET}"),
        (302, ""),
        (200, "[]"),
        (200, json.dumps({"error": CLIENT_SECRET})),
        (200, json.dumps({"access_token": f"{CLIENT_SECRET}\x01"})),
        (200, json.dumps({"access_token": CLIENT_SECRET, "expires_in": "soon"})),
    ],
)
def test_an_answer_without_a_token_is_named_but_not_repeated(provider, source, fault):
    provider.fault = fault
    with pytest.raises(RemediableError, match=rf"gives no token \(HTTP {fault[0]}\)") as refusal:
        source(provider.url).current()
    assert CLIENT_SECRET not in str(refusal.value)


def test_a_wrong_client_and_a_closed_port_are_told_apart(provider, source):
    with pytest.raises(RemediableError, match=r"refuses the client \(HTTP 401, invalid_client\)") as refusal:
        source(provider.url, client_id="other").current()
    assert CLIENT_SECRET not in str(refusal.value)
    with pytest.raises(RemediableError, match="does not answer"):
        source(f"http://127.0.0.1:{free_port()}/token").current()


@pytest.mark.skipif(not shutil.which("openssl"), reason="making certificates needs OpenSSL")
def test_the_endpoints_certificate_is_verified(source, tmp_path):
    make_certificates(tmp_path, "unused")
    with TokenEndpoint(tmp_path) as provider:
        with pytest.raises(RemediableError, match=r"is not trusted\. Set token_ca_file"):
            source(provider.url, token_ca_file=str(tmp_path / "other-ca.pem")).current()
        assert (
            source(provider.url, token_ca_file=str(tmp_path / "ca.pem")).current().text == provider.issued[0]
        )


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up credentials, and nowhere else to look for any."""
    variables = {
        "EC2_METADATA_DISABLED": "true",
        "ACCESS_KEY_ID": "MADEUP",
        "SECRET_ACCESS_KEY": "made-up-secret",
    }
    variables |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "absent"))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.mark.usefixtures("aws")
def test_msk_gets_a_request_that_amazons_signer_has_signed_for_the_region():
    token = token_source(SaslConfig(mechanism="AWS_MSK_IAM", region="eu-west-1")).current()
    signed = parse_qs(urlsplit(decoded(token.text)).query)
    assert signed["Action"] == ["kafka-cluster:Connect"]
    assert signed["X-Amz-Credential"][0].split("/")[::2] == ["MADEUP", "eu-west-1", "aws4_request"]
    assert token.expires_at == pytest.approx(time.time() + 900, abs=60)
    assert token.text not in repr(token)


@pytest.mark.usefixtures("aws")
def test_msk_names_incomplete_credentials_and_a_missing_extra(monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(RemediableError, match="PartialCredentialsError"):
        tokens.msk_token("eu-west-1")
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(RemediableError, match=r"thalweg\[msk\]"):
        tokens.msk_token("eu-west-1")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (OAUTH, "needs token_url"),
        (f'{OAUTH}{URL}client_secret = "hunter2"', "did you mean 'client_secret_env'"),
        (f"{OAUTH}{URL}client_secret = hunter2", "line 6"),
        (f'{OAUTH}token_url = "https://me:hunter2@127.0.0.1"', "no account in it"),
        (f'{OAUTH}token_url = "https://me:hunter2"', "no account in it"),
        (f'{OAUTH}{URL}username = "me"', "takes no username"),
        (f'{OAUTH}{URL}extensions = {{ logical_cluster = "a" }}', "a name of letters"),
        (OAUTH.replace('client_secret_env = "S"', URL), "where the client secret is"),
        ('[kafka.sasl]\nmechanism = "PLAIN"\npassword_env = "A"', "needs username"),
        ('[kafka.sasl]\nmechanism = "AWS_MSK_IAM"', "needs region"),
        ('[kafka.sasl]\nmechanism = "AWS_MSK_IAM"\nregion = "eu-west-1a"', "such as"),
        ('[kafka]\ncompression = "GZIP"', "gzip"),
        ('[kafka]\ntopic_config = { cleanup.policy = "delete" }', "cannot set cleanup.policy"),
        ("[kafka]\ntopic_config = { segment_ms = 1 }", 'such as "segment.ms"'),
        ("[kafka]\ntopic_config = { segment.ms = [1] }", "as text or a number"),
    ],
)
def test_a_mistaken_setting_is_named(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        load(tmp_path, text)
    assert "hunter2" not in str(refusal.value)


def test_the_manuals_recipes_are_valid(tmp_path):
    services = (ROOT / "docs/existing-topics.md").read_text().partition("## Managed services")[2]
    recipes = re.findall(r"```toml\n(\[kafka\].*?)```", services, re.DOTALL)
    assert [load(tmp_path, recipe).kafka.tls is not None for recipe in recipes] == [True] * 5


def test_topic_config_is_read_with_or_without_quotes(tmp_path):
    text = '[kafka.topic_config]\nsegment.ms = 5\n"segment.bytes" = ""\nremote.storage.enable = true'
    settings = {"segment.ms": "5", "segment.bytes": "", "remote.storage.enable": "true"}
    assert load(tmp_path, text).kafka.topic_settings == settings


def test_event_hubs_get_no_compression_unless_it_is_asked_for():
    hubs = "example.servicebus.windows.net:9093"
    configs = KafkaConfig(), KafkaConfig(brokers=hubs), KafkaConfig(brokers=hubs, compression="gzip")
    assert list(map(compression_of, configs)) == ["lz4", "none", "gzip"]
