//! Publishes this member's reports, and hears those of all.

use std::convert::Infallible;

use evenkeel_fleet::group::{BadReport, Heard};
use evenkeel_runtime::now;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, PushInfo, PushKind, Value};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Group;
use super::store::{Away, PATIENCE, RETRY_AFTER};

/// The most reports that wait to be read. A member that falls further behind starts again.
const MAX_UNREAD_REPORTS: usize = 1024;

impl Group {
    /// It never returns.
    pub(super) async fn keep_reporting(&self) {
        loop {
            let (sender, reports) = mpsc::channel(MAX_UNREAD_REPORTS);
            let has_gap = CancellationToken::new();
            let config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE)).set_push_sender({
                let has_gap = has_gap.clone();
                move |push: PushInfo| pass_on(push, &sender).inspect_err(|_| has_gap.cancel())
            });

            let session = self.store.session(config, |connection| self.report(connection, reports));
            let away = has_gap.run_until_cancelled(session).await.unwrap_or(Away::Closed);
            self.handle_store_lost(&away);
            sleep(RETRY_AFTER).await;
        }
    }

    async fn report(
        &self,
        mut connection: MultiplexedConnection,
        mut reports: mpsc::Receiver<Vec<u8>>,
    ) -> Result<Infallible, Away> {
        let channel = self.store.channel();
        connection.subscribe(&channel).await?;
        self.member.lock().handle_connected(now());

        loop {
            let about = self.about();
            let report = self.member.lock().report(now(), about);
            redis::cmd("PUBLISH").arg(&channel).arg(report).exec_async(&mut connection).await?;
            timeout(PATIENCE, self.hear_until_own(&mut reports)).await??;
            self.handle_round();

            let interval = self.member.lock().interval();
            // Only a forged copy of this member's report would end the wait early.
            timeout(interval, self.hear_until_own(&mut reports)).await.unwrap_or(Ok(()))?;
        }
    }

    async fn hear_until_own(&self, reports: &mut mpsc::Receiver<Vec<u8>>) -> Result<(), Away> {
        loop {
            let report = reports.recv().await.ok_or(Away::Closed)?;
            let heard = self.member.lock().hear(now(), &report);
            match heard {
                Ok(Heard::Own) => return Ok(()),
                Ok(Heard::Peer) => {}
                Err(reason) => self.note_ignored(reason),
            }
        }
    }

    fn note_ignored(&self, reason: BadReport) {
        let mut state = self.state.lock();
        state.ignored_reports += 1;
        // The metric has the count, so the log mentions only reports 1, 2, 4, 8 and so on.
        if state.ignored_reports.is_power_of_two() {
            tracing::warn!(count = state.ignored_reports, "a report in the group is ignored, as {reason}");
        }
    }
}

/// Fails if a report has been missed, as the leases rest on hearing every one.
fn pass_on(mut push: PushInfo, reports: &mpsc::Sender<Vec<u8>>) -> Result<(), Away> {
    match (push.kind, push.data.pop()) {
        (PushKind::Message, Some(Value::BulkString(report))) => {
            reports.try_send(report).map_err(|_| Away::Closed)
        }
        (PushKind::Disconnection, _) => Err(Away::Closed),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_with_no_room_to_wait_ends_the_connection() {
        let (sender, _unread) = mpsc::channel(MAX_UNREAD_REPORTS);
        let report = || PushInfo { kind: PushKind::Message, data: vec![Value::BulkString(vec![1])] };
        for _ in 0..MAX_UNREAD_REPORTS {
            pass_on(report(), &sender).unwrap();
        }
        assert!(matches!(pass_on(report(), &sender), Err(Away::Closed)));
    }
}
