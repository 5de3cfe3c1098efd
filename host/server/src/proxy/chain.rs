//! Two interceptors as one. A chain is a type and not a list, so a call needs no allocation or dynamic call for it.

use evenkeel_metrics::Sink;

use super::{Answer, Ending, Interceptor, Message, Parties, Request, Verdict, Wants};

/// What [`Interceptor::then`] makes. Each of the two is given only the steps that it wants.
pub(crate) struct Chain<Outer, Inner> {
    /// The interceptor that is nearer to the client.
    pub(super) outer: Outer,
    /// The interceptor that is nearer to upstream.
    pub(super) inner: Inner,
}

pub(crate) struct ChainState<Outer, Inner> {
    outer: Outer,
    inner: Inner,
}

impl<Outer: Interceptor, Inner: Interceptor<Notes = Outer::Notes>> Interceptor for Chain<Outer, Inner> {
    type Notes = Outer::Notes;
    type State = ChainState<Outer::State, Inner::State>;

    fn start(&self, path: &str) -> Self::State {
        ChainState { outer: self.outer.start(path), inner: self.inner.start(path) }
    }

    fn wants(&self, state: &Self::State) -> Wants {
        self.outer.wants(&state.outer).union(self.inner.wants(&state.inner))
    }

    async fn on_request(
        &self,
        state: &mut Self::State,
        request: &mut Request<'_>,
        notes: &mut Self::Notes,
    ) -> Verdict {
        if self.outer.wants(&state.outer).any_of_request()
            && let Verdict::Answer(answer) = self.outer.on_request(&mut state.outer, request, notes).await
        {
            return Verdict::Answer(answer);
        }
        if self.inner.wants(&state.inner).any_of_request() {
            return self.inner.on_request(&mut state.inner, request, notes).await;
        }
        Verdict::Forward
    }

    fn on_response(&self, state: &mut Self::State, response: &mut Message<'_>) {
        if self.inner.wants(&state.inner).response {
            self.inner.on_response(&mut state.inner, response);
        }
        if self.outer.wants(&state.outer).response {
            self.outer.on_response(&mut state.outer, response);
        }
    }

    fn on_drain_timeout(&self, state: &Self::State) -> Option<Answer> {
        self.inner.on_drain_timeout(&state.inner).or_else(|| self.outer.on_drain_timeout(&state.outer))
    }

    fn on_port_closed(&self) {
        self.inner.on_port_closed();
        self.outer.on_port_closed();
    }

    fn on_parties(&self, state: &mut Self::State, parties: Parties) {
        self.inner.on_parties(&mut state.inner, parties);
        self.outer.on_parties(&mut state.outer, parties);
    }

    fn on_end(&self, state: &mut Self::State, ending: Ending<'_>) {
        if self.inner.wants(&state.inner).ending {
            self.inner.on_end(&mut state.inner, ending);
        }
        if self.outer.wants(&state.outer).ending {
            self.outer.on_end(&mut state.outer, ending);
        }
    }

    fn report(&self, sink: &mut dyn Sink) {
        self.outer.report(sink);
        self.inner.report(sink);
    }
}
