//! Admission in Temporal's terms, for the gateway and the embedded frontend alike.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_fleet::admission::Reception;
use evenkeel_policy::admission::{Details, MAX_TEXT_BYTES, Observation, Refused, cut};
use http::{HeaderMap, HeaderName};
use prost::Message;
use prost_types::Any;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

/// No policy is shown these, whatever else the settings name as credentials.
const CREDENTIAL_HEADERS: [&str; 5] =
    ["authorization", "authorization-extras", "proxy-authorization", "cookie", "x-api-key"];
const FAILURE_TYPE: &str = "type.googleapis.com/temporal.api.errordetails.v1.ResourceExhaustedFailure";
/// A `ResourceExhaustedFailure` whose cause is a rate limit, and whose scope is the namespace.
const NAMESPACE_RATE_LIMIT: [u8; 4] = [0x08, 1, 0x10, 1];

/// Returns what a policy may know of a caller, apart from its request.
pub(crate) fn details_of(
    headers: &HeaderMap,
    subject: Option<&str>,
    more_credentials: &[HeaderName],
) -> Details {
    let mut details = Details::default();
    details.subject = cut(subject.unwrap_or_default(), MAX_TEXT_BYTES).into();
    for (name, value) in headers {
        let is_credential = CREDENTIAL_HEADERS.contains(&name.as_str()) || more_credentials.contains(name);
        if !is_credential && !name.as_str().ends_with("-bin") {
            details.add_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
    }
    details
}

pub(crate) fn at_this_time(mut seen: Observation) -> Arc<Observation> {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    seen.time = Duration::from_secs(since_1970.as_secs());
    Arc::new(seen)
}

/// Returns what a call's status says of its caller and its work.
pub(crate) fn reception_of(code: Option<Code>) -> Reception {
    match code {
        Some(Code::Ok | Code::AlreadyExists) => Reception::Accepted,
        Some(
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::NotFound
            | Code::InvalidArgument
            | Code::Unimplemented,
        ) => Reception::Rejected,
        _ => Reception::Unknown,
    }
}

/// `google.rpc.Status`, which carries an error's details.
#[derive(Message)]
struct StatusDetails {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
    #[prost(message, repeated, tag = 3)]
    details: Vec<Any>,
}

/// Puts a refusal in the form that Temporal's own rate limit has, at which every SDK backs off and tries again.
pub(crate) fn refusal(Refused { reason, is_final, .. }: Refused) -> Status {
    if is_final {
        return Status::failed_precondition(reason);
    }

    let failure = Any { type_url: FAILURE_TYPE.into(), value: NAMESPACE_RATE_LIMIT.into() };
    let details =
        StatusDetails { code: Code::ResourceExhausted.into(), message: reason, details: vec![failure] };
    let mut metadata = MetadataMap::new();
    metadata.insert("x-resource-exhausted-cause", MetadataValue::from_static("RpsLimit"));
    metadata.insert("x-resource-exhausted-scope", MetadataValue::from_static("Namespace"));
    let encoded = details.encode_to_vec().into();
    Status::with_details_and_metadata(Code::ResourceExhausted, details.message, encoded, metadata)
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::admission::Kind;

    use super::*;

    #[test]
    fn a_long_header_and_a_long_subject_are_cut() {
        let long = "x".repeat(MAX_TEXT_BYTES + 1);
        let mut headers = HeaderMap::new();
        headers.insert("x-team", long.parse().unwrap());

        let seen = Observation::new(Kind::Start, "", "", details_of(&headers, Some(&long), &[]));
        assert_eq!(seen.header("x-team").unwrap(), long[..MAX_TEXT_BYTES]);
        assert_eq!(seen.subject().unwrap(), long[..MAX_TEXT_BYTES]);
    }
}
