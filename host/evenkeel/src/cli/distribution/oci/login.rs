//! Answers a registry's `WWW-Authenticate` challenge with Docker's credentials.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use docker_credential::DockerCredential;
use http_auth::ChallengeParser;
use ureq::Agent;
use ureq::http::Method;

use super::Reference;
use super::http::{Request, read_body};
use super::session::MAX_JSON_BYTES;

/// Returns the `Authorization` header that the challenge asks for, or `None` if there is nothing to offer.
pub(super) fn authorization(
    agent: &Agent,
    reference: &Reference,
    challenge: &str,
    credential: Option<&DockerCredential>,
) -> anyhow::Result<Option<String>> {
    let Some(service) = TokenService::named_in(challenge) else {
        return Ok(credential.and_then(basic_authorization));
    };

    let token = service.request_token(agent, reference, credential)?;
    Ok(token.map(|token| format!("Bearer {token}")))
}

fn basic_authorization(credential: &DockerCredential) -> Option<String> {
    let DockerCredential::UsernamePassword(user, password) = credential else { return None };
    Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

/// The service that hands out a registry's bearer tokens.
#[derive(Debug, PartialEq)]
struct TokenService {
    url: String,
    /// The name by which the service knows the registry.
    registry_name: String,
}

impl TokenService {
    /// Returns the service of a header's `Bearer` challenge, if it has one.
    fn named_in(header: &str) -> Option<Self> {
        let mut challenges = ChallengeParser::new(header).map_while(Result::ok);
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |wanted: &str| {
            let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        Some(Self { url: parameter("realm")?, registry_name: parameter("service").unwrap_or_default() })
    }

    /// Asks for a token that may pull from the repository. Without a credential it asks anonymously.
    fn request_token(
        &self,
        agent: &Agent,
        reference: &Reference,
        credential: Option<&DockerCredential>,
    ) -> anyhow::Result<Option<String>> {
        let scope = format!("repository:{}:pull", reference.repository);
        let mut fields = vec![("service", self.registry_name.as_str()), ("scope", &scope)];

        let response = if let Some(DockerCredential::IdentityToken(token)) = credential {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "evenkeel"),
            ]);
            agent.post(&self.url).send_form(fields).map_err(anyhow::Error::from)
        } else {
            let basic = credential.and_then(basic_authorization);
            let request = Request {
                method: Method::GET,
                url: &self.url,
                query: &fields,
                accept: "*/*",
                authorization: basic.as_deref(),
            };
            request.send(agent).map(|answer| answer.response)
        };
        let response = response.context("its token service cannot be reached")?;

        let body = read_body(response, MAX_JSON_BYTES)?;
        let granted: serde_json::Value =
            serde_json::from_slice(&body).context("its token service does not answer in JSON")?;
        let token_under = |key: &str| granted[key].as_str().filter(|token| !token.is_empty());
        let token = token_under("token").or(token_under("access_token"));
        Ok(token.map(String::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_challenge_names_the_token_service() {
        let expected = TokenService { url: "https://auth.example/token".into(), registry_name: "hub".into() };
        for header in [
            r#"Bearer realm="https://auth.example/token",service="hub",scope="repository:a/b:pull,push""#,
            r#"bearer Service=hub, Realm="https://auth.example/token""#,
            r#"Basic realm="other", Bearer realm="https://auth.example/token", service="hub""#,
        ] {
            assert_eq!(TokenService::named_in(header).as_ref(), Some(&expected), "{header}");
        }
        for header in ["", r#"Basic realm="Bearer""#, r#"Bearer service="hub""#, r#"Bearer realm="open"#] {
            assert_eq!(TokenService::named_in(header), None, "{header}");
        }
    }
}
