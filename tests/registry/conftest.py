import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.support.registry import ACCOUNT, StandInRegistry
from thalweg.schemas import RegistryConfig
from thalweg.schemas.wire.registered import SchemaBook, schema_ids
from thalweg.workers.kafka.clients.registry import Registry


@pytest.fixture
def server():
    with StandInRegistry() as registry:
        yield registry


@pytest.fixture
def account(server, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", ACCOUNT.partition(":")[2])
    return RegistryConfig(url=server.url, username="reader", password_env="REGISTRY_PASSWORD")


@pytest.fixture
def client(server):
    """A producer's."""
    return SchemaRegistryClient({"url": server.url, "basic.auth.user.info": ACCOUNT})


@pytest.fixture
def read(account):
    """Fetch a record's schema as the sequencer does, and read the record as the engine does."""
    registry, book = Registry(account), SchemaBook()

    def read(value):
        for number in schema_ids([value]):
            if ("", number) not in book.by_id and (schema := registry.fetch(number)):
                book.add(schema)
        return json.loads(book.to_json(value))

    return read
