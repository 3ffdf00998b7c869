//! TLS toward real hosts, and a session's own authority for the hosts that have a secret.

use std::io;
use std::sync::{Arc, LazyLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use time::{Duration, OffsetDateTime};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::hosts::Target;

#[allow(
    deprecated,
    reason = "the other provider, AWS-LC, adds minutes of C to every first build"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// The system's, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
static ROOTS: LazyLock<Vec<CertificateDer>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    Arc::new(client(Certificates::Checked(""), None).expect("it has no PEM to parse")).into()
});

/// What a client makes of a host's certificate.
pub enum Certificates<'a> {
    /// By the system's authorities, and by those in this PEM.
    Checked(&'a str),
    Unchecked,
}

/// `identity` is the PEM of the client's own certificates and key.
pub fn client(certificates: Certificates, identity: Option<&str>) -> Result<ClientConfig, String> {
    let parse = |pem: &str| {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .flatten()
            .collect()
    };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions");
    let builder = match certificates {
        Certificates::Checked(extra) => {
            let (mut roots, extra): (_, Vec<_>) = (RootCertStore::empty(), parse(extra));
            roots.add_parsable_certificates(ROOTS.iter().cloned().chain(extra));
            builder.with_root_certificates(roots)
        }
        Certificates::Unchecked => {
            (builder.dangerous()).with_custom_certificate_verifier(Arc::new(AnyCertificate))
        }
    };
    let Some(pem) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    let config = key.and_then(|key| builder.with_client_auth_cert(parse(pem), key).ok());
    config.ok_or("the user's client certificate has no usable key".into())
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (PROVIDER.signature_verification_algorithms).supported_schemes()
    }
}

/// 128 random bits, in hexadecimal.
pub fn random_token() -> String {
    let mut bytes = [0; 16];
    (PROVIDER.secure_random.fill(&mut bytes)).expect("Linux has random bytes");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}

/// Checks the host's real certificate.
pub async fn connect(target: &Target, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(target.name()).map_err(io::Error::other)?;
    CONNECTOR.connect(name, stream).await
}

/// All that a session's cells are to trust, as PEM.
pub fn bundle(authority: Option<&Authority>) -> String {
    let all = ROOTS.iter().chain(authority.map(|it| it.0.der()));
    let blocks: Vec<_> = all
        .map(|it| pem::Pem::new("CERTIFICATE", it.to_vec()))
        .collect();
    pem::encode_many(&blocks)
}

/// Its key never leaves the manager's memory.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        (params.distinguished_name).push(DnType::CommonName, "cellkeep session");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    /// Answers a cell as this host.
    pub fn acceptor(&self, target: &Target) -> io::Result<TlsAcceptor> {
        let sign = || {
            let mut params = CertificateParams::new([target.name()])?;
            (params.distinguished_name).push(DnType::CommonName, "cellkeep gateway");
            let (now, day) = (OffsetDateTime::now_utc(), Duration::DAY);
            (params.not_before, params.not_after) = (now - day, now + day);
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            // From 3.13 on, Python refuses a certificate without it.
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((params.signed_by(&key, &self.0)?, key))
        };
        let (certificate, key) = sign().map_err(io::Error::other)?;
        let config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .and_then(|versions| {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                (versions.with_no_client_auth()).with_single_cert(vec![certificate.into()], key)
            });
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }
}
