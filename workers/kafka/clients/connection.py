"""The first contact with a cluster, and the reason in plain words when it fails."""

import re
import socket
import ssl
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.errors import RemediableError
from thalweg.workers.kafka.clients.publisher import client_settings
from thalweg.workers.kafka.clients.security import tls_context

# A refusal shows in the first attempt, and a large cluster has time to answer in the last.
_ATTEMPT_SECONDS = (1, 2, 7)
_PROBE_SECONDS = 4
_UNVERIFIED = "certificate verify failed"
_UNTRUSTED = "Set ca_file in [kafka.tls] to the authority that signed it, or renew it"
_MISNAMED = "Use a name that the certificate lists, or add this name to the certificate"
# librdkafka's words for what waiting will not cure, with their meaning and its remedy.
_SASL_REFUSAL = "SASL authentication error: (?!Local)"
_REFUSALS = {
    _SASL_REFUSAL: (
        "the broker refused the username or password",
        "In [kafka.sasl], check username, mechanism, and the secret behind password_env or password_file",
    ),
    "Unsupported SASL mechanism": (
        "the broker does not offer this SASL mechanism",
        "Set mechanism in [kafka.sasl] to one that it offers",
    ),
    "not valid in current SASL state": (
        "this listener takes no SASL",
        "Remove [kafka.sasl], or give the port of a SASL listener",
    ),
    "alert (bad certificate|certificate|unknown ca)": (
        "the broker wants a client certificate that it trusts",
        "Set certificate_file and key_file in [kafka.tls] to a valid one from the cluster's authority",
    ),
    _UNVERIFIED: ("the broker's certificate is not trusted", _UNTRUSTED),
}
_TOKEN_REFUSALS = {
    "OAUTHBEARER": (
        "the broker refused the token",
        "In [kafka.sasl], check that token_url, scope, audience and extensions are what the cluster expects",
    ),
    "AWS_MSK_IAM": (
        "the broker refused the AWS credentials",
        "Check region in [kafka.sasl], and that their IAM policy allows kafka-cluster:Connect",
    ),
}
_ERROR_PARTS = re.compile(
    r"(?:\w+://)?\[?([^/]+?)\]?:(\d+)/(\w+): (.*?)(?: \(after \d+ms in state .*)?", re.DOTALL
)


class _Broker(NamedTuple):
    id: int | None  # None for an address from the configuration
    host: str
    port: int


class Connection:
    """An administration client that has been let in. Making one fails within about 20 s."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self.kafka = kafka
        self._errors: deque[KafkaError] = deque(maxlen=100)
        quiet: dict[str, Any] = {"error_cb": self._errors.append, "log_level": 0}
        try:
            self.admin = AdminClient(client_settings(kafka) | quiet)
        except KafkaException as error:
            raise self._failure(error.args[0].str(), "Correct [kafka.tls]") from None
        self.metadata = self._first_answer()
        # The demo's cluster, librdkafka's own, answers no administration request.
        self.is_embedded = (self.metadata.cluster_id or "").startswith("mockCluster")
        # From here on, clients use only the addresses that the brokers advertise.
        advertised = [_Broker(item.id, str(item.host), item.port) for item in self.metadata.brokers.values()]
        with ThreadPoolExecutor(64) as pool:
            probed = list(pool.map(self._probe, advertised))
        self.unreachable_brokers = [failure for failure in probed if failure is not None]
        if probed and all(probed):
            raise self.unreachable_brokers[0]

    def _first_answer(self) -> ClusterMetadata:
        refusals, sasl = _REFUSALS, self.kafka.sasl
        if sasl is not None and sasl.uses_tokens:
            refusals = refusals | {_SASL_REFUSAL: _TOKEN_REFUSALS[sasl.mechanism]}
        for seconds in _ATTEMPT_SECONDS:
            with suppress(KafkaException):
                return self.admin.list_topics(timeout=seconds)
            self.admin.poll(0)
            for broker, text in self._complaints():
                for words, (problem, remedy) in refusals.items():
                    if re.search(words, text):
                        # librdkafka does not say what is wrong with a certificate.
                        exact = self._probe(broker) if words == _UNVERIFIED else None
                        raise exact or self._failure(f"{problem} ({text})", remedy)
        advertised = [broker for broker, _ in self._complaints() if broker.id is not None]
        raise (advertised and self._probe(advertised[0])) or self._failure(*self._explain_silence())

    def _complaints(self) -> Iterator[tuple[_Broker, str]]:
        for error in reversed(self._errors):
            if parts := _ERROR_PARTS.fullmatch(error.str()):
                number = int(parts[3]) if parts[3].isdigit() else None
                yield _Broker(number, parts[1], int(parts[2])), parts[4]

    def _explain_silence(self) -> tuple[str, str]:
        texts = [text for _, text in self._complaints()]
        if handshake := next((text for text in texts if "SSL handshake" in text), None):
            return handshake, "Give the port of a TLS listener, or remove [kafka.tls]"
        if texts and not any("Disconnected" in text for text in texts):
            return texts[0], "Start it, or correct brokers in [kafka] or THALWEG_BROKERS"
        unset = [f"[kafka.{name}]" for name in ("tls", "sasl") if getattr(self.kafka, name) is None]
        lacking = f", and whether its listener needs {' or '.join(unset)}" if unset else ""
        return (
            "it closes the connection, or does not answer",
            f"Check brokers in [kafka] or THALWEG_BROKERS, any firewall on the way{lacking}",
        )

    def _probe(self, broker: _Broker) -> RemediableError | None:
        """Connect as Faust would, and return what went wrong."""
        place = (
            "" if broker.id is None else f"broker {broker.id} advertises {broker.host}:{broker.port}, and "
        )
        try:
            with socket.create_connection((broker.host, broker.port), _PROBE_SECONDS) as plain:
                if self.kafka.tls is not None:
                    tls_context(self.kafka.tls).wrap_socket(plain, server_hostname=broker.host).close()
        except ssl.SSLCertVerificationError as error:
            cause = error.verify_message.rstrip(".")
            remedy = _MISNAMED if "mismatch" in cause else _UNTRUSTED
            return self._failure(f"{place}the broker's certificate is not trusted ({cause})", remedy)
        except (OSError, UnicodeError) as error:
            remedy = "Start that broker, or set its advertised.listeners to an address that works from here"
            return self._failure(f"{place}that cannot be reached ({error})", remedy)
        return None

    def _failure(self, problem: str, remedy: str) -> RemediableError:
        return RemediableError(f"cannot reach Kafka at {','.join(self.kafka.addresses)}: {problem}", remedy)
