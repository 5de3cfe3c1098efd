package evenkeel;

import io.temporal.client.WorkflowClient;
import io.temporal.client.WorkflowClientOptions;
import io.temporal.client.WorkflowOptions;
import io.temporal.serviceclient.WorkflowServiceStubs;
import io.temporal.serviceclient.WorkflowServiceStubsOptions;
import io.temporal.worker.Worker;
import io.temporal.worker.WorkerFactory;
import io.temporal.worker.WorkerOptions;
import io.temporal.worker.tuning.PollerBehaviorAutoscaling;
import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import java.util.concurrent.TimeUnit;

/** The Java worker of the dispatch benchmark. The README beside the three workers describes what they share. */
public final class Main {
  private Main() {}

  public static void main(String[] arguments) {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    Flags flags = new Flags(arguments);
    WorkflowServiceStubs service =
        WorkflowServiceStubs.newServiceStubs(WorkflowServiceStubsOptions.newBuilder().setTarget(flags.address).build());
    WorkflowClient client =
        WorkflowClient.newInstance(service, WorkflowClientOptions.newBuilder().setIdentity(flags.identity).build());

    if (flags.starts > 0) {
      for (int number = 0; number < flags.starts; number++) {
        client.newUntypedWorkflowStub("Any", WorkflowOptions.newBuilder().setTaskQueue(flags.queue).build()).start();
      }
      System.exit(0);
    }

    WorkerOptions.Builder options = WorkerOptions.newBuilder().setMaxConcurrentActivityExecutionSize(flags.slots);
    if (flags.autoscale > 0) {
      options.setActivityTaskPollersBehavior(new PollerBehaviorAutoscaling(null, null, flags.autoscale));
    }
    Work work = new Work(new Processor(flags.cores, flags.speed));
    WorkerFactory factory = WorkerFactory.newInstance(client);
    Worker worker = factory.newWorker(flags.queue, options.build());
    worker.registerActivitiesImplementations(work);
    if (flags.workflows) {
      Workflows.register(worker);
    }

    Work.report(Work.event("ready"));
    Scanner commands = new Scanner(System.in, StandardCharsets.UTF_8);
    while (commands.hasNextLine()) {
      String command = commands.nextLine();
      switch (command) {
        case "start" -> factory.start();
        case "fail" -> work.setFailing(true);
        case "heal" -> work.setFailing(false);
        default -> {
          System.err.println("unknown command " + command);
          System.exit(1);
        }
      }
    }
    factory.shutdown();
    factory.awaitTermination(10, TimeUnit.SECONDS);
    System.exit(0);
  }
}
