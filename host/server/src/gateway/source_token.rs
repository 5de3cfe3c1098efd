//! Puts a relay's own token on the calls that it passes to its source.

use super::RequestNotes;
use crate::net::credential::Credential;
use crate::proxy::{Answer, Interceptor, Request, Verdict, Wants};

pub(super) struct SourceToken(pub(super) Credential);

impl Interceptor for SourceToken {
    type Notes = RequestNotes;
    type State = ();

    fn start(&self, _path: &str) {}

    fn wants(&self, _state: &()) -> Wants {
        Wants { request_headers: !matches!(self.0, Credential::None), ..Wants::NOTHING }
    }

    async fn on_request(&self, _: &mut (), request: &mut Request<'_>, _: &mut RequestNotes) -> Verdict {
        match self.0.request(()).await {
            Ok(with_token) => {
                request.message.headers.extend(with_token.into_parts().0.into_headers());
                Verdict::Forward
            }
            Err(status) => Verdict::Answer(Answer { message: None, status }),
        }
    }
}
