use std::sync::{Arc, LazyLock};

use gateway_policy::{Diagnostic, UpstreamProtocol, UpstreamTls};
use gateway_proxy::OriginTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER, read_certificates, read_pair, trust};
use crate::files::Rejection;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Whom a connection trusts, and as whom it speaks. Pools are never shared across identities.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TlsIdentity {
    verify: bool,
    authorities: Vec<CertificateDer<'static>>,
    own_chain: Vec<CertificateDer<'static>>,
}

/// The TLS settings of one upstream node, with their files read.
pub struct OriginConfigs {
    pub identity: TlsIdentity,
    /// It offers no protocol by ALPN.
    pub base: ClientConfig,
}

impl OriginConfigs {
    pub fn read(tls: &UpstreamTls) -> Result<Self, Rejection> {
        let authorities = tls
            .ca_cert_path
            .as_ref()
            .map(read_certificates)
            .transpose()?
            .unwrap_or_default();
        let roots = match &tls.ca_cert_path {
            _ if !tls.verify => None,
            Some(file) => Some(trust(file, &authorities)?),
            None if SYSTEM_ROOTS.is_empty() => {
                let help =
                    "install ca-certificates, or set ca_cert_path on the upstream".to_owned();
                let message =
                    "this system has no root certificates to verify an upstream with".to_owned();
                return Err(Diagnostic {
                    message,
                    help: Some(help),
                    ..Diagnostic::default()
                }
                .into());
            }
            None => Some(SYSTEM_ROOTS.clone()),
        };
        let own = tls
            .client_cert_path
            .as_ref()
            .zip(tls.client_key_path.as_ref());
        let own = own
            .map(|(certificate, key)| read_pair(certificate, key))
            .transpose()?;
        let own_chain = own
            .as_ref()
            .map(|pair| pair.cert.clone())
            .unwrap_or_default();
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Rejection::because(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                roots,
                pinned: authorities.clone(),
            }));
        let base = match own {
            Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair))),
            None => builder.with_no_client_auth(),
        };
        Ok(Self {
            identity: TlsIdentity {
                verify: tls.verify,
                authorities,
                own_chain,
            },
            base,
        })
    }

    pub fn for_host(&self, host: &str, protocol: UpstreamProtocol) -> Result<OriginTls, Rejection> {
        let offering = |protocols: &[&[u8]]| {
            let mut config = self.base.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Arc::new(config)
        };
        Ok(OriginTls {
            server_name: ServerName::try_from(host.to_owned()).map_err(|_| {
                Rejection::because(format!(
                    "the upstream host {host:?} is not a valid name for TLS"
                ))
            })?,
            config: offering(match protocol {
                UpstreamProtocol::Auto => &[ALPN_HTTP2, ALPN_HTTP1],
                UpstreamProtocol::Http1 => &[ALPN_HTTP1],
                UpstreamProtocol::Http2 => &[ALPN_HTTP2],
            }),
            http1_config: offering(&[ALPN_HTTP1]),
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// None with `ssl_verify: false`.
    roots: Option<Arc<RootCertStore>>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(leaf)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                PROVIDER.signature_verification_algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as an authority, which webpki
                // refuses in a leaf, after checking its dates. The user has named this very one.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.pinned.contains(leaf) => {}
                verdict => verdict?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            leaf,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            leaf,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}
