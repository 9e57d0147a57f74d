"""Send one job's log to the OTLP address in the first argument, through OpenTelemetry's own SDK."""

import sys

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

JOB: dict[str, str | int] = {
    "vcs.owner.name": "acme",
    "vcs.repository.name": "widgets",
    "cicd.pipeline.name": "CI",
    "cicd.pipeline.run.id": 7,
    "cicd.pipeline.task.name": "test",
    "cicd.pipeline.task.run.id": "1",
    "matrix.os": "linux",
}


def main(endpoint: str) -> None:
    provider = LoggerProvider(resource=Resource.create(JOB))
    exporter = OTLPLogExporter(endpoint=endpoint, compression=Compression.Gzip)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    logger = provider.get_logger("build")
    for number in range(1500):
        logger.emit(body=f"línea {number}")
    logger.emit(body="error: the gears jam", attributes={"cicd.pipeline.task.run.result": "failure"})
    provider.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
