"""The `[kafka]` section's security settings, as Faust takes them."""

from faust.auth import Credentials, SASLCredentials, SSLCredentials

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.kafka.clients.security import sasl_password, tls_context


def faust_credentials(kafka: KafkaConfig) -> Credentials | None:
    context = None if kafka.tls is None else tls_context(kafka.tls)
    if (sasl := kafka.sasl) is None:
        return None if context is None else SSLCredentials(context)
    return SASLCredentials(
        username=sasl.username, password=sasl_password(sasl), ssl_context=context, mechanism=sasl.mechanism
    )
