package evenkeel;

import java.util.concurrent.TimeUnit;

/** Makes tasks sleep as if they shared its cores equally. With no cores, tasks do not slow each other. */
final class Processor {
  private final int cores;
  private final double speed;
  private int running;
  // All running tasks advance alike, so one count of the seconds of work done serves them all.
  private double progress;
  private long updated = System.nanoTime();

  Processor(int cores, double speed) {
    this.cores = cores;
    this.speed = speed;
  }

  /** Returns once the task has had this many seconds of a core. */
  synchronized void run(double seconds) throws InterruptedException {
    addRunning(1);
    try {
      for (double finish = progress + seconds; progress < finish; advance()) {
        TimeUnit.NANOSECONDS.timedWait(this, (long) ((finish - progress) / rate() * 1e9));
      }
    } finally {
      addRunning(-1);
    }
  }

  private double rate() {
    return cores == 0 || running <= cores ? speed : speed * cores / running;
  }

  private void advance() {
    long now = System.nanoTime();
    progress += (now - updated) / 1e9 * rate();
    updated = now;
  }

  private void addRunning(int count) {
    advance();
    running += count;
    // The rate has changed, so the sleepers must work out their ends again.
    notifyAll();
  }
}
