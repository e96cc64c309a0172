"""Apicurio Registry from Maven Central, in memory, on loopback and over TLS."""

import ssl
import subprocess
import tarfile
import urllib.request
from contextlib import contextmanager, suppress

from tests.support.apache_kafka import QUICK_START, free_port, jar_folder
from tests.support.processes import wait_until

VERSION = "2.3.1.Final"


def _runner():
    folder = jar_folder().with_name(f"apicurio-{VERSION}")
    if not (folder / "complete").exists():
        folder.mkdir(exist_ok=True)
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
        subprocess.run(fetch, cwd=folder, check=True)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder)
        (folder / "complete").touch()
    return next(folder.glob("*-runner.jar"))


@contextmanager
def apicurio(folder):
    """`folder` is that of `make_certificates`. Yield the url of its imitation of Confluent's API."""
    port = free_port()
    url = f"https://127.0.0.1:{port}/apis/ccompat/v6"
    http = {"host": "127.0.0.1", "ssl-port": port, "insecure-requests": "disabled"}
    http |= {
        "ssl.certificate.files": folder / "broker.pem",
        "ssl.certificate.key-files": folder / "broker.key",
    }
    options = [f"-Dquarkus.http.{name}={value}" for name, value in http.items()]
    trust = ssl.create_default_context(cafile=folder / "ca.pem")

    def answers():
        assert process.poll() is None, (folder / "apicurio.log").read_text()[-3000:]
        with suppress(OSError), urllib.request.urlopen(f"{url}/subjects", context=trust):
            return True

    with (folder / "apicurio.log").open("w") as log:
        command = ["java", "-Xmx512m", *QUICK_START, *options, "-jar", _runner()]
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        wait_until(answers, "Apicurio Registry", pause=0.5)
        yield url
    finally:
        process.kill()
        process.wait()
