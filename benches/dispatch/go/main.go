// The Go worker of the dispatch benchmark. The README beside the three workers describes what they share.
package main

import (
	"bufio"
	"context"
	"flag"
	"log"
	"log/slog"
	"os"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
)

func main() {
	address := flag.String("address", "", "host:port of a Temporal frontend or a gateway")
	queue := flag.String("queue", "", "the task queue to poll")
	identity := flag.String("identity", "", "the worker's identity")
	slots := flag.Int("slots", 0, "activity slots, instead of the SDK's default")
	autoscale := flag.Int("autoscale", 0, "autoscale the activity pollers, starting with this many")
	cores := flag.Int("cores", 0, "the cores that running activities share; with none they only wait")
	speed := flag.Float64("speed", 1, "the work that a core does in a unit of time")
	workflows := flag.Bool("workflows", false, "also serve the workflows and the Nexus operation")
	starts := flag.Int("start", 0, "start this many workflows one after another, and exit")
	flag.Parse()
	if *address == "" || *queue == "" || *identity == "" {
		log.Fatal("--address, --queue and --identity are required")
	}

	warnings := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	connection, err := client.Dial(client.Options{
		HostPort: *address,
		Identity: *identity,
		Logger:   sdklog.NewStructuredLogger(warnings),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	if *starts > 0 {
		startWorkflows(connection, *queue, *starts)
		return
	}

	options := worker.Options{MaxConcurrentActivityExecutionSize: *slots, DisableWorkflowWorker: !*workflows}
	if *autoscale > 0 {
		options.ActivityTaskPollerBehavior = worker.NewPollerBehaviorAutoscaling(
			worker.PollerBehaviorAutoscalingOptions{InitialNumberOfPollers: *autoscale})
	}
	work := &Work{processor: NewProcessor(*cores, *speed)}
	sdkWorker := worker.New(connection, *queue, options)
	sdkWorker.RegisterActivityWithOptions(work.Run, activity.RegisterOptions{Name: "Work"})
	if *workflows {
		registerWorkflows(sdkWorker)
	}

	report(Event{Event: "ready"})
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch commands.Text() {
		case "start":
			if err := sdkWorker.Start(); err != nil {
				log.Fatal(err)
			}
			defer sdkWorker.Stop()
		case "fail":
			work.failing.Store(true)
		case "heal":
			work.failing.Store(false)
		default:
			log.Fatalf("unknown command %q", commands.Text())
		}
	}
}

func startWorkflows(connection client.Client, queue string, count int) {
	for range count {
		options := client.StartWorkflowOptions{TaskQueue: queue}
		if _, err := connection.ExecuteWorkflow(context.Background(), options, "Any"); err != nil {
			log.Fatal(err)
		}
	}
}
