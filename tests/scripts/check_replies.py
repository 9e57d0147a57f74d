"""Check replies against an OpenAPI description.

The arguments are the description and a JSON file that has a list of replies under each path.
"""

import json
import sys
from pathlib import Path

from openapi_schema_validator import OAS30Validator, oas30_format_checker


def main(description_file: Path, replies_file: Path) -> int:
    description = json.loads(description_file.read_bytes())
    faults = 0
    for path, replies in json.loads(replies_file.read_bytes()).items():
        operations = description["paths"][path]
        response = (
            operations["get"]["responses"]["200"] if "get" in operations else operations["post"]["responses"]["201"]
        )
        schema = {**response["content"]["application/json"]["schema"], "components": description["components"]}
        validator = OAS30Validator(schema, format_checker=oas30_format_checker)
        for reply in replies:
            for error in validator.iter_errors(reply):
                # The description marks an enum as nullable without listing null in it.
                if error.instance is None and isinstance(error.schema, dict) and error.schema.get("nullable"):
                    continue
                print(f"{path}: {error.json_path}: {error.message}")
                faults += 1
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
