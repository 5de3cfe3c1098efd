package main

import (
	"context"
	"time"

	"github.com/nexus-rpc/sdk-go/nexus"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// OneActivity runs the task on the workflow's own queue, where the SDK may ask for it eagerly.
func OneActivity(ctx workflow.Context, task Task) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: time.Duration(task.TimeoutMs) * time.Millisecond,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, BackoffCoefficient: 1},
	})
	return workflow.ExecuteActivity(ctx, "Work", task).Get(ctx, nil)
}

// OneOperation has a Nexus endpoint echo its own name.
func OneOperation(ctx workflow.Context, endpoint string) (string, error) {
	var echoed string
	err := workflow.NewNexusClient(endpoint, "Echo").
		ExecuteOperation(ctx, "echo", endpoint, workflow.NexusOperationOptions{}).Get(ctx, &echoed)
	return echoed, err
}

func echo(_ context.Context, text string, _ nexus.StartOperationOptions) (string, error) {
	return text, nil
}

func registerWorkflows(sdkWorker worker.Worker) {
	sdkWorker.RegisterWorkflow(OneActivity)
	sdkWorker.RegisterWorkflow(OneOperation)
	service := nexus.NewService("Echo")
	service.MustRegister(nexus.NewSyncOperation("echo", echo))
	sdkWorker.RegisterNexusService(service)
}
