use evenkeel_wire::workflow::failure::timeout::Type as Timeout;
use evenkeel_wire::workflow::{ActivityType, Failure, RetryPolicy, TaskQueue, failure, outcome};

use super::*;

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

fn request(change: impl FnOnce(&mut StartRequest)) -> StartRequest {
    let mut request = StartRequest {
        namespace: "default".into(),
        activity_id: "a".into(),
        activity_type: Some(ActivityType { name: "work".into() }),
        task_queue: Some(TaskQueue { name: "queue".into(), ..TaskQueue::default() }),
        start_to_close_timeout: seconds(10),
        ..StartRequest::default()
    };
    change(&mut request);
    request
}

impl Activities {
    fn schedule(&mut self, change: impl FnOnce(&mut StartRequest)) -> Result<Token, Code> {
        match self.start(at(0), Uuid::new_v4(), request(change)).map_err(|status| status.code())? {
            Started::New { attempt, .. } => Ok(attempt.token),
            Started::Existing(_) => Err(Code::Ok),
        }
    }

    fn begin(&mut self, second: u64, token: Token) -> bool {
        self.update(token.run, |run| run.start(at(second), token, "worker")).is_ok()
    }

    fn finish(&mut self, token: Token) {
        self.begin(0, token);
        self.update(token.run, |run| run.complete(at(0), token, Bytes::new())).unwrap();
    }

    fn fail(&mut self, second: u64, token: Token, application: failure::Application) {
        let failure =
            Failure { application_failure_info: Some(application), ..Failure::default() }.encode_to_vec();
        self.update(token.run, |run| run.fail(at(second), token, failure.into(), None)).unwrap();
    }

    fn run(&self) -> &Run {
        self.find("default", "a", "").unwrap()
    }
}

#[test]
fn retries_double_their_delay_and_an_old_token_is_void() {
    let mut activities = Activities::default();
    let mut token = activities.schedule(|_| ()).unwrap();
    for (failed, retried) in [(0, 1), (1, 3), (3, 7)] {
        assert!(activities.begin(failed, token));
        activities.fail(failed, token, failure::Application::default());
        assert!(activities.handle_deadlines(at(retried - 1)).is_empty());
        let retry = activities.handle_deadlines(at(retried)).remove(0).token;
        assert!(!activities.begin(retried, token));
        token = retry;
    }
    assert_eq!(activities.run().info().attempt, 4);
}

#[test]
fn a_failure_is_final_by_its_flag_its_type_the_attempts_or_the_time_left() {
    type Case = (fn(&mut StartRequest), bool);
    let cases: [Case; 4] = [
        (|_| (), true),
        (
            |r| {
                r.retry_policy =
                    Some(RetryPolicy { non_retryable_error_types: vec!["Bad".into()], ..Default::default() })
            },
            false,
        ),
        (|r| r.retry_policy = Some(RetryPolicy { maximum_attempts: 1, ..Default::default() }), false),
        (|r| r.schedule_to_close_timeout = seconds(1), false),
    ];
    for (change, non_retryable) in cases {
        let mut activities = Activities::default();
        let token = activities.schedule(change).unwrap();
        activities.begin(0, token);
        activities.fail(
            0,
            token,
            failure::Application { r#type: "Bad".into(), non_retryable, next_retry_delay: None },
        );
        assert_eq!(activities.run().status(), RunStatus::Failed);
    }
}

#[test]
fn each_timeout_ends_the_last_attempt_with_its_type() {
    type Case = (fn(&mut StartRequest), bool, u64, Timeout);
    let cases: [Case; 4] = [
        (|r| r.schedule_to_start_timeout = seconds(2), false, 2, Timeout::ScheduleToStart),
        (|r| r.schedule_to_close_timeout = seconds(3), true, 3, Timeout::ScheduleToClose),
        (|r| r.heartbeat_timeout = seconds(4), true, 5, Timeout::Heartbeat),
        (|_| (), true, 11, Timeout::StartToClose),
    ];
    for (change, is_started, due, expected) in cases {
        let mut activities = Activities::default();
        let once = Some(RetryPolicy { maximum_attempts: 1, ..RetryPolicy::default() });
        let token = activities.schedule(|request| (change(request), request.retry_policy = once).0).unwrap();
        assert!(!is_started || activities.begin(1, token));
        activities.handle_deadlines(at(due - 1));
        assert!(activities.run().outcome().is_none());
        activities.handle_deadlines(at(due));
        let Some(outcome::Value::Failure(failure)) = activities.run().outcome().unwrap().value else {
            panic!()
        };
        assert_eq!(Failure::decode(failure).unwrap().timeout_failure_info.unwrap().timeout_type(), expected);
    }
}

#[test]
fn a_cancel_ends_a_waiting_activity_and_reaches_a_running_one_by_heartbeat() {
    for is_running in [false, true] {
        let mut activities = Activities::default();
        let token = activities.schedule(|_| ()).unwrap();
        assert!(!is_running || activities.begin(0, token));
        activities.update(token.run, |run| run.request_cancel(at(1))).unwrap();
        if is_running {
            assert!(activities.update(token.run, |run| run.heartbeat(at(2), token, None)).unwrap());
            activities.update(token.run, |run| run.confirm_cancel(at(2), token, None)).unwrap();
        }
        assert_eq!((activities.begin(3, token), activities.run().status()), (false, RunStatus::Canceled));
    }
}

#[test]
fn a_taken_id_follows_the_conflict_and_reuse_policies() {
    let mut activities = Activities::default();
    let token = activities.schedule(|r| r.request_id = "first".into()).unwrap();
    assert_eq!(activities.schedule(|r| r.request_id = "first".into()), Err(Code::Ok));
    assert_eq!(activities.schedule(|r| r.set_id_conflict_policy(Conflict::UseExisting)), Err(Code::Ok));
    assert_eq!(activities.schedule(|_| ()), Err(Code::AlreadyExists));
    activities.finish(token);
    for reuse in [Reuse::RejectDuplicate, Reuse::AllowDuplicateFailedOnly] {
        assert_eq!(activities.schedule(|r| r.set_id_reuse_policy(reuse)), Err(Code::AlreadyExists));
    }
    let second = activities.schedule(|_| ()).unwrap();
    activities.abandon(second.run, Some(token.run));
    assert_eq!(activities.run().id, token.run);
}

#[test]
fn a_bad_start_is_refused() {
    let changes: [fn(&mut StartRequest); 9] = [
        |r| r.activity_id.clear(),
        |r| r.activity_id = "x".repeat(1001),
        |r| r.activity_type = None,
        |r| r.task_queue = Some(TaskQueue { name: "/_sys/q/1".into(), ..TaskQueue::default() }),
        |r| r.start_to_close_timeout = None,
        |r| r.heartbeat_timeout = seconds(-1),
        |r| r.start_delay = seconds(1),
        |r| r.input = Some(vec![0; (2 << 20) + 1].into()),
        |r| r.retry_policy = Some(RetryPolicy { backoff_coefficient: f64::NAN, ..RetryPolicy::default() }),
    ];
    for change in changes {
        assert_eq!(Activities::default().schedule(change), Err(Code::InvalidArgument));
    }
    assert!(Activities::default().schedule(|r| r.schedule_to_close_timeout = seconds(i64::MAX)).is_ok());
}

#[test]
fn results_displace_older_outcomes_and_a_closed_runs_token_is_obsolete() {
    let mut activities = Activities { limits: Limits { runs: 10, bytes: 100_000 }, ..Activities::default() };
    let tokens = ["a", "b", "c"].map(|id| activities.schedule(|r| r.activity_id = id.into()).unwrap());
    for token in tokens {
        assert!(!activities.is_obsolete(&token.encode()) && activities.begin(0, token));
        activities.update(token.run, |run| run.complete(at(0), token, vec![0; 60_000].into())).unwrap();
        assert!(activities.is_obsolete(&token.encode()) && activities.bytes <= 100_000);
    }
    assert!(activities.find("default", "c", "").is_ok() && !activities.is_obsolete(b"an embedder's task"));
}

#[test]
fn closed_runs_make_room_and_expire_but_open_ones_stay() {
    for limits in [
        Limits { runs: 1, ..Limits::default() },
        Limits { bytes: size_of::<Run>() + 100, ..Limits::default() },
    ] {
        let mut activities = Activities { limits, ..Activities::default() };
        let token = activities.schedule(|_| ()).unwrap();
        assert_eq!(activities.schedule(|r| r.activity_id = "b".into()), Err(Code::ResourceExhausted));
        activities.finish(token);
        let token = activities.schedule(|r| r.activity_id = "b".into()).unwrap();
        activities.finish(token);
        activities.handle_deadlines(at(3600));
        assert_eq!((activities.runs.len(), activities.newest.len(), activities.bytes), (0, 0, 0));
    }
}
