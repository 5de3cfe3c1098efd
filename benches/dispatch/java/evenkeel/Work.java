package evenkeel;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.temporal.activity.Activity;
import io.temporal.failure.ApplicationErrorCategory;
import io.temporal.failure.ApplicationFailure;

/** The activity, which reports each attempt's start and end. */
final class Work implements WorkActivity {
  private final Processor processor;
  private volatile boolean failing;

  Work(Processor processor) {
    this.processor = processor;
  }

  void setFailing(boolean failing) {
    this.failing = failing;
  }

  @Override
  public void run(Task task) {
    report(attemptEvent("start", task));
    if (failing) {
      report(attemptEvent("end", task).put("outcome", "failed"));
      // A benign failure keeps the SDK from logging each one.
      throw ApplicationFailure.newBuilder()
          .setMessage("told to fail")
          .setType("Broken")
          .setCategory(ApplicationErrorCategory.BENIGN)
          .build();
    }
    try {
      processor.run(task.workMs() / 1000.0);
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
      throw Activity.wrap(interruption);
    }
    report(attemptEvent("end", task).put("outcome", "completed"));
  }

  static ObjectNode event(String name) {
    return JsonNodeFactory.instance.objectNode().put("event", name).put("at", System.currentTimeMillis() / 1000.0);
  }

  static void report(ObjectNode event) {
    System.out.println(event);
  }

  private static ObjectNode attemptEvent(String name, Task task) {
    return event(name).put("task", task.id()).put("attempt", Activity.getExecutionContext().getInfo().getAttempt());
  }
}
