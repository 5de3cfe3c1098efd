//! Every method that is counted under its own name, with where its request names a namespace and whether it waits.
//!
//! A test compares this list with the descriptors in the official Python SDK.

use Waits::{Always, IfSet, Never};

const WORKFLOW: &str = "/temporal.api.workflowservice.v1.WorkflowService";
const OPERATOR: &str = "/temporal.api.operatorservice.v1.OperatorService";
const ADMIN: &str = "/temporal.server.api.adminservice.v1.AdminService";
const HEALTH: &str = "/grpc.health.v1.Health";

/// One method of a Temporal frontend.
#[derive(Clone, Copy)]
pub(crate) struct Rpc {
    service: &'static str,
    pub(crate) name: &'static str,
    /// The number of the request's field `namespace`, if it has one.
    pub(crate) namespace_field: Option<u32>,
    pub(crate) waits: Waits,
}

/// Whether a call waits for something to happen, so that its duration says nothing of the server's health.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waits {
    Never,
    Always,
    /// The call waits if the request's field of this number is true, or not empty.
    IfSet(u32),
}

impl Rpc {
    pub(crate) const COUNT: usize = ALL.len();

    pub(crate) fn of(path: &str) -> Option<&'static Self> {
        let (service, name) = path.rsplit_once('/')?;
        let index = ALL.binary_search_by_key(&name, |rpc| rpc.name).ok()?;
        Some(&ALL[index]).filter(|rpc| rpc.service == service)
    }

    const fn no_namespace(self) -> Self {
        Self { namespace_field: None, ..self }
    }

    const fn namespace_in(self, field: u32) -> Self {
        Self { namespace_field: Some(field), ..self }
    }

    const fn waits(self, waits: Waits) -> Self {
        Self { waits, ..self }
    }
}

const fn rpc(service: &'static str, name: &'static str) -> Rpc {
    Rpc { service, name, namespace_field: Some(1), waits: Never }
}

const fn workflow(name: &'static str) -> Rpc {
    rpc(WORKFLOW, name)
}

const fn operator(name: &'static str) -> Rpc {
    rpc(OPERATOR, name)
}

/// The methods are sorted by name, and no two have the same one.
const ALL: &[Rpc] = &[
    operator("AddOrUpdateRemoteCluster").no_namespace(),
    operator("AddSearchAttributes").namespace_in(2),
    rpc(HEALTH, "Check").no_namespace(),
    workflow("CountActivityExecutions"),
    workflow("CountNexusOperationExecutions"),
    workflow("CountSchedules"),
    workflow("CountWorkers"),
    workflow("CountWorkflowExecutions"),
    operator("CreateNexusEndpoint").no_namespace(),
    workflow("CreateSchedule"),
    workflow("CreateWorkerDeployment"),
    workflow("CreateWorkerDeploymentVersion"),
    workflow("CreateWorkflowRule"),
    workflow("DeleteActivityExecution"),
    operator("DeleteNamespace"),
    operator("DeleteNexusEndpoint").no_namespace(),
    workflow("DeleteNexusOperationExecution"),
    workflow("DeleteSchedule"),
    workflow("DeleteWorkerDeployment"),
    workflow("DeleteWorkerDeploymentVersion"),
    workflow("DeleteWorkflowExecution"),
    workflow("DeleteWorkflowRule"),
    workflow("DeprecateNamespace"),
    workflow("DescribeActivityExecution").waits(IfSet(6)),
    workflow("DescribeBatchOperation"),
    rpc(ADMIN, "DescribeCluster").no_namespace(),
    workflow("DescribeDeployment"),
    workflow("DescribeNamespace"),
    operator("DescribeNamespaceRestore"),
    workflow("DescribeNexusOperationExecution").waits(IfSet(6)),
    workflow("DescribeSchedule"),
    workflow("DescribeTaskQueue"),
    workflow("DescribeWorker"),
    workflow("DescribeWorkerDeployment"),
    workflow("DescribeWorkerDeploymentVersion"),
    workflow("DescribeWorkflowExecution"),
    workflow("DescribeWorkflowRule"),
    workflow("ExecuteMultiOperation").waits(Always),
    workflow("FetchWorkerConfig"),
    workflow("GetClusterInfo").no_namespace(),
    workflow("GetCurrentDeployment"),
    workflow("GetDeploymentReachability"),
    operator("GetNexusEndpoint").no_namespace(),
    workflow("GetSearchAttributes").no_namespace(),
    workflow("GetSystemInfo").no_namespace(),
    workflow("GetWorkerBuildIdCompatibility"),
    workflow("GetWorkerTaskReachability"),
    workflow("GetWorkerVersioningRules"),
    workflow("GetWorkflowExecutionHistory").waits(IfSet(5)),
    workflow("GetWorkflowExecutionHistoryReverse"),
    workflow("ListActivityExecutions"),
    workflow("ListArchivedWorkflowExecutions"),
    workflow("ListBatchOperations"),
    workflow("ListClosedWorkflowExecutions"),
    operator("ListClusters").no_namespace(),
    workflow("ListDeployments"),
    workflow("ListNamespaces").no_namespace(),
    operator("ListNexusEndpoints").no_namespace(),
    workflow("ListNexusOperationExecutions"),
    workflow("ListOpenWorkflowExecutions"),
    workflow("ListScheduleMatchingTimes"),
    workflow("ListSchedules"),
    operator("ListSearchAttributes"),
    workflow("ListTaskQueuePartitions"),
    workflow("ListWorkerDeployments"),
    workflow("ListWorkers"),
    workflow("ListWorkflowExecutions"),
    workflow("ListWorkflowRules"),
    workflow("PatchSchedule"),
    workflow("PauseActivity"),
    workflow("PauseActivityExecution"),
    workflow("PauseWorkflowExecution"),
    workflow("PollActivityExecution").waits(Always),
    workflow("PollActivityTaskQueue").waits(Always),
    workflow("PollNexusOperationExecution").waits(Always),
    workflow("PollNexusTaskQueue").waits(Always),
    workflow("PollWorkflowExecutionTimeSkipping").waits(Always),
    workflow("PollWorkflowExecutionUpdate").waits(Always),
    workflow("PollWorkflowTaskQueue").waits(Always),
    workflow("QueryWorkflow"),
    workflow("RecordActivityTaskHeartbeat").namespace_in(4),
    workflow("RecordActivityTaskHeartbeatById"),
    workflow("RecordWorkerHeartbeat"),
    workflow("RegisterNamespace"),
    operator("RemoveRemoteCluster").no_namespace(),
    operator("RemoveSearchAttributes").namespace_in(2),
    workflow("RequestCancelActivityExecution"),
    workflow("RequestCancelNexusOperationExecution"),
    workflow("RequestCancelWorkflowExecution"),
    workflow("ResetActivity"),
    workflow("ResetActivityExecution"),
    workflow("ResetStickyTaskQueue"),
    workflow("ResetWorkflowExecution"),
    workflow("RespondActivityTaskCanceled").namespace_in(4),
    workflow("RespondActivityTaskCanceledById"),
    workflow("RespondActivityTaskCompleted").namespace_in(4),
    workflow("RespondActivityTaskCompletedById"),
    workflow("RespondActivityTaskFailed").namespace_in(4),
    workflow("RespondActivityTaskFailedById"),
    workflow("RespondNexusTaskCompleted"),
    workflow("RespondNexusTaskFailed"),
    workflow("RespondQueryTaskCompleted").namespace_in(6),
    workflow("RespondWorkflowTaskCompleted").namespace_in(9),
    workflow("RespondWorkflowTaskFailed").namespace_in(6),
    operator("RestoreNamespace"),
    workflow("ScanWorkflowExecutions"),
    workflow("SetCurrentDeployment"),
    workflow("SetWorkerDeploymentCurrentVersion"),
    workflow("SetWorkerDeploymentManager"),
    workflow("SetWorkerDeploymentRampingVersion"),
    workflow("ShutdownWorker"),
    workflow("SignalWithStartWorkflowExecution"),
    workflow("SignalWorkflowExecution"),
    operator("SoftDeleteNamespace"),
    workflow("StartActivityExecution"),
    workflow("StartBatchOperation"),
    workflow("StartNexusOperationExecution"),
    workflow("StartWorkflowExecution"),
    workflow("StopBatchOperation"),
    rpc(ADMIN, "StreamWorkflowReplicationMessages").no_namespace().waits(Always),
    workflow("TerminateActivityExecution"),
    workflow("TerminateNexusOperationExecution"),
    workflow("TerminateWorkflowExecution"),
    workflow("TriggerWorkflowRule"),
    workflow("UnpauseActivity"),
    workflow("UnpauseActivityExecution"),
    workflow("UnpauseWorkflowExecution"),
    workflow("UpdateActivityExecutionOptions"),
    workflow("UpdateActivityOptions"),
    workflow("UpdateNamespace"),
    operator("UpdateNexusEndpoint").no_namespace(),
    workflow("UpdateSchedule"),
    workflow("UpdateTaskQueueConfig"),
    workflow("UpdateWorkerBuildIdCompatibility"),
    workflow("UpdateWorkerConfig"),
    workflow("UpdateWorkerDeploymentVersionComputeConfig"),
    workflow("UpdateWorkerDeploymentVersionMetadata"),
    workflow("UpdateWorkerVersioningRules"),
    workflow("UpdateWorkflowExecution").waits(Always),
    workflow("UpdateWorkflowExecutionOptions"),
    workflow("ValidateWorkerDeploymentVersionComputeConfig"),
    rpc(HEALTH, "Watch").no_namespace().waits(Always),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_is_found_under_its_own_service_only() {
        assert!(ALL.is_sorted_by(|first, second| first.name < second.name));
        for rpc in ALL {
            assert_eq!(Rpc::of(&format!("{}/{}", rpc.service, rpc.name)).unwrap().name, rpc.name);
            assert!(Rpc::of(&format!("/other.Service/{}", rpc.name)).is_none());
        }
    }
}
