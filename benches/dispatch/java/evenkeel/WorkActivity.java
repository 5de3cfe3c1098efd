package evenkeel;

import io.temporal.activity.ActivityInterface;
import io.temporal.activity.ActivityMethod;

/** The activity as the SDK and the workflow see it. */
@ActivityInterface
public interface WorkActivity {
  @ActivityMethod(name = "Work")
  void run(Task task);
}
