//! `/v1/policies`: versions and their roles.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Request};
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenkeel_engine::{
    Action, Builtin, Digest, Error, Guards, HistoryEntry, Hook, MAX_COMPONENT_BYTES, Origin, Pauser, Refusal,
    Scope, Settings, Stage, Status, Upload,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Admin, ApiError, Caller, Shared, audited, blocking, body};

/// Each holds its component in memory while it waits for its turn to compile.
const MAX_UPLOADS: usize = 4;

#[derive(Clone)]
pub(super) struct UploadSlots(Arc<Semaphore>);

impl Default for UploadSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UPLOADS)))
    }
}

/// The body of `POST /v1/policies`, and without a component, of `POST /v1/policies/{hook}/configure`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UploadRequest {
    /// The component, in base64. Give this or `builtin`.
    pub component: Option<String>,
    /// The name of one of the server's built-ins.
    pub builtin: Option<String>,
    /// Where the component came from.
    pub source: Option<String>,
    /// By default, every hook that the component exports.
    pub hook: Option<Hook>,
    /// By default, none.
    #[serde(deserialize_with = "body::settings")]
    pub settings: Option<Settings>,
    /// For each call.
    pub fuel: Option<u64>,
    /// For each instance.
    pub memory_bytes: Option<u64>,
    /// By default, every fleet.
    pub scope: Scope,
    /// With this it becomes the candidate.
    pub stage: Option<Stage>,
    /// For a candidate.
    pub guards: Guards,
    /// The revision that the caller saw. By default, that of the moment when the request began.
    pub revision: Option<u64>,
}

/// The optional body of a promotion, a rollback or an unbinding.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeRequest {
    /// By default, the default binding.
    pub scope: Scope,
    /// The revision that the caller saw.
    pub revision: Option<u64>,
}

impl UploadRequest {
    /// An upload of this component.
    pub fn of(component: &[u8]) -> Self {
        Self { component: Some(BASE64_STANDARD.encode(component)), ..Self::default() }
    }

    /// `configured` is the hook whose active component is meant.
    fn into_upload(self, configured: Option<Hook>, origin: Origin) -> Result<Upload, ApiError> {
        let upload = match (self.component, self.builtin, configured) {
            (None, None, Some(hook)) if self.hook.is_none_or(|named| named == hook) => {
                Upload::of_active(hook)
            }
            (_, _, Some(_)) => {
                return Err(ApiError::bad_request(
                    "this changes the settings of what runs; leave out `component`, `builtin` and `hook`",
                ));
            }
            (Some(text), None, _) => Upload::new(body::from_base64("component", &text)?),
            (None, Some(name), _) => Upload::new(name.parse::<Builtin>().map_err(Error::from)?.component()),
            _ => return Err(ApiError::bad_request("give either `component` or `builtin`")),
        };
        let upload = upload
            .hook(configured.or(self.hook))
            .settings(self.settings)
            .fuel(self.fuel)
            .memory_bytes(self.memory_bytes);
        Ok(upload.scope(self.scope).stage(self.stage).guards(self.guards).source(self.source).origin(origin))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Refused(Refusal::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::NothingToRollBack(_) | Error::Conflict(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

type Changed = Result<Response, ApiError>;

pub(super) fn hook(Path(name): Path<String>) -> Result<Hook, ApiError> {
    name.parse().map_err(|error| ApiError::new(StatusCode::NOT_FOUND, error))
}

fn changed(entries: Vec<HistoryEntry>) -> Response {
    let describe = |HistoryEntry { hook, scope, change, active, .. }: &HistoryEntry| {
        format!(
            "{hook} {scope}: {change}; active: {} version {} {}",
            active.name, active.number, active.digest
        )
    };
    audited(
        if entries.is_empty() {
            "nothing changed".into()
        } else {
            Vec::from_iter(entries.iter().map(describe)).join(". ")
        },
        entries,
    )
}

fn refuse_if_following(admin: &Admin) -> Result<(), ApiError> {
    let refusal =
        |file| ApiError::new(StatusCode::CONFLICT, format!("this host follows {file}; change that file"));
    admin.options.follows.as_ref().map(refusal).map_or(Ok(()), Err)
}

pub(super) async fn upload(state: Shared, caller: Caller, request: Request) -> Changed {
    receive(state, caller, None, request).await
}

pub(super) async fn configure(
    state: Shared,
    caller: Caller,
    name: Path<String>,
    request: Request,
) -> Changed {
    receive(state, caller, Some(hook(name)?), request).await
}

async fn receive(
    state: Shared,
    Extension(caller): Caller,
    configured: Option<Hook>,
    request: Request,
) -> Changed {
    refuse_if_following(&state)?;
    let too_large = |body_bytes: u64| {
        Error::from(Refusal::TooLarge { size: body_bytes / 4 * 3, limit: MAX_COMPONENT_BYTES })
    };
    let announced =
        request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    announced.filter(|&length| length > body::MAX_LARGE_BYTES as u64).map(too_large).map_or(Ok(()), Err)?;

    let slot =
        request.extensions().get::<UploadSlots>().and_then(|slots| slots.0.clone().try_acquire_owned().ok());
    let slot = slot.ok_or_else(|| {
        ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{MAX_UPLOADS} uploads are under way; try again when one has ended"),
        )
    })?;
    let revision = status(state.clone()).await?.revision;
    let body = Bytes::from_request(request, &()).await.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the policy is over the limit of {MAX_COMPONENT_BYTES} bytes; build it for release"),
        ),
        _ => ApiError::bad_request(rejection.body_text()),
    })?;
    blocking(state, move |admin| {
        let _slot = slot;
        let Json(request) = Json::<UploadRequest>::from_bytes(&body)?;
        let origin = Origin::by(caller.name).revision(request.revision.unwrap_or(revision));
        Ok(changed(admin.engine.upload(request.into_upload(configured, origin)?)?))
    })
    .await
}

async fn act(
    state: Shared,
    Extension(caller): Caller,
    body: &[u8],
    action: impl FnOnce(Scope) -> Action,
) -> Changed {
    let request =
        if body.trim_ascii().is_empty() { None } else { Json::<Option<ChangeRequest>>::from_bytes(body)?.0 };
    let ChangeRequest { scope, revision } = request.unwrap_or_default();
    let action = action(scope);
    blocking(state, move |admin| {
        Ok(changed(admin.engine.act(action, &Origin::by(caller.name).revision(revision))?))
    })
    .await
}

pub(super) async fn promote(state: Shared, caller: Caller, name: Path<String>, body: Bytes) -> Changed {
    let hook = refuse_if_following(&state).and(hook(name))?;
    act(state, caller, &body, |_| Action::Promote(hook)).await
}

pub(super) async fn rollback(state: Shared, caller: Caller, name: Path<String>, body: Bytes) -> Changed {
    let hook = hook(name)?;
    act(state, caller, &body, |scope| Action::RollBack(hook, scope)).await
}

pub(super) async fn unbind(state: Shared, caller: Caller, name: Path<String>, body: Bytes) -> Changed {
    match refuse_if_following(&state).and(hook(name))? {
        Hook::Poller => act(state, caller, &body, Action::Unbind).await,
        _ => Err(ApiError::new(StatusCode::NOT_FOUND, "only the poller hook has bindings")),
    }
}

pub(super) async fn pause(state: Shared, caller: Caller) -> Changed {
    act(state, caller, b"", |_| Action::Pause(Pauser::Operator)).await
}

pub(super) async fn resume(state: Shared, caller: Caller) -> Changed {
    if status(state.clone()).await?.paused_by == [Pauser::File] {
        refuse_if_following(&state)?;
        // The host no longer follows the file that paused it.
        return act(state, caller, b"", |_| Action::Resume(Pauser::File)).await;
    }
    act(state, caller, b"", |_| Action::Resume(Pauser::Operator)).await
}

pub(super) async fn status(state: Shared) -> Result<Json<Status>, ApiError> {
    blocking(state, |admin| Ok(Json(admin.engine.status()))).await
}

pub(super) async fn history(state: Shared) -> Result<Json<Vec<HistoryEntry>>, ApiError> {
    blocking(state, |admin| Ok(Json(admin.engine.history()))).await
}

pub(super) async fn component(state: Shared, Path(digest): Path<String>) -> Result<Vec<u8>, ApiError> {
    let digest = Digest::try_from(digest).map_err(ApiError::bad_request)?;
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "no running version has this digest; see /v1/policies");
    blocking(state, move |admin| admin.engine.component(digest).ok_or_else(missing)).await
}
