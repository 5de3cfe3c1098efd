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
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Admin, AdminState, ApiError, Caller, audited_response, body, run_blocking};

/// Each upload holds its component in memory while it waits for its turn to compile.
const MAX_UPLOADS: usize = 4;
/// Each other change of versions holds a thread while it waits for its turn, and a pause needs one too.
const MAX_CHANGES: usize = 16;

#[derive(Clone)]
pub(super) struct UploadSlots(Arc<Semaphore>);

impl Default for UploadSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UPLOADS)))
    }
}

#[derive(Clone)]
pub(super) struct ChangeSlots(Arc<Semaphore>);

impl Default for ChangeSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CHANGES)))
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
    /// The hook to change. By default, every hook that the component exports.
    pub hook: Option<Hook>,
    /// The policy's settings. By default, none.
    #[serde(deserialize_with = "body::settings")]
    pub settings: Option<Settings>,
    /// The fuel budget of each call.
    pub fuel: Option<u64>,
    /// The memory budget of each instance.
    pub memory_bytes: Option<u64>,
    /// The fleets that the version is to rule. By default, every fleet.
    pub scope: Scope,
    /// With a stage, the version becomes the candidate.
    pub stage: Option<Stage>,
    /// The limits past which a candidate is withdrawn.
    pub guards: Guards,
    /// The revision that the caller saw. By default, that of the moment when the request began.
    pub revision: Option<u64>,
}

/// The optional body of a promotion, a rollback or an unbinding.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChangeRequest {
    /// The binding to change. By default, the default binding, or for a promotion the candidate's own.
    pub scope: Scope,
    /// The revision that the caller saw.
    pub revision: Option<u64>,
}

/// The body of `POST /v1/policies/{hook}/canary`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CanaryRequest {
    /// The share of the fleets, streams or tenants that the candidate is to rule.
    pub percent: f64,
    /// By default, the candidate keeps its guards.
    pub guards: Option<Guards>,
    /// The revision that the caller saw.
    pub revision: Option<u64>,
}

/// The optional body of `POST /v1/policies/{hook}/unbar`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnbarRequest {
    /// The component to allow again. By default, all of the hook's.
    pub digest: Option<Digest>,
    /// The revision that the caller saw.
    pub revision: Option<u64>,
}

impl UploadRequest {
    /// Makes a request to upload this component.
    pub fn of(component: &[u8]) -> Self {
        Self { component: Some(BASE64_STANDARD.encode(component)), ..Self::default() }
    }

    /// Turns the request into an upload. With `configured_hook`, it is of that hook's active component.
    fn into_upload(mut self, configured_hook: Option<Hook>, origin: Origin) -> Result<Upload, ApiError> {
        let upload = match configured_hook {
            Some(hook) => self.upload_of_active_component(hook)?,
            None => self.upload_of_given_component()?,
        };
        Ok(upload
            .hook(configured_hook.or(self.hook))
            .settings(self.settings)
            .fuel(self.fuel)
            .memory_bytes(self.memory_bytes)
            .scope(self.scope)
            .stage(self.stage)
            .guards(self.guards)
            .source(self.source)
            .origin(origin))
    }

    fn upload_of_active_component(&self, hook: Hook) -> Result<Upload, ApiError> {
        let names_another_hook = self.hook.is_some_and(|named| named != hook);
        if self.component.is_some() || self.builtin.is_some() || names_another_hook {
            return Err(ApiError::bad_request(
                "this changes the settings of what runs; leave out `component`, `builtin` and `hook`",
            ));
        }
        Ok(Upload::of_active(hook))
    }

    /// Takes the component's text out of the request, so that it is freed before anything is compiled.
    fn upload_of_given_component(&mut self) -> Result<Upload, ApiError> {
        match (self.component.take(), &self.builtin) {
            (Some(text), None) => Ok(Upload::new(body::from_base64("component", &text)?)),
            (None, Some(name)) => {
                let builtin: Builtin = name.parse().map_err(Error::from)?;
                Ok(Upload::new(builtin.component()))
            }
            _ => Err(ApiError::bad_request("give either `component` or `builtin`")),
        }
    }
}

/// Reads a body, which may be empty or `null`.
fn parse_optional<T: Default + DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    if body.trim_ascii().is_empty() {
        return Ok(T::default());
    }
    let Json(request) = Json::<Option<T>>::from_bytes(body)?;
    Ok(request.unwrap_or_default())
}

type ChangeResult = Result<Response, ApiError>;

pub(super) async fn upload(state: AdminState, caller: Caller, request: Request) -> ChangeResult {
    receive_upload(state, caller, None, request).await
}

pub(super) async fn configure(
    state: AdminState,
    caller: Caller,
    name: Path<String>,
    request: Request,
) -> ChangeResult {
    let hook = parse_hook(name)?;
    receive_upload(state, caller, Some(hook), request).await
}

pub(super) async fn canary(
    state: AdminState,
    caller: Caller,
    slots: Extension<ChangeSlots>,
    name: Path<String>,
    body: Bytes,
) -> ChangeResult {
    refuse_if_following(&state)?;
    let hook = parse_hook(name)?;
    let Json(CanaryRequest { percent, guards, revision }) = Json::from_bytes(&body)?;
    act_in_turn(state, caller, slots, Action::Canary { hook, percent, guards }, revision).await
}

pub(super) async fn promote(
    state: AdminState,
    caller: Caller,
    slots: Extension<ChangeSlots>,
    name: Path<String>,
    body: Bytes,
) -> ChangeResult {
    refuse_if_following(&state)?;
    let hook = parse_hook(name)?;
    let request: ChangeRequest = parse_optional(&body)?;
    act_in_turn(state, caller, slots, Action::PromoteIn(hook, request.scope), request.revision).await
}

pub(super) async fn rollback(
    state: AdminState,
    caller: Caller,
    slots: Extension<ChangeSlots>,
    name: Path<String>,
    body: Bytes,
) -> ChangeResult {
    let hook = parse_hook(name)?;
    let request: ChangeRequest = parse_optional(&body)?;
    act_in_turn(state, caller, slots, Action::RollBack(hook, request.scope), request.revision).await
}

pub(super) async fn unbind(
    state: AdminState,
    caller: Caller,
    slots: Extension<ChangeSlots>,
    name: Path<String>,
    body: Bytes,
) -> ChangeResult {
    refuse_if_following(&state)?;
    let hook = parse_hook(name)?;
    if !hook.can_be_bound() {
        return Err(ApiError::not_found(format!("the {hook} hook has no bindings")));
    }
    let request: ChangeRequest = parse_optional(&body)?;
    act_in_turn(state, caller, slots, Action::UnbindFrom(hook, request.scope), request.revision).await
}

pub(super) async fn unbar(
    state: AdminState,
    caller: Caller,
    slots: Extension<ChangeSlots>,
    name: Path<String>,
    body: Bytes,
) -> ChangeResult {
    let hook = parse_hook(name)?;
    let request: UnbarRequest = parse_optional(&body)?;
    act_in_turn(state, caller, slots, Action::Unbar(hook, request.digest), request.revision).await
}

pub(super) async fn pause(state: AdminState, caller: Caller) -> ChangeResult {
    act(state, caller, Action::Pause(Pauser::Operator)).await
}

pub(super) async fn resume(state: AdminState, caller: Caller) -> ChangeResult {
    let Json(status) = status(state.clone()).await?;
    if status.paused_by == [Pauser::File] {
        refuse_if_following(&state)?;
        // The host no longer follows the file that paused it.
        return act(state, caller, Action::Resume(Pauser::File)).await;
    }
    act(state, caller, Action::Resume(Pauser::Operator)).await
}

pub(super) async fn status(state: AdminState) -> Result<Json<Status>, ApiError> {
    run_blocking(state, |admin| Ok(Json(admin.engine.status()))).await
}

pub(super) async fn history(state: AdminState) -> Result<Json<Vec<HistoryEntry>>, ApiError> {
    run_blocking(state, |admin| Ok(Json(admin.engine.history()))).await
}

pub(super) async fn component(state: AdminState, Path(digest): Path<String>) -> Result<Vec<u8>, ApiError> {
    let digest = Digest::try_from(digest).map_err(ApiError::bad_request)?;
    let component = run_blocking(state, move |admin| Ok(admin.engine.component(digest))).await?;
    component.ok_or_else(|| ApiError::not_found("no running version has this digest; see /v1/policies"))
}

pub(super) fn parse_hook(Path(name): Path<String>) -> Result<Hook, ApiError> {
    name.parse().map_err(ApiError::not_found)
}

fn refuse_if_following(admin: &Admin) -> Result<(), ApiError> {
    match &admin.options.follows {
        Some(file) => {
            Err(ApiError::new(StatusCode::CONFLICT, format!("this host follows {file}; change that file")))
        }
        None => Ok(()),
    }
}

/// Pauses or resumes, which waits for no other change.
async fn act(state: AdminState, Extension(caller): Caller, action: Action) -> ChangeResult {
    let origin = Origin::by(caller.name);
    run_blocking(state, move |admin| Ok(change_response(admin.engine.act(action, &origin)?))).await
}

async fn act_in_turn(
    state: AdminState,
    Extension(caller): Caller,
    Extension(ChangeSlots(slots)): Extension<ChangeSlots>,
    action: Action,
    revision: Option<u64>,
) -> ChangeResult {
    let slot = slots.try_acquire_owned().map_err(|_| {
        ApiError::unavailable(format!("{MAX_CHANGES} changes are waiting; try again later, or pause"))
    })?;
    let origin = Origin::by(caller.name).revision(revision);
    run_blocking(state, move |admin| {
        let _slot = slot;
        Ok(change_response(admin.engine.act(action, &origin)?))
    })
    .await
}

async fn receive_upload(
    state: AdminState,
    Extension(caller): Caller,
    configured_hook: Option<Hook>,
    request: Request,
) -> ChangeResult {
    refuse_if_following(&state)?;
    refuse_if_announced_too_large(&request)?;
    let slot = take_upload_slot(&request)?;

    let revision_at_start = status(state.clone()).await?.revision;
    let body = read_upload_body(request).await?;

    run_blocking(state, move |admin| {
        // The work goes on if the caller leaves, so it is the work that holds the slot.
        let _slot = slot;
        let Json(request) = Json::<UploadRequest>::from_bytes(&body)?;
        let origin = Origin::by(caller.name).revision(request.revision.unwrap_or(revision_at_start));
        let upload = request.into_upload(configured_hook, origin)?;
        let entries = admin.engine.upload(upload)?;
        Ok(change_response(entries))
    })
    .await
}

fn refuse_if_announced_too_large(request: &Request) -> Result<(), Error> {
    let header = request.headers().get(header::CONTENT_LENGTH);
    let body_bytes: u64 = header.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    if body_bytes > body::MAX_LARGE_BYTES as u64 {
        let decoded_bytes = body_bytes / 4 * 3;
        return Err(Refusal::TooLarge { size: decoded_bytes, limit: MAX_COMPONENT_BYTES }.into());
    }
    Ok(())
}

fn take_upload_slot(request: &Request) -> Result<OwnedSemaphorePermit, ApiError> {
    let slots = request.extensions().get::<UploadSlots>();
    let slot = slots.and_then(|UploadSlots(semaphore)| semaphore.clone().try_acquire_owned().ok());
    slot.ok_or_else(|| {
        ApiError::unavailable(format!("{MAX_UPLOADS} uploads are under way; try again when one has ended"))
    })
}

async fn read_upload_body(request: Request) -> Result<Bytes, ApiError> {
    Bytes::from_request(request, &()).await.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the policy is over the limit of {MAX_COMPONENT_BYTES} bytes; build it for release"),
        ),
        _ => ApiError::bad_request(rejection.body_text()),
    })
}

fn change_response(entries: Vec<HistoryEntry>) -> Response {
    if entries.is_empty() {
        return audited_response("nothing changed".into(), entries);
    }
    let descriptions: Vec<_> = entries.iter().map(describe_change).collect();
    audited_response(descriptions.join(". "), entries)
}

fn describe_change(entry: &HistoryEntry) -> String {
    let HistoryEntry { hook, scope, change, active, .. } = entry;
    format!("{hook} {scope}: {change}; active: {} version {} {}", active.name, active.number, active.digest)
}
