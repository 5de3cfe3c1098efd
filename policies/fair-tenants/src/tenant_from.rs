//! Where in a call its tenant is named.

use std::borrow::Cow;

use evenkeel_policy::admission::Observation;
use serde::Deserialize;

const CHOICES: &str = "expected \"namespace\", \"header:NAME\", \"subject\", \"identity\", \"workflow-type\" or \
                       \"workflow-id:SEPARATOR\"";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum TenantFrom {
    #[default]
    Namespace,
    Header(String),
    Subject,
    Identity,
    WorkflowType,
    /// The workflow id, up to this separator.
    WorkflowId(String),
}

impl TryFrom<String> for TenantFrom {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (source, argument) = text.split_once(':').unwrap_or((&text, ""));
        match (source.trim().to_ascii_lowercase().replace('_', "-").as_str(), argument) {
            ("namespace", "") => Ok(Self::Namespace),
            ("subject", "") => Ok(Self::Subject),
            ("identity", "") => Ok(Self::Identity),
            ("workflow-type", "") => Ok(Self::WorkflowType),
            ("workflow-id", separator) if !separator.is_empty() => Ok(Self::WorkflowId(separator.into())),
            ("header", name) => header(name.trim().to_ascii_lowercase()),
            _ => Err(CHOICES.into()),
        }
    }
}

fn header(name: String) -> Result<TenantFrom, String> {
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_name) {
        return Err("expected the name of a header after `header:`, as in \"header:x-team\"".into());
    }
    if name.starts_with("authorization") || name.ends_with("-bin") {
        return Err(format!(
            "no policy is shown `{name}`, as it is a credential or binary; name another header"
        ));
    }
    Ok(TenantFrom::Header(name))
}

impl TenantFrom {
    /// A call that names no tenant belongs to its namespace, so leaving the name out escapes no limit.
    pub(crate) fn tenant_of(&self, seen: &Observation) -> String {
        let named = match self {
            Self::Namespace => None,
            Self::Header(name) => seen.header(name).map(Cow::into_owned),
            Self::Subject => seen.subject().map(Cow::into_owned),
            Self::Identity => seen.identity().map(Cow::into_owned),
            Self::WorkflowType => seen.type_name().map(Cow::into_owned),
            Self::WorkflowId(separator) => seen.id().and_then(|id| Some(id.split_once(separator)?.0.into())),
        };
        named.filter(|name| !name.is_empty()).unwrap_or_else(|| seen.namespace.clone())
    }
}
