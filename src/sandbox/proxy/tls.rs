//! TLS for a client that sends the proxy `GET https://…` in the clear, where most ask for a tunnel.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::drain::Watched;
use crate::policy::host::Host;

/// Where Debian, Fedora, SUSE and macOS keep the certificates that the system trusts.
const SYSTEM_CERTIFICATES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub struct TlsClient {
    /// Replaces the system's.
    certificates: Option<PathBuf>,
    /// Made on first use, which most runs never reach.
    connector: OnceLock<Result<TlsConnector, String>>,
}

impl TlsClient {
    pub fn new(certificates: Option<PathBuf>) -> TlsClient {
        TlsClient {
            certificates,
            connector: OnceLock::new(),
        }
    }

    /// Fails unless the server proves that it is `host`.
    pub async fn connect(&self, host: &Host, stream: Watched) -> io::Result<TlsStream<Watched>> {
        let name = match host {
            Host::Address(address) => ServerName::from(*address),
            Host::Name(name) => name.clone().try_into().map_err(io::Error::other)?,
        };
        let connector = self.connector.get_or_init(|| self.load()).clone();
        let connector = connector.map_err(io::Error::other)?;
        connector.connect(name, stream).await
    }

    fn load(&self) -> Result<TlsConnector, String> {
        let mut system = SYSTEM_CERTIFICATES.into_iter().map(Path::new);
        let file = (self.certificates.as_deref()).or_else(|| system.find(|file| file.is_file()));
        let file = file.ok_or("found no trusted certificates; set SSL_CERT_FILE")?;
        let certificates = CertificateDer::pem_file_iter(file)
            .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.map_while(Result::ok));
        #[allow(deprecated, reason = "the other provider is a far larger C build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}
