//! TLS towards Temporal.

use std::path::PathBuf;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::reload::Reloading;
use super::{HTTP_2, Identity, provider, roots};
use crate::ConfigError;

/// TLS to an upstream Temporal cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpstreamTls {
    /// The CAs to trust, in PEM. The default is the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate. Every client of a gateway that has one acts with its rights.
    pub identity: Option<Identity>,
    /// The name that upstream's certificate must have. The default is the host in its address.
    pub server_name: Option<String>,
}

impl UpstreamTls {
    fn build(&self) -> Result<ClientConfig, ConfigError> {
        let trusted = match &self.ca {
            Some(path) => roots(path)?,
            None => system_roots()?,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError(error.to_string()))?
            .with_root_certificates(trusted);

        let mut config = match &self.identity {
            Some(identity) => {
                let loaded = identity.load()?;
                builder
                    .with_client_auth_cert(loaded.chain, loaded.key)
                    .map_err(|error| identity.mismatch(error))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP_2.into()];
        Ok(config)
    }
}

fn system_roots() -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        Err(ConfigError("this system has no CA certificates; set the `ca` of the TLS settings".into()))
    } else {
        Ok(roots)
    }
}

/// Makes the client's side of TLS connections, with the files as they are now.
pub(crate) struct Connector {
    config: Reloading<ClientConfig>,
}

impl Connector {
    pub(crate) fn load(tls: UpstreamTls) -> Result<Self, ConfigError> {
        let paths = tls.identity.iter().flat_map(Identity::paths).chain(tls.ca.clone()).collect();
        let config = Reloading::load(paths, move || tls.build())?;
        Ok(Self { config })
    }

    /// Follows the files. It never returns.
    pub(crate) async fn keep_fresh(&self) {
        self.config.keep_fresh().await;
    }

    pub(crate) async fn connect(
        &self,
        name: ServerName<'static>,
        socket: TcpStream,
    ) -> std::io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.config.current()).connect(name, socket).await
    }
}
