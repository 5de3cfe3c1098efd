"""Compare Evenkeel's schema, field by field, with the descriptors in the official SDK."""

import sys
from pathlib import Path

import temporalio.api.errordetails.v1
import temporalio.api.workflowservice.v1  # noqa: F401  (registers the descriptors)
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FieldDescriptor

PACKAGE = "temporal.api.workflowservice.v1"
# Messages that travel inside bytes, so that no method leads to them.
EMBEDDED = {
    "Failure": "temporal.api.failure.v1.Failure",
    "QueueMetadata": "temporal.api.taskqueue.v1.TaskQueueMetadata",
    "WorkerSummary": "temporal.api.worker.v1.WorkerHeartbeat",
    "AlreadyStarted": "temporal.api.errordetails.v1.ActivityExecutionAlreadyStartedFailure",
}

ours, theirs = descriptor_pool.DescriptorPool(), descriptor_pool.Default()
files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
for file in files:
    ours.Add(file)
compared = set()


def compare(our, their):
    for field in our.fields:
        compared.add(field.full_name)
        other = their.fields_by_number[field.number]
        if (field.name, other.name) == ("task_queue_metadata", "binary_checksum"):
            continue  # One message reads both kinds of poll, and this field only in an activity's.
        assert (field.name, field.is_repeated) == (other.name, other.is_repeated), (field.full_name, other.full_name)
        if field.type == FieldDescriptor.TYPE_BYTES and other.message_type:
            continue  # Passed on without being read.
        assert field.type == other.type, (field.full_name, other.full_name)
        if field.message_type:
            compare(field.message_type, other.message_type)
        for value in field.enum_type.values if field.enum_type else []:
            name = value.name.split("_", 1)[1]
            assert other.enum_type.values_by_number[value.number].name.endswith("_" + name), (field.full_name, name)


def fields_of(message):
    yield from (field.full_name for field in message.fields)
    for nested in message.nested_types:
        yield from fields_of(nested)


for method in ours.FindServiceByName(f"{PACKAGE}.WorkflowService").methods:
    compare(method.input_type, theirs.FindMessageTypeByName(f"{PACKAGE}.{method.name}Request"))
    compare(method.output_type, theirs.FindMessageTypeByName(f"{PACKAGE}.{method.name}Response"))
for name, official in EMBEDDED.items():
    compare(ours.FindMessageTypeByName(f"{PACKAGE}.{name}"), theirs.FindMessageTypeByName(official))

messages = [ours.FindMessageTypeByName(f"{PACKAGE}.{m.name}") for f in files if f.package == PACKAGE for m in f.message_type]
unchecked = {field for message in messages for field in fields_of(message)} - compared
assert compared and not unchecked, unchecked
print(f"{len(compared)} fields match")
