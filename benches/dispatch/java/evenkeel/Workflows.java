package evenkeel;

import io.nexusrpc.Operation;
import io.nexusrpc.Service;
import io.nexusrpc.handler.OperationHandler;
import io.nexusrpc.handler.OperationImpl;
import io.nexusrpc.handler.ServiceImpl;
import io.temporal.activity.ActivityOptions;
import io.temporal.common.RetryOptions;
import io.temporal.worker.Worker;
import io.temporal.workflow.NexusServiceOptions;
import io.temporal.workflow.Workflow;
import io.temporal.workflow.WorkflowInterface;
import io.temporal.workflow.WorkflowMethod;
import java.time.Duration;

/** The workflows and the Nexus operation. */
public final class Workflows {
  private Workflows() {}

  static void register(Worker worker) {
    worker.registerWorkflowImplementationTypes(OneActivityImpl.class, OneOperationImpl.class);
    worker.registerNexusServiceImplementation(new EchoImpl());
  }

  /** Runs the task on the workflow's own queue, where the SDK may ask for it eagerly. */
  @WorkflowInterface
  public interface OneActivity {
    @WorkflowMethod
    void run(Task task);
  }

  /** Has a Nexus endpoint echo its own name. */
  @WorkflowInterface
  public interface OneOperation {
    @WorkflowMethod
    String run(String endpoint);
  }

  @Service
  public interface Echo {
    @Operation
    String echo(String text);
  }

  public static final class OneActivityImpl implements OneActivity {
    @Override
    public void run(Task task) {
      RetryOptions retry = RetryOptions.newBuilder().setInitialInterval(Duration.ofSeconds(1)).setBackoffCoefficient(1).build();
      ActivityOptions options =
          ActivityOptions.newBuilder().setStartToCloseTimeout(Duration.ofMillis(task.timeoutMs())).setRetryOptions(retry).build();
      Workflow.newActivityStub(WorkActivity.class, options).run(task);
    }
  }

  public static final class OneOperationImpl implements OneOperation {
    @Override
    public String run(String endpoint) {
      NexusServiceOptions options = NexusServiceOptions.newBuilder().setEndpoint(endpoint).build();
      return Workflow.newNexusServiceStub(Echo.class, options).echo(endpoint);
    }
  }

  @ServiceImpl(service = Echo.class)
  public static final class EchoImpl {
    @OperationImpl
    public OperationHandler<String, String> echo() {
      return OperationHandler.sync((context, details, text) -> text);
    }
  }
}
