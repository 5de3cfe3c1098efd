package evenkeel;

import com.fasterxml.jackson.annotation.JsonProperty;

/** The input of the activity, and of the workflow that runs it. */
public record Task(String id, @JsonProperty("work_ms") long workMs, @JsonProperty("timeout_ms") long timeoutMs) {}
