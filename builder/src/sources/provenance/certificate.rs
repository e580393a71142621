//! A keyless certificate that comes with no log entry or timestamp, which sigstore-verify refuses.
//!
//! It is judged as of the moment at which it was issued. That shows whom the authority gave it to,
//! and not that its key signed within the minutes for which it was valid.

use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, UnixTime};
use sigstore_verify::crypto::{SigningScheme, WEBPKI_VERIFICATION_ALGS, sha256};
use sigstore_verify::trust_root::TrustedRoot;
use sigstore_verify::types::{DerCertificate, Sha256Hash, SignatureBytes};
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::Certificate;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SignedCertificateTimestampList;

/// 1.3.6.1.5.5.7.3.3.
const CODE_SIGNING: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 3];

/// Checks that an authority of `root` issued it for code signing, and made that public if `root`
/// has a certificate log.
pub fn check(leaf: &DerCertificate, issued: Timestamp, root: &TrustedRoot) -> Result<(), String> {
    let der = CertificateDer::from(leaf.as_bytes());
    let end = EndEntityCert::try_from(&der).map_err(|cause| format!("it is malformed: {cause}"))?;
    let time = UnixTime::since_unix_epoch(Duration::from_secs(issued.as_second().max(0) as u64));
    let is_issuer = |issuer: &&DerCertificate| {
        let issuer = CertificateDer::from(issuer.as_bytes());
        webpki::anchor_from_trusted_cert(&issuer).is_ok_and(|anchor| {
            let (algorithms, usage) = (WEBPKI_VERIFICATION_ALGS, KeyUsage::required(CODE_SIGNING));
            end.verify_for_usage(algorithms, &[anchor], &[], time, usage, None, None).is_ok()
        })
    };
    let issuer = (root.certificate_authorities.iter())
        .filter(|authority| authority.valid_for.is_none_or(|span| span.contains(issued)))
        .flat_map(|authority| &authority.cert_chain.certificates)
        .map(|entry| &entry.raw_bytes)
        .find(is_issuer)
        .ok_or("no authority of the trusted root issued its certificate for code signing")?;
    if root.ctlogs.is_empty() || is_logged(leaf, issuer, root) == Some(true) {
        return Ok(());
    }
    Err("no certificate log of the trusted root vouches for its certificate".into())
}

/// Whether it holds a log's signed timestamp of itself (RFC 6962, section 3.2).
fn is_logged(leaf: &DerCertificate, issuer: &DerCertificate, root: &TrustedRoot) -> Option<bool> {
    let parse = |der: &DerCertificate| Certificate::from_der(der.as_bytes()).ok();
    let mut body = parse(leaf)?.tbs_certificate;
    let (_, list) = body.get::<SignedCertificateTimestampList>().ok()??;
    body.extensions.as_mut()?.retain(|own| own.extn_id != SignedCertificateTimestampList::OID);
    let body = body.to_der().ok()?;
    let issuer = sha256(&parse(issuer)?.tbs_certificate.subject_public_key_info.to_der().ok()?);
    let logs = root.ctfe_keys(SigningScheme::EcdsaP256Sha256).ok()?;

    let stamps = list.parse_timestamps().ok()?;
    Some(stamps.iter().filter_map(|stamp| stamp.parse_timestamp().ok()).any(|stamp| {
        const VERSION_1_TIMESTAMP: [u8; 2] = [0, 0];
        const PRECERTIFICATE: [u8; 2] = [0, 1];
        let extensions = stamp.extensions.as_slice();
        let signed = [
            &VERSION_1_TIMESTAMP[..],
            &stamp.timestamp.to_be_bytes(),
            &PRECERTIFICATE,
            issuer.as_bytes(),
            &(body.len() as u32).to_be_bytes()[1..],
            &body,
            &(extensions.len() as u16).to_be_bytes(),
            extensions,
        ];
        let log = Sha256Hash::new(stamp.log_id.key_id);
        let signature = SignatureBytes::from_bytes(stamp.signature.signature.as_slice());
        Timestamp::from_millisecond(stamp.timestamp as i64).is_ok_and(|time| {
            logs.verify_with_key_id_at(&log, time, signed.concat(), &signature).is_ok()
        })
    }))
}
