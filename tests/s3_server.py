"""A real S3 server on loopback: SeaweedFS if it is installed, and otherwise moto's."""

import shutil
import subprocess
from contextlib import suppress

from conftest import free_port, wait_for
from pyarrow.fs import S3FileSystem

BUCKET = "runs"


class S3Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._ports = {
            f"{service}.{kind}": free_port()
            for service in ("master", "volume", "filer", "s3")
            for kind in ("port", "port.grpc")
        } | {"s3.port": self.port, "s3.port.iceberg": 0}

    def start(self):
        """With the files that it had when it stopped. `environment` must be in force."""
        if shutil.which("weed"):
            options = [f"-{name}={port}" for name, port in self._ports.items()]
            options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
            options += ["-master.volumeSizeLimitMB=64", "-volume.max=50", f"-dir={self.folder}"]
            with (self.folder / "log").open("a") as log:
                self._weed = subprocess.Popen(
                    ["weed", "server", "-s3", *options], cwd=self.folder, stdout=log, stderr=log
                )
        else:
            from moto.server import ThreadedMotoServer

            self._moto = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
            self._moto.start()
        wait_for(self._takes_files, 90)

    def stop(self):
        if shutil.which("weed"):
            self._weed.kill()
            self._weed.wait()
        else:
            self._moto.stop()

    def _takes_files(self):
        address = self.environment["AWS_ENDPOINT_URL"]
        storage = S3FileSystem(endpoint_override=address, allow_bucket_creation=True)
        with suppress(OSError):
            storage.create_dir(BUCKET)
            with storage.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(b"yes")
            return True
