"""One user and one certificate, which both brokers and the load are given."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .generator import Options
from .servers import HOST

SECRET = "the secret of the comparison"


@dataclass(frozen=True)
class Credentials:
    directory: Path

    def make(self) -> None:
        (self.directory / "secret").write_text(SECRET)
        command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=broker"
        command += f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
        subprocess.run(command.split(), cwd=self.directory, check=True, capture_output=True)

    @property
    def for_pintle(self) -> list[str]:
        files = {"admin-secret-file": "secret", "tls-certificate": "certificate", "tls-key": "key"}
        return [f"--{flag}={self.directory / name}" for flag, name in files.items()]

    @property
    def for_load(self) -> Options:
        return {"secret-file": str(self.directory / "secret"), "tls-ca": str(self.directory / "certificate")}

    @property
    def for_apache(self) -> list[str]:
        user, package = json.dumps({"username": "admin", "password": SECRET}), "org.apache.rocketmq.auth"
        settings = [f"initAuthenticationUser={user}"]
        for step in ("authentication", "authorization"):
            provider = f"{package}.{step}.provider.Local{step.title()}MetadataProvider"
            settings += [f"{step}Enabled=true", f"{step}MetadataProvider={provider}"]
        return settings

    @property
    def for_java(self) -> str:
        files = (
            f"-Dtls.server.certPath={self.directory}/certificate -Dtls.server.keyPath={self.directory}/key"
        )
        return f"-Dtls.test.mode.enable=false -Dtls.server.need.client.auth=none {files}"
