package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
)

// Task is the input of the activity, and of the workflow that runs it.
type Task struct {
	ID        string `json:"id"`
	WorkMs    int64  `json:"work_ms"`
	TimeoutMs int64  `json:"timeout_ms"`
}

// Event is one line of the worker's output.
type Event struct {
	Event   string  `json:"event"`
	At      float64 `json:"at"`
	Task    string  `json:"task,omitempty"`
	Attempt int32   `json:"attempt,omitempty"`
	Outcome string  `json:"outcome,omitempty"`
}

// Work is the activity.
type Work struct {
	processor *Processor
	failing   atomic.Bool
}

// Run makes one attempt at a task.
func (w *Work) Run(ctx context.Context, task Task) error {
	attempt := activity.GetInfo(ctx).Attempt
	report(Event{Event: "start", Task: task.ID, Attempt: attempt})
	if w.failing.Load() {
		report(Event{Event: "end", Task: task.ID, Attempt: attempt, Outcome: "failed"})
		// A benign failure keeps the SDK from logging each one.
		return temporal.NewApplicationErrorWithOptions("told to fail", "Broken",
			temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
	}
	w.processor.Run(float64(task.WorkMs) / 1000)
	report(Event{Event: "end", Task: task.ID, Attempt: attempt, Outcome: "completed"})
	return nil
}

func report(event Event) {
	event.At = float64(time.Now().UnixMicro()) / 1e6
	if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
		log.Fatal(err)
	}
}
