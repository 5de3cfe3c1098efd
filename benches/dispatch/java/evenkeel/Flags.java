package evenkeel;

import java.util.Iterator;
import java.util.List;

/** The command line. A zero leaves the SDK's default in place. */
final class Flags {
  String address;
  String queue;
  String identity;
  int slots;
  int autoscale;
  int cores;
  int starts;
  double speed = 1;
  boolean workflows;

  Flags(String[] arguments) {
    for (Iterator<String> words = List.of(arguments).iterator(); words.hasNext(); ) {
      String flag = words.next();
      switch (flag) {
        case "--address" -> address = words.next();
        case "--queue" -> queue = words.next();
        case "--identity" -> identity = words.next();
        case "--slots" -> slots = Integer.parseInt(words.next());
        case "--autoscale" -> autoscale = Integer.parseInt(words.next());
        case "--cores" -> cores = Integer.parseInt(words.next());
        case "--start" -> starts = Integer.parseInt(words.next());
        case "--speed" -> speed = Double.parseDouble(words.next());
        case "--workflows" -> workflows = true;
        default -> throw new IllegalArgumentException("unknown flag " + flag);
      }
    }
    if (address == null || queue == null || identity == null) {
      throw new IllegalArgumentException("--address, --queue and --identity are required");
    }
  }
}
