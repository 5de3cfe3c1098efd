"""Print the name of the field that each argument leads to. An argument is `Message:[1, 2]`."""

import json
import sys

from temporalio.api.workflowservice.v1 import request_response_pb2

for argument in sys.argv[1:]:
    name, path = argument.split(":")
    message = request_response_pb2.DESCRIPTOR.message_types_by_name[name]
    for number in json.loads(path):
        field = message.fields_by_number[number]
        name += "." + field.name
        message = field.message_type
    print(name)
