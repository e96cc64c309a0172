"""Secrets and certificates that cannot be used, and that no message repeats them."""

import os
import shutil

import pytest

from tests.support.secured_kafka import make_certificates
from thalweg.schemas import ConfigError, load_config
from thalweg.schemas.config.kafka import TlsConfig
from thalweg.schemas.config.registry import RegistryConfig
from thalweg.workers.errors import SetupError
from thalweg.workers.kafka.clients.publisher import client_settings
from thalweg.workers.kafka.clients.registry import Registry

SECRET = "hunter2"
SASL = '[kafka.sasl]\nmechanism = "PLAIN"\nusername = "me"\n'
CLIENT = '[kafka.tls]\nca_file = "ca.pem"\ncertificate_file = "client.pem"\n'


def settings(folder, text):
    (folder / "thalweg.toml").write_text(f"{text}\n[pipelines.p]\n")
    return client_settings(load_config(folder / "thalweg.toml").kafka)


def refusal(folder, text):
    with pytest.raises((ConfigError, SetupError)) as caught:
        settings(folder, text)
    assert SECRET not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("content", [" pä ss ", " pä ss \n", "\ufeff pä ss \r\n"])
def test_a_file_is_read_as_editors_save_it_and_keeps_its_spaces(tmp_path, content):
    (tmp_path / "secret").write_bytes(content.encode())
    assert settings(tmp_path, f'{SASL}password_file = "secret"')["sasl.password"] == " pä ss "


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"me\nhunter2", b"hunter2\xff", SECRET.encode("utf-16"), b"hunter2" * 3000]
)
def test_a_file_that_is_no_single_secret_is_refused(tmp_path, content):
    (tmp_path / "secret").write_bytes(content)
    assert "kafka.sasl.password_file names is" in refusal(tmp_path, f'{SASL}password_file = "secret"')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'{SASL}password = "{SECRET}"', "did you mean 'password_env'"),
        (f"{SASL}password = {SECRET}", "line 4"),
        (f'{SASL}password_env = "{SECRET}"', "password_env names is not set"),
        (f'{SASL}password_file = "{SECRET}"', "No such file"),
        (f'{SASL}password_file = "{SECRET}\\u0000"', "password_file is empty, or holds"),
        (f'{SASL}password_file = "{os.devnull}"\npassword_env = "A"', "keep one"),
        (SASL, "password_env or password_file"),
        (SASL.replace("PLAIN", "plain"), "PLAIN"),
        (f'[kafka]\nbrokers = "me:{SECRET}@localhost:9092"', "[kafka.sasl]"),
        (CLIENT, "both certificate_file and key_file"),
        ('[kafka.tls]\nkey_password_env = "A"', "no key_file"),
    ],
)
def test_a_mistaken_setting_is_named_but_not_repeated(tmp_path, text, words):
    assert words in refusal(tmp_path, text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="making certificates needs OpenSSL")
def test_certificates_and_keys_that_cannot_be_used_are_named(tmp_path, monkeypatch):
    make_certificates(tmp_path, "right password")
    monkeypatch.setenv("WRONG", SECRET)
    cases = {
        '[kafka.tls]\nca_file = "absent.pem"': f"cannot read kafka.tls.ca_file ({tmp_path}/absent.pem)",
        '[kafka.tls]\nca_file = "ca.key"': "must hold PEM certificates",
        CLIENT.replace("client.pem", "ca.key") + 'key_file = "ca.key"': "must hold a PEM certificate",
        f'{CLIENT}key_file = "{SECRET}"': "cannot read kafka.tls.key_file",
        f'{CLIENT}key_file = "stranger.key"': "the PEM key of certificate_file",
        f'{CLIENT}key_file = "client.key"': "key_password_env",
        f'{CLIENT}key_file = "client.key"\nkey_password_env = "WRONG"': "key_password_env",
    }
    for text, words in cases.items():
        assert words in refusal(tmp_path, text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="making certificates needs OpenSSL")
def test_the_password_of_the_registrys_key_is_never_asked_for(tmp_path, capfd):
    make_certificates(tmp_path, "right password")
    tls = TlsConfig(certificate_file=str(tmp_path / "client.pem"), key_file=str(tmp_path / "client.key"))
    with pytest.raises(SetupError, match="schema_registry"):
        Registry(RegistryConfig(url="https://127.0.0.1", tls=tls))
    assert "pass phrase" not in capfd.readouterr().err
