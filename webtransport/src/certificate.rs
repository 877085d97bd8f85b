//! The server's certificate: the operator's own, or a development certificate that browsers accept by its hash.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wtransport::Identity;
use wtransport::tls::rustls::crypto::{CryptoProvider, ring};
use wtransport::tls::rustls::pki_types::pem::{self, PemObject};
use wtransport::tls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use wtransport::tls::rustls::server::{ClientHello, ResolvesServerCert};
use wtransport::tls::rustls::sign::CertifiedKey;
use wtransport::tls::self_signed::time::{Duration, OffsetDateTime};
use wtransport::tls::{Certificate, WEBTRANSPORT_ALPN, rustls};

use crate::Error;

/// Browsers accept a hash only for a certificate of at most 14 days. It starts early, for clocks that are behind.
const BACKDATED: Duration = Duration::days(1);
const VALID_FOR: Duration = Duration::days(12);
const RENEWED_AFTER: Duration = Duration::days(6);
const MAX_FILE_BYTES: u64 = 1 << 20;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, and the game's datagrams have their own cipher"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Two PEM files.
#[derive(Clone, Debug)]
pub struct CertificateFiles {
    /// The server's certificate, and then the intermediate ones.
    pub chain: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
}

impl CertificateFiles {
    fn load(&self) -> Result<Arc<CertifiedKey>, Error> {
        let chain = read_pem(&self.chain, "certificate", |text| {
            let chain: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let key = read_pem(&self.key, "unencrypted private key", PrivateKeyDer::from_pem_slice)?;
        CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(|error| {
            let (path, cause) = match error {
                rustls::Error::InconsistentKeys(_) => (
                    &self.key,
                    format!("it is not the key of the first certificate in {}", self.chain.display()),
                ),
                rustls::Error::InvalidCertificate(_) => (&self.chain, error.to_string()),
                _ => (&self.key, error.to_string()),
            };
            Error::File { path: path.clone(), cause }
        })
    }
}

fn read_pem<T>(path: &Path, what: &str, parse: fn(&[u8]) -> Result<T, pem::Error>) -> Result<T, Error> {
    let (failed, mut text) = (|cause| Error::File { path: path.to_owned(), cause }, Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text));
    read.map_err(|error| failed(error.to_string()))?;
    parse(&text).map_err(|_| failed(format!("it has no {what} in PEM")))
}

#[derive(Debug)]
struct Current {
    key: Arc<CertifiedKey>,
    /// When a development certificate was made.
    made: Option<OffsetDateTime>,
}

impl Current {
    fn development(now: OffsetDateTime) -> Self {
        let builder = Identity::self_signed_builder().subject_alt_names(["localhost"]);
        let identity =
            builder.validity_period(now - BACKDATED, now + VALID_FOR).build().expect("the name is valid");
        let chain = vec![identity.certificate_chain().as_slice()[0].der().to_vec().into()];
        let key = PrivatePkcs8KeyDer::from(identity.private_key().secret_der().to_vec());
        let key = CertifiedKey::from_der(chain, key.into(), &provider());
        Self { key: Arc::new(key.expect("ring has made the key")), made: Some(now) }
    }
}

/// Gives each handshake the certificate that is in force.
#[derive(Debug)]
pub(crate) struct Certificates {
    files: Option<CertificateFiles>,
    current: Mutex<Current>,
}

impl Certificates {
    /// Without `files`, it makes a development certificate.
    pub fn new(files: Option<CertificateFiles>) -> Result<Self, Error> {
        let current = match &files {
            Some(files) => Current { key: files.load()?, made: None },
            None => Current::development(OffsetDateTime::now_utc()),
        };
        Ok(Self { files, current: Mutex::new(current) })
    }

    /// Reads the files anew, if there are any, and returns a line for the log.
    pub fn reload(&self) -> Option<String> {
        let files = self.files.as_ref()?;
        Some(match files.load() {
            Ok(key) => {
                self.lock().key = key;
                format!("WebTransport's certificate is now the one in {}", files.chain.display())
            }
            Err(error) => format!("warning: the certificate stays as it was: {error}"),
        })
    }

    /// The certificate's SHA-256, as 64 hex digits.
    pub fn hash(&self) -> String {
        let der = self.at(OffsetDateTime::now_utc()).cert[0].to_vec();
        let hash = Certificate::from_der(der).expect("rustls has parsed it").hash();
        hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn tls_config(self: Arc<Self>) -> rustls::ServerConfig {
        let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has TLS 1.3")
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![WEBTRANSPORT_ALPN.to_vec()];
        config
    }

    /// The certificate for `now`. It renews a development certificate that is old, or that the clock has gone back on.
    fn at(&self, now: OffsetDateTime) -> Arc<CertifiedKey> {
        let mut current = self.lock();
        if current.made.is_some_and(|made| !(made - BACKDATED..made + RENEWED_AFTER).contains(&now)) {
            *current = Current::development(now);
        }
        Arc::clone(&current.key)
    }

    fn lock(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.at(OffsetDateTime::now_utc()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_development_certificate_is_renewed_long_before_it_ends() {
        let (certificates, now) = (Certificates::new(None).unwrap(), OffsetDateTime::now_utc());
        let [first, second, third, fourth] =
            [0, 5, 7, 8].map(|days| certificates.at(now + Duration::days(days)).cert.clone());
        assert!(first == second && second != third && third == fourth);
    }
}
