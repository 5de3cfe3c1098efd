"""Print each method that the official SDK knows, with the number of its request's namespace field, as JSON."""

import json

from temporalio.api.operatorservice.v1 import request_response_pb2 as operator
from temporalio.api.workflowservice.v1 import request_response_pb2 as workflow

methods = []
for module, service in [(workflow, "WorkflowService"), (operator, "OperatorService")]:
    for name, message in module.DESCRIPTOR.message_types_by_name.items():
        if name.endswith("Request"):
            field = message.fields_by_name.get("namespace")
            path = f"/{module.DESCRIPTOR.package}.{service}/{name.removesuffix('Request')}"
            methods.append([path, field.number if field else None])
print(json.dumps(methods))
